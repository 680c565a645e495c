"""Faults around a wrapper amid code that only seems to excuse them, each beside its correct twin."""

import pytest

from tests.rules.cases import findings_in

IMPORTS = """\
import argparse
import copy
import torch
import torch.distributed as dist
from accelerate import Accelerator
from diffusers import AutoencoderKL
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader

parser = argparse.ArgumentParser()
parser.add_argument("--plain", action="store_true")
parser.add_argument("--start")
args = parser.parse_args()


class Body(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)

    def forward(self, x):
        return self.layer(x)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = Body()

    def forward(self, x):
        return self.body(x)

"""
GROUP = "dist.init_process_group('nccl')\n"
OPTIMIZER = "optimizer = torch.optim.SGD(model.parameters(), lr=0.1)\n"
LOOP = """\
for x in DataLoader(torch.randn(64, 4)):
    model(x).sum().backward()
    optimizer.step()
"""


def count(code, folder, program, **others):
    files = {"gpulint.toml": "", "run.sh": "torchrun --nproc-per-node 2 train.py", "train.py": IMPORTS + program}
    for name, text in {**files, **{f"{name}.py": text for name, text in others.items()}}.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text + "\n")
    return sum(each.code == code for each in findings_in(folder))


ARMS = "    if {}:\n        loss = {}(x)\n    else:\n        loss = model(x)\n"
STEP = "    loss.sum().backward()\n    optimizer.step()\n"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (ARMS.format("args.plain", "model.module") + STEP, 1),
        (ARMS.format("args.plain", "model") + STEP, 0),
        (ARMS.format("not model.training", "model.module") + STEP, 0),
        (ARMS.format("i % 4", "model.module") + STEP.replace("optimizer", "if i % 4 == 0:\n        optimizer"), 0),
        (
            ARMS.format("i % 4", "model.module")
            + STEP.replace("optimizer", "if i % 4 > 0:\n        continue\n    optimizer"),
            0,
        ),
        (ARMS.format("args.plain", "model.module") + "    loss = loss + model(x)\n" + STEP, 0),
        (
            "    loss = 0\n    for part in range(args.parts):\n        if part:\n"
            "            loss = loss + model.module(x)\n        else:\n            loss = loss + model(x)\n" + STEP,
            0,
        ),
    ],
)
def test_one_arm_goes_around_the_wrapper(body, expected, tmp_path):
    loop = "for i, x in enumerate(DataLoader(torch.randn(64, 4))):\n"
    assert count("GPU201", tmp_path, GROUP + "model = DDP(Net())\n" + OPTIMIZER + loop + body) == expected


FOLLOW = """\
def follow(slow, fast):
    kept = dict(slow.named_parameters())
    for name, weight in fast.named_parameters():
        kept[name.replace("module.", "")].lerp_(weight, 0.1)
"""
STRIP = "def strip(state):\n    return {key.replace('module.', ''): value for key, value in state.items()}\n"
RESUME = """\
model = Net()
state = torch.load(args.start)
model.load_state_dict(state["net"])
epoch = state["epoch"]
model = DDP(model)
torch.save({{"net": {}.state_dict(), "epoch": epoch}}, args.out)
"""


@pytest.mark.parametrize(
    ("helper", "saved", "expected"), [(FOLLOW, "model", 1), (FOLLOW, "model.module", 0), (STRIP, "model", 0)]
)
def test_prefix_that_is_stripped_for_an_average(helper, saved, expected, tmp_path):
    assert count("GPU206", tmp_path, helper + GROUP + RESUME.format(saved)) == expected


@pytest.mark.parametrize(("saved", "expected"), [("model", 1), ("model.module", 0)])
def test_resuming_beside_a_program_that_saves_the_bare_model(saved, expected, tmp_path):
    shared = "import torch\nfrom train import Net\ntorch.save({'net': Net().state_dict()}, input())"
    assert count("GPU206", tmp_path, GROUP + RESUME.format(saved), export=shared) == expected


@pytest.mark.parametrize(("target", "expected"), [("model", 1), ("accelerator.unwrap_model(model)", 0)])
def test_package_that_is_named_like_the_prepared_model(target, expected, tmp_path):
    program = f"""\
from kit.model.helpers import is_there
accelerator = Accelerator()
model = Net()
model = accelerator.prepare(model)
if is_there("last.pt"):
    {target}.load_state_dict(torch.load("last.pt"))
torch.save(accelerator.unwrap_model(model).state_dict(), "last.pt")
"""
    assert count("GPU206", tmp_path, program) == expected


@pytest.mark.parametrize(("saved", "expected"), [("model", 1), ("model.module", 0)])
def test_what_a_test_saves_excuses_nothing(saved, expected, tmp_path):
    make = "import torch\nfrom zoo import make\nmodel = make()\n"
    program = make + f"model = nn.DataParallel(model)\ntorch.save({{'net': {saved}.state_dict()}}, args.out)"
    others = {
        "predict": make + "model.load_state_dict(torch.load(input())['net'])",
        "tests/test_saving": make + "torch.save({'net': model.state_dict()}, input())",
    }
    assert count("GPU206", tmp_path, program, **others) == expected


@pytest.mark.parametrize(
    ("preparing", "expected"),
    [
        ("optimizer, loader = accelerator.prepare(optimizer, loader)", 1),
        ("model, optimizer, loader = accelerator.prepare(model, optimizer, loader)", 0),
        ("model = accelerator.prepare_model(model)\noptimizer, loader = accelerator.prepare(optimizer, loader)", 0),
        ("model = DDP(model)\noptimizer, loader = accelerator.prepare(optimizer, loader)", 0),
        ("model, = accelerator.prepare(*[model])\noptimizer, loader = accelerator.prepare(optimizer, loader)", 0),
    ],
)
def test_model_left_out_of_prepare(preparing, expected, tmp_path):
    start = "accelerator = Accelerator()\nmodel = Net()\nloader = DataLoader(torch.randn(64, 4))\n" + OPTIMIZER
    loop = "\nfor x in loader:\n    accelerator.backward(model(x).sum())\n    optimizer.step()"
    assert count("GPU209", tmp_path, start + preparing + loop) == expected


SPARE = """\
class Spare(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = Body()
        self.spare = nn.Linear(4, 4)
        self.table = nn.Parameter(torch.zeros(4), requires_grad=False)

    def forward(self, x):
        return self.body(x)

def fix(module):
    for weight in module.parameters():
        weight.requires_grad = False

model = Spare()
"""


@pytest.mark.parametrize(
    ("freezing", "expected"),
    [
        ("fix(Net())", 1),
        ("fix(model.body)", 1),
        ("fix(Net())\nvae = AutoencoderKL.from_pretrained('vae')\nvae.requires_grad_(False)", 1),
        ("fix(Net())\ntorch.zeros(4).requires_grad_()", 1),
        ("fix(model.spare)", 0),
        ("fix(Net())\nfix(model)\nmodel.body.requires_grad_(True)", 0),
        ("fix(Net())\nfix(getattr(model, args.start))", 0),
        ("fix(Net())\nfor part in model.children():\n    part.requires_grad_(args.plain)", 0),
        ("fix(Net())\nfor name, w in model.named_parameters():\n    w.requires_grad = 'body' in name", 0),
    ],
)
def test_freezing_that_spares_the_unused_layer(freezing, expected, tmp_path):
    program = SPARE + freezing + "\n" + GROUP + "model = DDP(model)\n" + OPTIMIZER + LOOP
    assert count("GPU404", tmp_path, program) == expected
