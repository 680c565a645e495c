"""Faults of collectives, shared paths and shards amid the code that real projects have, each beside its twin."""

import pytest

from tests.rules.cases import findings_in

START = """\
import argparse
import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel as FSDP
from transformers import AutoModel, Trainer
"""
GROUP = 'dist.init_process_group("nccl")\nrank = dist.get_rank()\n'
SETTING = """
def average(settings, score):
    if {}:
        dist.all_reduce(score)

args = argparse.ArgumentParser().parse_args()
if args.shard:
    dist.init_process_group("nccl")
{}
if int(os.environ["RANK"]) == 0:
    average(args, torch.ones(1))
"""
EITHER_WAY = 'else:\n    dist.init_process_group("gloo")'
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
GATHER = """
def gather_all(own):
    parts = [torch.empty_like(own) for _ in range(dist.get_world_size())]
    dist.all_gather(parts, own)
    return torch.cat(parts)
"""
RETRIEVER = f"""{GATHER}
class Retriever(nn.Module):
    def __init__(self, name):
        super().__init__()
        self.text = AutoModel.from_pretrained(name)
        self.head = nn.Linear(2, 2)
        self.criterion = nn.CrossEntropyLoss()
        {{}}

    def forward(self, queries, passages, labels):
        own = self.text(**queries).pooler_output
        keys = {{}}
        {{}}
        return self.criterion(own @ keys.T, labels)
"""
ENCODED, GATHERED = "self.text(**passages).pooler_output", "keys = gather_all(keys)"
RANKER = f"""{GATHER}
class Ranker(Trainer):
    def compute_loss(self, model, inputs, return_outputs=False):
        own = model(**inputs["text"])
        keys = gather_all({{}})
        loss = F.cross_entropy(own @ {{}}.T, inputs["labels"])
        return (loss, keys) if return_outputs else loss
"""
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
    "setting that starts the group": ("GPU401", SETTING, ("settings.average", ""), ("settings.shard", "")),
    "group under either setting": ("GPU401", SETTING, ("settings.shard", EITHER_WAY), ("settings.shard", "")),
    "setting and several GPUs": (
        "GPU401",
        SETTING,
        ("settings.average and settings.shard", ""),
        ("torch.cuda.device_count() > 1 and settings.shard", ""),
    ),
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
    "pretrained encoder": ("GPU409", RETRIEVER, ("", ENCODED + ".detach()", GATHERED), ("", ENCODED, GATHERED)),
    "frozen encoder": (
        "GPU409",
        RETRIEVER,
        ("self.text.requires_grad_(False)", ENCODED, GATHERED),
        ("self.text.train()", ENCODED, GATHERED),
    ),
    "gather for evaluation": (
        "GPU409",
        RETRIEVER,
        ("", ENCODED, f"if not self.training: {GATHERED}"),
        ("", ENCODED, f"if self.training: {GATHERED}"),
    ),
    "loss layer": ("GPU409", RETRIEVER, ("", "passages", GATHERED), ("", "self.head(passages)", GATHERED)),
    "gathered labels": (
        "GPU409",
        RETRIEVER,
        ("", ENCODED, "self.seen = gather_all(keys); labels = gather_all(labels)"),
        ("", ENCODED, f"{GATHERED}; labels = gather_all(labels)"),
    ),
    "trainer's loss": ("GPU409", RANKER, ('inputs["table"]', "keys"), ("own", "keys")),
    "trainer's outputs": ("GPU409", RANKER, ("own", "own"), ("own", "keys")),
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
