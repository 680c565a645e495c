"""An exemption covers the correct form, and not the fault that resembles it."""

import pytest

from tests.rules.cases import findings_in

HEAD = """\
import os
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader
"""
RANKS = """
gpu = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(gpu)
dist.init_process_group("nccl")
net = nn.parallel.DistributedDataParallel(nn.Linear(4, 4).cuda(), device_ids=[gpu])
optimizer = torch.optim.Adam(net.parameters())
"""
SLIDES = """
net = nn.DataParallel(nn.Linear(4, 4).cuda())
for <> in DataLoader(slides, batch_size=1):
    net.module(tiles[0].cuda())
"""
AVERAGED = f"""{RANKS}
net.module(torch.randn(2, 4).cuda()).sum().backward()
optimizer.step()
def share(params):
    <>
"""
WEIGHTS = "for name, w in net.state_dict().items():\n        "
MIXED = """
from accelerate import cpu_offload as offload
layer = nn.Linear(4, 4).cuda()
seen = []
<>
layer(torch.ones(2, 4))
"""
HOOK = """
def watch():
    def before(module, inputs):
        {}
    layer.register_forward_pre_hook(before)
watch()
"""
OFFLOAD = "def spare(model):\n    offload(model)\n"
LIGHTNING = """
import lightning as L
class Task(L.LightningModule):
    def training_step(self, batch, index):
        return self.layer(batch + torch.ones(4).to("cuda:0")).sum()
L.Trainer(devices=1).test(Task())
<>
"""
RESUMED = f"""{RANKS}
def host(state):
    return {{key: each.cpu() for key, each in state.items()}}
def keep(weights, scores):
    <>
    if dist.get_rank() == 0:
        torch.save(state, "last.pt")
net.load_state_dict(torch.load("last.pt")["net"])
keep(net.state_dict(), {{}})
"""
ON_HOST = 'state = {"net": host(weights)}\n    '
BUILT = """
class Shifted(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)
        self.shift = torch.ones(4)
    def forward(self, x):
        return self.fc(x + self.shift)
"""
STORED = """
class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)
        self.register_buffer("total", torch.zeros(1))
    def forward(self, x):
        y = self.fc(x)
        {}
        return y
net = nn.DataParallel(Counting().cuda())
x = torch.randn(8, 4).cuda()
net(x)
{}
print(net.module.total)
"""
BARE = "net.module(x[0].unsqueeze(0))"
GATHERED = """
class Loss(nn.Module):
    def forward(self, x):
        return x.pow(2).mean()
class Parallel(nn.DataParallel):
    <>
Parallel(Loss().cuda())(torch.randn(8, 4).cuda()).backward()
"""
GATHER = "def gather(self, parts, device):\n        return super().gather(parts, device)"
FORWARD = "def forward(self, x):\n        "
TABLE = """
class Scores(nn.Module):
    def forward(self, x, table):
        return x @ table.t()
net = nn.DataParallel(Scores().cuda())
table = torch.randn(6, 4).<>.cuda()
for x, y in DataLoader(data, batch_size=8, drop_last=True):
    net(x.cuda(), table)
"""
NAMED = f'{RANKS}torch.save(net.state_dict(), "<>.pt".format(**vars(options)))\n'
EVERY_WEIGHT = f"{WEIGHTS}half = w.data / 2\n        dist.all_reduce(half)"

PAIRS = {
    "item of a batch": ("GPU201", SLIDES, "tiles", "tiles, label"),
    "statistics": (
        "GPU201",
        AVERAGED,
        f'{WEIGHTS}if "running_" not in name: dist.all_reduce(w)',
        f'{WEIGHTS}if "running_" in name: dist.all_reduce(w)',
    ),
    "norms": ("GPU201", AVERAGED, EVERY_WEIGHT, f"{WEIGHTS}size = w.norm()\n        dist.all_reduce(size)"),
    "settings": (
        "GPU201",
        AVERAGED,
        "for w in params: dist.all_reduce(w)",
        "for k in params: dist.all_reduce(params[k])",
    ),
    "watching hook": (
        "GPU107",
        MIXED,
        HOOK.format("return inputs[0].cuda()"),
        HOOK.format("seen.append(inputs[0].cpu())"),
    ),
    "unused offloader": ("GPU107", MIXED, f"{OFFLOAD}spare(layer)", OFFLOAD),
    "trainer from options": ("GPU501", LIGHTNING, "", "L.Trainer.from_argparse_args(options).fit(Task())"),
    "trainer subclass": ("GPU501", LIGHTNING, "", "class Own(L.Trainer): pass\nOwn(devices=2).fit(Task())"),
    "handed state": ("GPU305", RESUMED, ON_HOST, 'state = {"net": weights, "scores": host(scores)}'),
    "whole model": ("GPU305", RESUMED, ON_HOST, 'state = {"net": net.module, "scores": host(scores)}'),
    "later entry": (
        "GPU305",
        RESUMED,
        f'{ON_HOST}state["adam"] = host(optimizer.state_dict())',
        f'{ON_HOST}state["adam"] = optimizer.state_dict()',
    ),
    "bare pass": ("GPU203", STORED.format("self.total = y.sum()", "<>"), BARE, f"if os.getenv('SHOW'): {BARE}"),
    "buffer": ("GPU203", STORED.format("self.total += <>", ""), "torch.ones(1, device=x.device)", "y.detach().sum()"),
    "gather": ("GPU205", GATHERED, f"{GATHER}.mean()", GATHER),
    "builtin sum": (
        "GPU205",
        GATHERED,
        f"{FORWARD}return sum(super().forward(x))",
        f"{FORWARD}print(sum(self.shares))\n        return super().forward(x)",
    ),
    "adapter rank": ("GPU403", NAMED, "exploration_{rank}", "lora_{rank}"),
    "interleaved table": ("GPU208", TABLE, "repeat(2, 1)", "repeat_interleave(2, dim=0)"),
}


def is_reported(code, folder, **files):
    (folder / "gpulint.toml").touch()
    for name, text in files.items():
        (folder / f"{name}.py").write_text(HEAD + text)
    return any(each.code == code and each.severity.value != "note" for each in findings_in(folder))


@pytest.mark.parametrize("is_faulty", [False, True])
@pytest.mark.parametrize("name", PAIRS)
def test_only_the_faulty_twin_is_reported(name, is_faulty, tmp_path):
    code, program, *twins = PAIRS[name]
    assert is_reported(code, tmp_path, train=program.replace("<>", twins[is_faulty])) == is_faulty


@pytest.mark.parametrize("use", ["net.to_empty(device='cuda')", "print(len(list(net.parameters())))"])
@pytest.mark.parametrize("device", ["cuda", "meta"])
def test_meta_is_no_device_to_compute_on(device, use, tmp_path):
    train = f"from model import Shifted\nwith torch.device({device!r}):\n    net = Shifted()\n"
    train += f"{use}\nnet(torch.ones(4).cuda())\n"
    assert is_reported("GPU104", tmp_path, model=BUILT, train=train) == (device == "meta")
