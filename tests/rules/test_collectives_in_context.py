"""Faults of collectives, shared paths and shards amid the code that real projects have, each beside its twin."""

import pytest

from tests.rules.cases import findings_in

START = """\
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel as FSDP
"""
GROUP = 'dist.init_process_group("nccl")\nrank = dist.get_rank()\n'
SAVER = """
def store(state, folder):
    {}
    if dist.get_rank() == 0:
        torch.save(state, folder + "/state.pt")
    {}
    return torch.load(folder + "/state.pt")
"""
FOLDER = f"""{GROUP}
out = "runs/first"
{{}}
if rank == 0:
    os.makedirs(out, exist_ok=True)
{{}}
torch.save(rank, f"{{{{out}}}}/{{{{rank}}}}.pt")
"""
MAKE = "os.makedirs({!r}, exist_ok=True)"
OPTIMIZER = "optimizer = torch.optim.SGD(filter(lambda each: each.requires_grad, net.parameters()), lr=0.1)"
SHARDED = GROUP + "net = nn.Linear(2, 2)\n{}\nnet = FSDP(net)\n{}\n"
CLIPPED = f"""{GROUP}
net = FSDP(nn.Linear(2, 2))
whole = FSDP.summon_full_params(net{{}})
net(torch.ones(2)).sum().backward()
{{}}
"""
CLIP = "nn.utils.clip_grad_norm_(net.parameters(), 1.0)"
TWINS = {
    "helper that waits too early": ("GPU407", SAVER, ("", "dist.barrier()"), ("dist.barrier()", "")),
    "helper that one rank may call": ("GPU407", SAVER, ("", ""), ("dist.all_reduce(state)", "")),
    "parent folder": ("GPU407", FOLDER, (MAKE.format("runs/first/logs"), ""), (MAKE.format("runs"), "")),
    "another folder": ("GPU407", FOLDER, (MAKE.format("runs/first"), ""), (MAKE.format("cache"), "")),
    "search for a free name": (
        "GPU407",
        FOLDER,
        ("", "while not os.path.exists(out):\n    pass"),
        ("while os.path.exists(out):\n    out = out + '_'", ""),
    ),
    "filtered parameters": ("GPU601", SHARDED, ("", OPTIMIZER), (OPTIMIZER, "")),
    "weights summoned elsewhere": (
        "GPU602",
        CLIPPED,
        (", with_grads=True", f"with whole: {CLIP}"),
        ("", f"with whole: print(net)\n{CLIP}"),
    ),
}


@pytest.mark.parametrize("is_faulty", [False, True], ids=["correct", "faulty"])
@pytest.mark.parametrize("name", TWINS)
def test_only_the_faulty_twin_is_reported(tmp_path, name, is_faulty):
    code, program, correct, faulty = TWINS[name]
    (tmp_path / "train.py").write_text(START + program.format(*(faulty if is_faulty else correct)))
    assert (code in {each.code for each in findings_in(tmp_path)}) is is_faulty
