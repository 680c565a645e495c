"""Findings that are notes where the project does not bear them out, each beside a twin that it does."""

import pytest

from tests.rules.test_severities import severities_of

START = """\
import os, shutil, sys, torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader
dist.init_process_group("gloo")
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Linear(2, 2)
    def forward(self, x):
        return self.stem(x)
    def score(self, x):
        return self.stem(x).sum()
net = Net()
wrapped = nn.parallel.DistributedDataParallel(net)
"""
LAUNCHED = {"other.py": "", "run.sh": "torchrun --nproc-per-node 2 train.py"}
PROBE = """\
class Probe:
    def __init__(self, model, depth="all"):
        self.model, self.seen = model, 0
        self.depth = depth
    def show(self):
        if self.depth == "stem":
            print(self.model.stem)
Probe(wrapped, {}).show()
"""
EITHER = """\
import builder
chosen = Net() if sys.argv[1] else {}
print(nn.parallel.DistributedDataParallel(chosen).config)
"""
STEP = "optimizer = torch.optim.SGD(net.parameters(), 0.1)\nnet.{}(torch.ones(2)).backward()\noptimizer.step()\n"
SELECT = "torch.cuda.set_device(int(os.environ['LOCAL_RANK']))\n"
SAVE = "torch.save({'model': net.state_dict()}, sys.argv[2])\n"
MAKE = "if not os.path.exists('plots'): os.makedirs('plots')\n"
OWN_ITEMS = "for clip in sys.argv[dist.get_rank() :: 2]:\n"
CLEAR = "if dist.get_rank() == 0:\n    shutil.rmtree('runs')\nos.makedirs('runs', exist_ok=True)\n"


def is_note(code, program, folder, others=LAUNCHED):
    (severity,) = severities_of(code, START + program, folder, others)
    return severity == "note"


@pytest.mark.parametrize(("depth", "expected"), [("'all'", True), ("'stem'", False)])
def test_a_plain_objects_arguments_rule_out_a_branch(depth, expected, tmp_path):
    assert is_note("GPU202", PROBE.format(depth), tmp_path) is expected


@pytest.mark.parametrize(
    ("code", "program", "expected"),
    [
        ("GPU202", "print(wrapped.history)", True),
        ("GPU202", "net.history = []\nprint(wrapped.history)", False),
        ("GPU202", "print(wrapped.stem)", False),
        ("GPU202", EITHER.format("builder.build()"), True),
        ("GPU202", EITHER.format("builder.AutoModel.from_pretrained('base')"), False),
        ("GPU201", STEP.format("rate"), True),
        ("GPU201", STEP.format("score"), False),
    ],
)
def test_a_member_that_the_model_lacks_too(code, program, expected, tmp_path):
    assert is_note(code, program, tmp_path) is expected


@pytest.mark.parametrize(
    ("own", "launch", "expected"),
    [("", "", True), (f"net.cuda()\n{SAVE}", "", False), ("", "\ntorchrun --nproc-per-node 2 other.py", False)],
)
def test_a_common_key_needs_a_save_that_belongs_to_the_load(own, launch, expected, tmp_path):
    others = {"other.py": f"{START}net.cuda()\n{SAVE}", "run.sh": LAUNCHED["run.sh"] + launch}
    program = f"{SELECT}source = input()\nnet.load_state_dict(torch.load(source)['model'])\n{own}"
    assert is_note("GPU305", program, tmp_path, others) is expected


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        (MAKE, False),
        (f"{OWN_ITEMS}    {MAKE}", True),
        (f"{OWN_ITEMS}    dist.barrier()\n    {MAKE}", False),
        (f"for batch in DataLoader(sys.argv):\n    net(batch)\n{MAKE}", True),
        (f"for batch in DataLoader(sys.argv):\n    net(batch)\ndist.barrier()\n{MAKE}", False),
    ],
)
def test_the_race_for_a_folder_needs_ranks_that_arrive_together(program, expected, tmp_path):
    assert is_note("GPU403", program, tmp_path) is expected


@pytest.mark.parametrize(("then", "expected"), [("", True), ("open('runs/log.txt', 'w')", False)])
def test_making_a_folder_that_is_being_cleared(then, expected, tmp_path):
    assert is_note("GPU407", CLEAR + then, tmp_path) is expected


@pytest.mark.parametrize(
    ("use", "expected"),
    [("net.load_state_dict({})", False), ("net.load_state_dict(renamed({}))", False), ("table = {}", True)],
)
def test_a_load_is_a_warning_only_if_something_is_restored_from_it(use, expected, tmp_path):
    program = f"{SELECT}torch.save(net.cuda().state_dict(), 'net.pt')\n" + use.format("torch.load('net.pt')")
    assert is_note("GPU305", program, tmp_path) is expected


@pytest.mark.parametrize(("use", "expected"), [("nn.parallel.DistributedDataParallel(big)", False), ("big(1)", True)])
def test_a_spread_model_is_a_warning_only_if_it_is_trained(use, expected, tmp_path):
    load = "from transformers import AutoModel\nbig = AutoModel.from_pretrained('big', device_map='auto')\n"
    assert is_note("GPU306", load + use, tmp_path) is expected


def test_a_rank_that_sees_one_gpu_loads_onto_its_own(tmp_path):
    program = "torch.save(net.cuda().state_dict(), 'net.pt')\nnet.load_state_dict(torch.load('net.pt'))"
    others = {"other.py": "", "run.sh": "srun --gpus-per-task=1 python train.py"}
    assert severities_of("GPU305", START + program, tmp_path, others) == []
