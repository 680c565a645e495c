"""Correct ways to give weights their values and gradients, each beside its faulty twin."""

import pytest

from tests.rules.cases import findings_in

START = """\
import argparse

import lightning as L
import loralib
import peft
import torch
import torch.distributed as dist
import wandb
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.checkpoint import checkpoint

dist.init_process_group("gloo")
rank = dist.get_rank()
x = torch.ones(4, 2)
"""
SPARE = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.used = nn.Linear(2, 2)
        self.spare = nn.Linear(2, 2)

    def forward(self, x):
        return self.used(x)

def total(model):
    return sum(each.sum() for each in model.parameters())

net = Net()
{}
net = DDP(net)
loss = net(x).sum()
{}
loss.backward()
"""
GATHER = """
own = DDP(nn.Linear(2, 2))(x)
copies = [torch.empty_like(own) for _ in range(dist.get_world_size())]
dist.all_gather(copies, own)
{}
loss.sum().backward()
"""
STEP = """
class Model(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(2, 2)

    def training_step(self, batch, number):
        own = self.layer(batch)
        everyones = self.all_gather(own)
        return {}
"""
EMPTIED = """
class Scale(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("factor", torch.ones(2), persistent=False)

    def reset_parameters(self):
        self.factor.fill_(1)

    def forward(self, x):
        return x * self.factor

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = Scale()
        self.head = nn.Linear(2, 2)

    def renew(self):
        self.first = Scale()

    def forward(self, x):
        return self.head(self.first(x))

with torch.device("meta"):
    net = Net()
net.to_empty(device="cpu")
nn.init.ones_(net.head.weight)
{}
net(x)
"""
CHECKPOINTED = """
class Net(nn.Module):
    def __init__(self, saves):
        super().__init__()
        self.saves = saves
        self.stem = nn.Linear(2, 2)
        self.block = nn.Linear(2, 2)

    def forward(self, x):
        x = self.stem(x)
        if self.saves:
            return checkpoint(self.block, x, use_reentrant=True)
        return self.block(x)

parser = argparse.ArgumentParser()
parser.add_argument("--lean", action="store_true")
parser.add_argument("--other", action="store_true")
args = parser.parse_args()
net = Net({})
if {}:
    net = DDP(net, find_unused_parameters=True)
else:
    net = DDP(net)
net(x).sum().backward()
"""
TOUCH = "loss = loss + 0.0 * sum(p.sum() for p in {}.parameters())"
LOOP = "for p in net.parameters():\n    loss = loss + {}.sum() * 0"
OTHERS = "others = [each for i, each in enumerate(copies) if i != rank]\nloss = torch.cat({})"
BY_NAME = "for part in net.modules():\n    getattr(part, '{}', lambda: None)()"
TWINS = {
    "zero term": ("GPU404", SPARE, ("", TOUCH.format("net")), ("", TOUCH.format("net.module.used"))),
    "zero terms in a loop": ("GPU404", SPARE, ("", LOOP.format("p")), ("", LOOP.format("p.data"))),
    "zero term from a helper": ("GPU404", SPARE, ("", "loss += 0 * total(net)"), ("", "print(total(net))")),
    "peft": ("GPU404", SPARE, ("peft.inject_adapter_in_model(None, net)", ""), ("wandb.watch(net)", "")),
    "loralib": ("GPU404", SPARE, ("loralib.mark_only_lora_as_trainable(net)", ""), ("loralib.Linear(2, 2)", "")),
    "own copy filtered out": ("GPU409", GATHER, (OTHERS.format("[own] + others"),), (OTHERS.format("others"),)),
    "own copy popped": (
        "GPU409",
        GATHER,
        ("copies.pop(rank)\nloss = torch.cat([own, *copies])",),
        ("loss = torch.cat([own, own]) @ torch.cat(copies).T",),
    ),
    "threshold": (
        "GPU409",
        GATHER,
        ("loss = own * (own > torch.cat(copies).mean())",),
        ("loss = own * (own - torch.cat(copies).mean())",),
    ),
    "threshold by method": (
        "GPU409",
        GATHER,
        ("loss = own * own.ge(torch.cat(copies).mean())",),
        ("loss = own * own.sub(torch.cat(copies).mean())",),
    ),
    "other entry": (
        "GPU409",
        STEP,
        ("{'loss': own.sum(), 'seen': everyones}",),
        ("{'loss': everyones.sum(), 'seen': own}",),
    ),
    "method by name": ("GPU603", EMPTIED, (BY_NAME.format("reset_parameters"),), (BY_NAME.format("eval"),)),
    "module replaced": ("GPU603", EMPTIED, ("net.first = Scale()",), ("net.head = nn.Linear(2, 2)",)),
    "module replaced by a method": ("GPU603", EMPTIED, ("net.renew()",), ("net.second = Scale()",)),
    "exclusive option": ("GPU210", CHECKPOINTED, ("args.lean", "not args.lean"), ("args.lean", "args.lean")),
    "negated option": ("GPU210", CHECKPOINTED, ("not args.lean", "args.lean"), ("not args.lean", "args.other")),
}


@pytest.mark.parametrize("is_faulty", [False, True], ids=["correct", "faulty"])
@pytest.mark.parametrize("name", TWINS)
def test_only_the_faulty_twin_is_reported(tmp_path, name, is_faulty):
    code, program, correct, faulty = TWINS[name]
    (tmp_path / "train.py").write_text(START + program.format(*(faulty if is_faulty else correct)))
    assert (code in {each.code for each in findings_in(tmp_path)}) is is_faulty
