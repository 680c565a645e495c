"""A function for each row of unseen.tsv, as in named.py. A row without one is converted, and not run.

These programs measure `migrate` at first sight, so do not read this file while working on it.
"""

import pickle
from datetime import datetime, timedelta

import numpy as np

from tests.corpus.migrated.recipe import Recipe, write, write_image


def classification(folder):
    settings = "conf/global_settings.py"
    shorter = [(settings, "EPOCH = 200", "EPOCH = 2"), (settings, "SAVE_EPOCH = 10", "SAVE_EPOCH = 1")]
    return Recipe("-net squeezenet -gpu -b 8 -lr 0.01", "checkpoint/squeezenet/*/*-2-regular.pth", shorter)


def segmentation(folder):
    root = folder / "datasets/data/VOCdevkit/VOC2012"
    for part, size in (("train", 8), ("val", 4)):
        names = [f"{part}{index}" for index in range(size)]
        write(root / f"ImageSets/Segmentation/{part}.txt", "\n".join(names))
        for name in names:
            write_image(root / f"JPEGImages/{name}.jpg")
            write_image(root / f"SegmentationClass/{name}.png", classes=2)
    no_download = [("network/modeling.py", "pretrained_backbone=True", "pretrained_backbone=False")]
    return Recipe(
        "--total_itrs 4 --val_interval 2 --batch_size 4 --crop_size 32", "checkpoints/latest_*.pth", no_download
    )


def gan(folder):
    for index in range(16):
        write_image(folder / f"data/RaFD/train/{index % 2}/{index}.png")
    return Recipe(
        "--dataset RaFD --c_dim 2 --rafd_crop_size 32 --image_size 32 --g_conv_dim 8 --d_conv_dim 8 --g_repeat_num 1 "
        "--d_repeat_num 3 --batch_size 8 --num_iters 6 --num_iters_decay 4 --n_critic 2 --use_tensorboard false "
        "--log_step 2 --sample_step 3 --model_save_step 3 --lr_update_step 3",
        "stargan/models/6-G.ckpt",
    )


def diffusion(folder):
    for index in range(16):
        write_image(folder / f"images/{index % 2}/{index}.png")
    entry = "ddpm_conditional.py"
    substitutions = [
        (entry, "epochs = 300", "epochs = 2"),
        (entry, "batch_size = 14", "batch_size = 4"),
        (entry, "image_size = 64", "image_size = 8"),
        ("modules.py", "self.size = size", "self.size = size // 8"),
        (entry, "noise_steps=1000", "noise_steps=3"),
        (entry, r"C:\Users\dome\datasets\cifar10\cifar10-64\train", "images"),
        # So that a few steps take both branches, as a real run does.
        (entry, "random() < 0.1", "random() < 0.5"),
    ]
    return Recipe("", "models/*/optim.pt", substitutions)


def text(folder):
    random = np.random.default_rng(0)
    for part, size in (("train", 32), ("dev", 16), ("test", 16)):
        lines = [f"{''.join(random.choice(list('abcdefgh'), 12))}\t{index % 2}" for index in range(size)]
        write(folder / f"THUCNews/data/{part}.txt", "\n".join(lines))
    write(folder / "THUCNews/data/class.txt", "one\nother")
    (folder / "THUCNews/saved_dict").mkdir()
    model = "models/TextCNN.py"
    smaller = [(model, "num_epochs = 20", "num_epochs = 2"), (model, "batch_size = 128", "batch_size = 8")]
    return Recipe("--model TextCNN --embedding random", "THUCNews/saved_dict/TextCNN.ckpt", smaller)


def speech(folder):
    random, speakers = np.random.default_rng(0), []
    (folder / "spmel").mkdir()
    for index in range(8):
        np.save(folder / f"spmel/{index}.npy", random.random((24, 80), dtype=np.float32))
        speakers.append([str(index), random.random(16, dtype=np.float32), f"{index}.npy"])
    (folder / "spmel/train.pkl").write_bytes(pickle.dumps(speakers))
    return Recipe("--dim_emb 16 --dim_pre 32 --batch_size 4 --len_crop 16 --num_iters 4 --log_step 2", saves="")


def points(folder):
    from plyfile import PlyData, PlyElement

    random = np.random.default_rng(0)
    for part, size in (("trainval", 16), ("test", 8)):
        names = [f"{('airplane', 'bed')[index % 2]}/{part}{index}.ply" for index in range(size)]
        write(folder / f"shapes/{part}.txt", "\n".join(names))
        for name in names:
            (folder / "shapes" / name).parent.mkdir(exist_ok=True)
            vertices = random.random(3 * 32, dtype=np.float32).view([(axis, "f4") for axis in "xyz"])
            PlyData([PlyElement.describe(vertices, "vertex")]).write(folder / "shapes" / name)
    return Recipe(
        "--dataset shapes --dataset_type modelnet40 --batchSize 8 --num_points 32 --nepoch 2 --workers 1 "
        "--feature_transform",
        "cls/cls_model_1.pth",
        imports=".",
    )


def recommendation(folder):
    # Each user needs 99 items that they have not rated.
    write(folder / "data/ml-1m/ratings.dat", "".join(f"{item // 5}::{item}::1::{item}\n" for item in range(120)))
    (folder / "checkpoints").mkdir()
    substitutions = [
        ("src/train.py", "'num_epoch': 200", "'num_epoch': 2"),
        ("src/train.py", "'batch_size': 1024", "'batch_size': 120"),
        # Python no longer samples from a set.
        ("src/data.py", "sample(x,", "sample(sorted(x),"),
    ]
    return Recipe("", "checkpoints/*_Epoch1_*.model", substitutions)


def forecasting(folder):
    values = np.random.default_rng(0).random((80, 2))
    rows = [f"{datetime(2020, 1, 1) + timedelta(hours=hour)},{x},{y}" for hour, (x, y) in enumerate(values)]
    write(folder / "series.csv", "\n".join(["date,load,OT", *rows]))
    return Recipe(
        "--model informer --data custom --root_path . --data_path series.csv --enc_in 2 --dec_in 2 --c_out 2 "
        "--seq_len 16 --label_len 8 --pred_len 1 --d_model 16 --n_heads 2 --d_ff 16 --batch_size 8 --train_epochs 2 "
        "--itr 1",
        "results/*/pred.npy",
        [("utils/tools.py", "np.Inf", "np.inf")],
    )


def contrastive(folder):
    return Recipe("-dataset-name cifar10 --epochs 2 -b 16 -j 1 --out_dim 16", "runs/*/checkpoint_0002.pth.tar")
