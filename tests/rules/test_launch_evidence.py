"""Findings about ranks whose severity depends on how the project starts its programs."""

import pytest

from tests.rules.test_harmless_findings import severities_of

FLAG = """\
import argparse
import os

import torch
from devices import start

parser = argparse.ArgumentParser()
parser.add_argument("--local_rank", type=int, default=0)
args = parser.{}
start({})
"""
PICKS = "import torch\ndef start(local_rank):\n    torch.cuda.set_device(local_rank)\n"
JOINS = f'{PICKS}    torch.distributed.init_process_group("nccl")\n'
OVERWRITES = """\
import os
import torch
def start(args):
    args.local_rank = int(os.environ["RANK"]) % 8
    torch.cuda.set_device(args.local_rank)
"""
TORCHRUN = "torchrun --nproc-per-node 2 train.py"
OLD_LAUNCHER = "python -m torch.distributed.launch --nproc_per_node=2 train.py"


@pytest.mark.parametrize(
    ("parse", "given", "helper", "launch", "expected"),
    [
        ("parse_args()", "args.local_rank", PICKS, TORCHRUN, ["warning"]),
        ("parse_args()", "args.local_rank", PICKS, "", ["note"]),
        ("parse_args()", "args.local_rank", JOINS, "", ["warning"]),
        ("parse_args()", "args.local_rank", JOINS, "deepspeed train.py", ["note"]),
        ("parse_args()", "args.local_rank", JOINS, "torchrun --nproc-per-node 2 tools/other.py", ["note"]),
        ("parse_args()", "args.local_rank", JOINS, "torchrun --nproc-per-node 2 other.py", ["warning"]),
        ("parse_args()", "args.local_rank", PICKS, "$LAUNCHER --nproc_per_node=2 train.py", ["warning"]),
        ("parse_args()", "**vars(args)", PICKS, TORCHRUN, ["warning"]),
        ("parse_args()", "args", OVERWRITES, TORCHRUN, ["note"]),
        ("parse_args()", "args", OVERWRITES, OLD_LAUNCHER, ["warning"]),
        ("parse_args()", "int(os.environ['RANK'])", PICKS, TORCHRUN, []),
        ("parse_args()", "int(os.environ['RANK'])", PICKS, OLD_LAUNCHER, ["warning"]),
        ("parse_args()", "int(os.environ['RANK'])", PICKS, OLD_LAUNCHER.replace("--n", "--use_env --n"), []),
        ("parse_known_args()[0]", "int(os.environ['RANK'])", PICKS, OLD_LAUNCHER, []),
        ("parse_known_args()[0]", "args.local_rank", PICKS, OLD_LAUNCHER, ["warning"]),
    ],
)
def test_the_old_flag_must_matter_under_the_launcher(parse, given, helper, launch, expected, tmp_path):
    files = {
        "train.py": FLAG.format(parse, given),
        "devices.py": helper,
        "other.py": "",
        "tools/other.py": "",
        "run.sh": launch,
    }
    assert severities_of("GPU405", files, tmp_path) == expected


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("Dockerfile", "FROM pytorch/pytorch:1.9.0-cuda11.1-cudnn8-devel", []),
        ("Dockerfile", "FROM pytorch/pytorch:2.4.0-cuda12.1-cudnn9-devel", ["warning"]),
        ("docker/Dockerfile", "FROM nvcr.io/nvidia/pytorch:21.06-py3", []),
        ("docker/Dockerfile", "FROM nvcr.io/nvidia/pytorch:24.01-py3", ["warning"]),
        ("Dockerfile", "# FROM pytorch/pytorch:1.9.0\nFROM ubuntu", ["warning"]),
        ("docs/setup.md", "Run `docker build -t unet-pytorch:1.0 .`", ["warning"]),
        ("docs/setup.md", "Pull `lab/base:py38-torch1.12-cu113`.", []),
        ("docs/setup.md", "Pull `lab/base:py38-torchvision0.13`.", ["warning"]),
    ],
)
def test_the_tag_of_an_image_is_a_pin(name, text, expected, tmp_path):
    files = {"train.py": FLAG.format("parse_args()", "args.local_rank"), "devices.py": PICKS, name: text}
    assert severities_of("GPU405", {**files, "README.md": f"To train:\n\n> {OLD_LAUNCHER}\n"}, tmp_path) == expected


