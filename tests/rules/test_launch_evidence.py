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
        ("parse_args()", "args.local_rank", PICKS, "deepspeed train.py", ["note"]),
        ("parse_args()", "args.local_rank", PICKS, "torchrun --nproc-per-node 2 other.py", ["note"]),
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
    files = {"train.py": FLAG.format(parse, given), "devices.py": helper, "run.sh": launch}
    assert severities_of("GPU405", files, tmp_path) == expected


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("Dockerfile", "FROM pytorch/pytorch:1.9.0-cuda11.1-cudnn8-devel", []),
        ("Dockerfile", "FROM pytorch/pytorch:2.4.0-cuda12.1-cudnn9-devel", ["warning"]),
        ("docker/Dockerfile", "FROM nvcr.io/nvidia/pytorch:21.06-py3", []),
        ("docker/Dockerfile", "FROM nvcr.io/nvidia/pytorch:24.01-py3", ["warning"]),
        ("docs/setup.md", "Pull `lab/base:py38-torch1.12-cu113`.", []),
        ("docs/setup.md", "Pull `lab/base:py38-torchvision0.13`.", ["warning"]),
    ],
)
def test_the_tag_of_an_image_is_a_pin(name, text, expected, tmp_path):
    files = {"train.py": FLAG.format("parse_args()", "args.local_rank"), "devices.py": PICKS, name: text}
    assert severities_of("GPU405", {**files, "README.md": f"To train:\n\n> {OLD_LAUNCHER}\n"}, tmp_path) == expected
