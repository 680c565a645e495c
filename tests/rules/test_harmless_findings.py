"""Faults that the rest of the project makes harmless."""

import pytest

from tests.rules.cases import findings_in

LATE_MASK = """\
import argparse
import os

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--card", type=int, default=1)
args = parser.parse_args()
torch.cuda.is_available()
os.environ["CUDA_VISIBLE_DEVICES"] = str(args.card)
net = nn.Linear(2, 2).to(f"cuda:{args.card}")
"""
OLD_FLAG = """\
import argparse

import torch

parser = argparse.ArgumentParser()
parser.add_argument("--local_rank", type=int, default=0)
torch.cuda.set_device(parser.parse_args().local_rank)
torch.distributed.init_process_group("nccl")
"""


def severities_of(code, files, folder):
    for name, text in {"gpulint.toml": "", "other.py": "", **files}.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return [finding.severity.value for finding in findings_in(folder) if finding.code == code]


@pytest.mark.parametrize(
    ("more", "severity"), [("", "note"), ("nn.DataParallel(net)", "error"), ("torch.ones(2).cuda()", "error")]
)
def test_a_late_mask_is_a_note_where_its_option_also_picks_the_gpu(more, severity, tmp_path):
    assert severities_of("GPU302", {"train.py": LATE_MASK + more}, tmp_path) == [severity]


@pytest.mark.parametrize(
    ("line", "is_pin"),
    [
        ("- torch 1.4", True),
        ("* **PyTorch** 1.7.1 (with CUDA 10.2)", True),
        ("1. [PyTorch](https://pytorch.org) == 1.9.0+cu111", True),
        ("- PyTorch >= 1.4", False),
        ("- PyTorch 1.4+", False),
        ("- PyTorch 1.4 or later", False),
        ("- PyTorch 1.13 or 2.1", False),
        ("- PyTorch 2.1", False),
        ("- torchvision 0.5", False),
    ],
)
def test_a_version_in_a_readme_list_is_a_pin(line, is_pin, tmp_path):
    files = {"train.py": OLD_FLAG, "README.md": f"## Requirements\n{line}\n"}
    assert severities_of("GPU405", files, tmp_path) == ([] if is_pin else ["warning"])


@pytest.mark.parametrize(
    ("launch", "severity"), [("", "note"), ("torchrun --nproc_per_node 2 third_party/train.py\n", "warning")]
)
def test_a_vendored_script_matters_only_if_it_is_launched(launch, severity, tmp_path):
    assert severities_of("GPU405", {"third_party/train.py": OLD_FLAG, "run.sh": launch}, tmp_path) == [severity]