JOB = """\
import argparse
import fcntl
import os

import torch
import torch.distributed as dist
import wandb
from filelock import FileLock
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler
from transformers import AutoModel, AutoTokenizer

from other import rows

parser = argparse.ArgumentParser()
parser.add_argument("--out-dir", default="runs")
parser.add_argument("--name")
parser.add_argument("--resume")
parser.add_argument("--do-train", action="store_true")
parser.add_argument("--do-index", action="store_true")
args = parser.parse_args()
"""
DDP = 'dist.init_process_group("nccl")\nnet = nn.parallel.DistributedDataParallel(nn.Linear(4, 1))\n'
SAVE = 'torch.save(net.module.state_dict(), "model.pt")'


def in_job(code, program, folder, launch=TORCHRUN, **others):
    files = {f"{name}.py": text for name, text in others.items()}
    return severities_of(code, {"train.py": JOB + program, "run.sh": launch, **files}, folder)


@pytest.mark.parametrize(
    ("path", "launch", "severity"),
    [
        ("args.out_dir", f"mkdir -p out/a\n{TORCHRUN} --out-dir out/a", "note"),
        ("args.out_dir", f"mkdir -p out/a\nrm -r out\n{TORCHRUN} --out-dir out/a", "warning"),
        ("args.out_dir", f"mkdir -p out/a\nrm -f log\n{TORCHRUN} --out-dir out/a", "note"),
        ("args.out_dir", f"mkdir -p out/a\ncd .\n{TORCHRUN} --out-dir out/a", "warning"),
        ("args.out_dir", f"OUT=$1\nmkdir -p $OUT\nOUT=$2\n{TORCHRUN} --out-dir $OUT", "warning"),
        ("args.out_dir", f'OUT="$1/a"\nmkdir -p "$OUT/logs"\n{TORCHRUN} --out-dir ${{OUT}}', "note"),
        ("args.out_dir", f"{TORCHRUN} --out-dir $1 > $1/log.txt 2>&1", "note"),
        ("os.path.join(args.out_dir, args.name)", f"{TORCHRUN} --name a > runs/a/log.txt", "note"),
        ("args.out_dir", f"{TORCHRUN} --out-dir out/a\nmkdir -p out/a", "warning"),
        ("args.out_dir", f"mkdir -p logs\n{TORCHRUN} --out-dir out --name logs", "warning"),
        ("args.out_dir", f"mkdir a\n{TORCHRUN} --out-dir a\n{TORCHRUN} --out-dir b", "warning"),
        ("os.path.join(args.out_dir, 'plots')", f"mkdir a\n{TORCHRUN} --out-dir a", "warning"),
    ],
)
def test_a_folder_that_the_script_has_ready(path, launch, severity, tmp_path):
    program = f"{DDP}folder = {path}\nif not os.path.exists(folder):\n    os.makedirs(folder)\n"
    assert in_job("GPU403", program, tmp_path, launch) == [severity]


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        (SAVE, ["warning"]),
        (f"with FileLock('model.lock'):\n    {SAVE}", []),
        (f"lock = FileLock('model.lock')\nwith lock:\n    {SAVE}", []),
        (f"with FileLock('a'):\n    pass\nlock = rows.threading.Lock()\nwith lock:\n    {SAVE}", ["warning"]),
        (f"with open('log', 'a') as log:\n    fcntl.flock(log, fcntl.LOCK_EX)\n{SAVE}", ["warning"]),
        (f"import portalocker\nwith portalocker.Lock('a'):\n    {SAVE}", []),
        (f"lock = FileLock('a')\nwith lock.acquire(timeout=9):\n    {SAVE}", []),
        (f"with torch.no_grad():\n    {SAVE}", ["warning"]),
        ("with open('notes.txt', 'w') as file:\n    fcntl.flock(file, fcntl.LOCK_EX)\n    file.write('a')", []),
        ("with open('notes.txt', 'w') as file:\n    file.write('a')", ["note"]),
        ("torch.save(rows.model.model_args, 'model_args.bin')", ["note"]),
    ],
)
def test_writes_that_do_no_harm(program, expected, tmp_path):
    assert in_job("GPU403", DDP + program, tmp_path) == expected


