"""Findings about ranks that are notes, or worded with care, for want of evidence."""

import pytest

from tests.rules.cases import findings_in

IMPORTS = """\
import os
import shutil
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler

from recipe import rows
"""
START = """\
dist.init_process_group("gloo")
net = nn.parallel.DistributedDataParallel(nn.Linear(4, 1))
"""
EARLY_STOP = """\
for epoch in range(9):
    with torch.no_grad():
        for batch in DataLoader(rows, sampler={}):
            score = net(batch).mean().item()
    if score < 0.1:
        break
    dist.barrier()
"""
SKIP = """\
for part in rows:
    if {} and dist.get_rank() == 0:
        continue
    dist.barrier()
"""
PRESENCE = """\
def judge(batch):
    loss = net(batch).mean()
    return loss, loss.item() > 9
for batch in DataLoader(rows, sampler=DistributedSampler(rows)):
    loss, {} = {}(batch)
    if {}:
        dist.barrier()
"""
MEETING = """\
if os.environ["RANK"] == "0":
    if dist.is_initialized():
        dist.barrier()
"""


def finding_of(code, program, folder):
    for name, text in {"gpulint.toml": "", "other.py": "", "train.py": IMPORTS + program}.items():
        (folder / name).write_text(text)
    (finding,) = (each for each in findings_in(folder) if each.code == code)
    return finding


@pytest.mark.parametrize(
    ("program", "doubt"),
    [
        (START + EARLY_STOP.format("None"), "evaluate different data"),
        (START + EARLY_STOP.format("DistributedSampler(rows)"), None),
        (START + SKIP.format("len(part) == 0"), "is empty"),
        (START + SKIP.format("len(part) == 3"), None),
        (START + PRESENCE.format("states", "net", "states"), "whether there is anything"),
        (START + PRESENCE.format("is_bad", "judge", "is_bad"), None),
        (MEETING + START, "start only later"),
        (START + MEETING, None),
    ],
)
def test_a_test_that_may_never_part_the_ranks_is_a_note(program, doubt, tmp_path):
    finding = finding_of("GPU401", program, tmp_path)
    assert (finding.severity.value == "note") is (doubt is not None)
    assert doubt is None or doubt in finding.help


def test_a_removal_after_a_listing_is_a_race(tmp_path):
    finding = finding_of("GPU403", START + 'if os.listdir("runs"):\n    shutil.rmtree("runs")\n', tmp_path)
    assert "since it looked" in finding.message


@pytest.mark.parametrize(("more", "has_shards"), [("", True), (", num_replicas=1, rank=0", False)])
def test_a_sampler_for_one_rank_has_no_shards(more, has_shards, tmp_path):
    loader = f"loader = DataLoader(rows, sampler=DistributedSampler(rows{more}))\n"
    loop = "for epoch in range(9):\n    for batch in loader:\n        net(batch).sum().backward()\n"
    assert ("shards" in finding_of("GPU402", START + loader + loop, tmp_path).message) is has_shards
