"""A function for each row of named.tsv. It writes the data into the entry's folder, and says how to run."""

import random
from argparse import Namespace

from tests.corpus.migrated.recipe import Recipe, write, write_image


def cifar(folder):
    smaller = [("main.py", "start_epoch+200", "start_epoch+2"), ("main.py", "batch_size=128", "batch_size=8")]
    return Recipe("--lr 0.01", "checkpoint/ckpt.pth", smaller)


def attention(folder):
    import dill
    from torchtext.data import Dataset, Example, Field

    words, draw = [f"w{index}" for index in range(30)], random.Random(0)
    field = Field(pad_token="<blank>", init_token="<s>", eos_token="</s>")
    fields = [("src", field), ("trg", field)]
    pairs = [[draw.choices(words, k=draw.randint(3, 9)) for _ in fields] for _ in range(48)]
    examples = [Example.fromlist(pair, fields) for pair in pairs]
    field.build_vocab(Dataset(examples, fields))
    data = {"settings": Namespace(max_len=12), "vocab": dict(fields), "train": examples[:32], "valid": examples[32:]}
    (folder / "data.pkl").write_bytes(dill.dumps(data))
    return Recipe(
        "-data_pkl data.pkl -output_dir output -epoch 2 -b 8 -warmup 100 -d_model 16 -d_inner_hid 32 -d_k 8 -d_v 8 "
        "-n_head 2 -n_layers 1 -embs_share_weight -proj_share_weight -label_smoothing -use_tb",
        "output/model.chkpt",
    )


def unet(folder):
    # It validates five times an epoch, and not at all in an epoch of fewer steps.
    for index in range(24):
        write_image(folder / f"data/imgs/{index}.png")
        write_image(folder / f"data/masks/{index}_mask.png", classes=2)
    return Recipe("--epochs 1 --batch-size 4 --scale 1 --validation 17", "checkpoints/checkpoint_epoch1.pth")


def munit(folder):
    import yaml

    for part in ("trainA", "trainB", "testA", "testB"):
        for index in range(8):
            write_image(folder / f"datasets/tiny/{part}/{index}.png")
    config = yaml.safe_load((folder / "configs/demo_edges2handbags_folder.yaml").read_text())
    config.update(max_iter=4, batch_size=4, display_size=2, num_workers=0, data_root="datasets/tiny")
    config.update(image_save_iter=2, image_display_iter=2, snapshot_save_iter=2)
    config.update(new_size=32, crop_image_height=32, crop_image_width=32)
    config["gen"].update(dim=8, mlp_dim=16, n_res=1)
    config["dis"].update(dim=8, n_layer=2, num_scales=2)
    write(folder / "configs/tiny.yaml", yaml.safe_dump(config))
    # It ends by passing a message to `sys.exit`, which makes the exit status 1.
    success = [("train.py", "exit('Finish training')", "exit()")]
    return Recipe("--config configs/tiny.yaml", "outputs/tiny/checkpoints/gen_00000004.pt", success)


def mnist(folder):
    return Recipe("--epochs 2 --batch-size 8 --test-batch-size 8 --save-model", "mnist_cnn.pt")


def dcgan(folder):
    return Recipe(
        "--accel --dataset cifar10 --dataroot data --outf output --niter 2 --batchSize 8 --nz 8 --ngf 8 --ndf 8",
        "output/netD_epoch_1.pth",
    )


def vae(folder):
    (folder / "results").mkdir()
    return Recipe("--epochs 2 --batch-size 8", "results/sample_2.png")