@pytest.mark.parametrize(("before", "expected"), [("", ["note"]), ("export WANDB_RUN_GROUP=$1\n", [])])
def test_a_script_may_group_the_runs(before, expected, tmp_path):
    assert in_job("GPU403", DDP + "wandb.init()", tmp_path, before + TORCHRUN) == expected


@pytest.mark.parametrize(("more", "severity"), [("", "note"), (" --do-train", "warning"), (" $@", "warning")])
def test_a_group_that_only_another_mode_starts(more, severity, tmp_path):
    program = """\
if args.do_index:
    dist.init_process_group("nccl")
net = nn.Linear(4, 1)
if args.do_train:
    net(rows).backward()
    torch.save(net.state_dict(), "model.pt")
"""
    launch = f'FLAGS=""\nFLAGS+=" --do-index"\n{TORCHRUN}{more} $FLAGS'
    assert in_job("GPU403", program, tmp_path, launch) == [severity]


@pytest.mark.parametrize(
    ("change", "use", "fails"),
    [
        (SAVE, "torch.load('model.pt')", True),
        ("os.makedirs('logs')", "open(f'logs/{dist.get_rank()}.txt', 'w')", True),
        ("torch.save(net.state_dict(), 'out/model.bin')", "AutoModel.from_pretrained('out')", True),
        ("open('out/notes.txt', 'w')", "AutoModel.from_pretrained('out')", False),
        ("open('out/config.yaml', 'w')", "os.listdir('out')", False),
        ("open('out/shard0.bin', 'w')", "os.listdir('out')", True),
        ("open('out/tokenizer.json', 'w')", "AutoTokenizer.from_pretrained('out')", True),
        ("rows.model.save_pretrained('out')", "AutoModelForTokenClassification.from_pretrained('out')", True),
        (
            "rows.model.save_pretrained('out'); rows.tokenizer.save_pretrained('out')",
            "AutoTokenizer.from_pretrained('out')",
            True,
        ),
        ("rows.tokenizer.save_pretrained('out')", "AutoTokenizer.from_pretrained('out')", True),
        ("rows.tokenizer.save_pretrained('out')", "AutoModel.from_pretrained('out')", False),
    ],
)
def test_a_barrier_is_needed_for_the_very_file(change, use, fails, tmp_path):
    (severity,) = in_job("GPU407", f"{DDP}if dist.get_rank() == 0:\n    {change}\n{use}\n", tmp_path)
    assert (severity != "note") is fails


@pytest.mark.parametrize(("more", "severity"), [(" --resume base.pt", "note"), ("", "warning")])
def test_weights_that_each_launch_replaces(more, severity, tmp_path):
    program = """\
from torch.distributed.fsdp import FullyShardedDataParallel, ShardingStrategy
dist.init_process_group("nccl")
torch.manual_seed(dist.get_rank())
net = nn.Linear(4, 1)
if args.resume:
    net.load_state_dict(torch.load(args.resume))
net = FullyShardedDataParallel(net, sharding_strategy=ShardingStrategy.HYBRID_SHARD)
net(rows).backward()
"""
    assert in_job("GPU410", program, tmp_path, TORCHRUN + more) == [severity]
