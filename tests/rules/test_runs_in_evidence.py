"""A finding counts where the project shows a run that it harms, and is a note or absent where it shows none."""

import pytest

from tests.rules.test_severities import severities_of

JOB = {"go.sh": "torchrun --nproc_per_node 2 train.py"}
START = """\
import argparse
import os
import shutil

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler

dist.init_process_group("nccl")
"""
SUBGROUP = """\
import torch.distributed as dist

_STAGE = None


def divide(make):
    {}


def stage():
    return _STAGE


def total(loss):
    if dist.get_rank() == 0:
        dist.all_reduce(loss, group=stage())
"""
SERVER = """\
def answer(prompt):
    {}
def serve():
    {}:
        dist.broadcast(torch.zeros(4).cuda(), 0)
if dist.get_rank() != 0:
    serve()
"""
RESUME = """\
net = nn.parallel.DistributedDataParallel(nn.Linear(2, 2).cuda(int(os.environ["LOCAL_RANK"])))
optimizer = torch.optim.SGD(net.parameters())
from backends import kind, Kind
if {}:
    optimizer.load_state_dict(torch.load("last.pt"))
"""
FOLDER = """\
parser = argparse.ArgumentParser()
parser.add_argument("--out")
args = parser.parse_args()
folder = {}
{}
if dist.get_rank() == 0:
    os.makedirs(folder, exist_ok=True)
torch.save([], os.path.join(folder, "rates.pt"))
"""
NOISE = """\
from recipe import rows
parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int)
args = parser.parse_args()
if args.seed is not None:
    torch.manual_seed(args.seed)
net = nn.parallel.DistributedDataParallel(nn.Linear(2, 2))
for batch in DataLoader(rows, sampler=DistributedSampler(rows)):
    net(batch + torch.randn_like(batch)).sum().backward()
"""
EPOCHS = """\
import os

import torch
from torch.utils.data import DataLoader, DistributedSampler

from recipe import rows

net, sampler = torch.nn.Linear(2, 2), None
if {}:
    torch.distributed.init_process_group("gloo")
    net, sampler = torch.nn.parallel.DistributedDataParallel(net), DistributedSampler(rows)
loader = DataLoader(rows, sampler=sampler)
for epoch in range(9):
    for batch in loader:
        net(batch).sum().backward()
"""
MODES = """\
from recipe import config
class Gan:
    def fit(self):
        if dist.get_rank() == 0:
            dist.barrier()
if config.trainer == "gan":
    trainer = Gan()
    trainer.fit()
"""
FALLBACK = """\
import os

import torch
import torch.distributed as dist
from torch import nn

class Net(nn.Module):
    def forward(self, x):
        return x.to(next(self.parameters()).dtype)

rank = int(os.environ.get("LOCAL_RANK", -1))
if rank != -1:
    dist.init_process_group("nccl")
{}
net = Net().cuda()
if rank != -1:
    net = nn.parallel.DistributedDataParallel(net)
else:
    net = nn.DataParallel(net)
net(torch.ones(4, 2))
"""
ENGINE = """\
import deepspeed
from torch import nn

class Net(nn.Module):
    def describe(self):
        return ""

engine, *_ = deepspeed.initialize(model=nn.DataParallel(Net()))
engine.{}()
"""
PINNED = """\
import torch
from torch import nn

class Scorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.device = torch.device("cuda:0")
        self.head = nn.Linear(2, 2){}

    def forward(self, x):
        return self.head(x.to(self.device))
"""
USES_SCORER = "import torch, registry, train\nif __name__ == '__main__':\n    registry.add(train.Scorer)\n"
TWIN = "import torch\nfrom model import Scorer\nif __name__ == '__main__':\n    print(Scorer)\n"
TEACHER = """\
import torch

class Distiller:
    def __init__(self, teacher, is_parallel):
        if is_parallel:
            teacher = torch.nn.parallel.DistributedDataParallel(teacher)
        teacher.module.eval()
"""
USES_TEACHER = "import torch, registry, train\nif __name__ == '__main__':\n    registry.add(train.Distiller)\n"
FIELD = """\
import torch

class Mixer:
    def __init__(self):
        self.odds = torch.ones(3)
        self.odds.to("cuda")

    def draw(self):
        return {}

Mixer()
"""


@pytest.mark.parametrize(
    ("setter", "other", "count"),
    [("pass", "", 1), ("pass", "import train\ntrain._STAGE = make()", 0), ("global _STAGE; _STAGE = make()", "", 0)],
)
def test_a_group_that_is_made_later_is_not_the_world(setter, other, count, tmp_path):
    source = SUBGROUP.format(setter)
    assert len(severities_of("GPU401", source, tmp_path, {"other.py": other})) == count


@pytest.mark.parametrize(
    ("answer", "loop", "count"),
    [
        ("dist.broadcast(prompt, 0)", "while True", 0),
        ("return prompt", "while True", 1),
        ("dist.broadcast(prompt, 0)\nanswer(torch.ones(4).cuda())", "while True", 1),
        ("dist.broadcast(prompt, 0)", "for _ in range(3)", 1),
    ],
)
def test_ranks_may_serve_calls_that_the_main_process_makes_out_of_sight(answer, loop, count, tmp_path):
    assert len(severities_of("GPU401", START + SERVER.format(answer, loop), tmp_path)) == count


@pytest.mark.parametrize(
    ("test", "severity"),
    [
        ('kind == "mps"', "note"),
        ("kind == Kind.mps and net.training", "note"),
        ("torch.backends.mps.is_available()", "note"),
        ('kind != "mps"', "warning"),
        ('kind == "mps" or kind == "cuda"', "warning"),
    ],
)
def test_a_branch_for_mps_has_no_ranks(test, severity, tmp_path):
    assert severities_of("GPU305", START + RESUME.format(test), tmp_path, JOB | {"other.py": ""}) == [severity]


@pytest.mark.parametrize(
    ("made", "folder", "before", "severity"),
    [
        ("$OUT", "args.out", "", "note"),
        ("logs", "args.out", "", "warning"),
        ("runs/$OUT", 'f"runs/{args.out}"', "", "note"),
        ("runs/logs", 'f"runs/{args.out}"', "", "warning"),
        ("$OUT", "args.out", "if dist.get_rank() == 0:\n    shutil.rmtree(folder)\ndist.barrier()", "warning"),
    ],
)
def test_no_rank_waits_for_a_folder_that_the_launch_makes(made, folder, before, severity, tmp_path):
    others = {"go.sh": f"mkdir -p {made}\ntorchrun --nproc_per_node 2 train.py --out $OUT", "other.py": ""}
    assert severities_of("GPU407", START + FOLDER.format(folder, before), tmp_path, others) == [severity]


@pytest.mark.parametrize(
    ("configured", "flags", "severity"),
    [("", "", "warning"), ("seed: 0", "", "warning"), ("seed:", "", "note"), ("seed: null", "--seed 1", "warning")],
)
def test_a_seed_on_offer_counts_unless_it_is_left_blank(configured, flags, severity, tmp_path):
    others = {"go.sh": f"{JOB['go.sh']} {flags}", "run.yaml": configured, "other.py": ""}
    assert severities_of("GPU410", START + NOISE, tmp_path, others) == [severity]


@pytest.mark.parametrize(
    ("launcher", "test", "severity"),
    [
        ("torchrun --nproc_per_node 1", '"RANK" in os.environ', "warning"),
        ("torchrun --nproc_per_node 1", 'int(os.environ["WORLD_SIZE"]) > 1', "note"),
        ("python", '"RANK" in os.environ', "note"),
    ],
)
def test_a_samplers_order_repeats_on_a_launchers_only_rank_too(launcher, test, severity, tmp_path):
    others = {"go.sh": f"{launcher} train.py", "other.py": ""}
    assert severities_of("GPU402", EPOCHS.format(test), tmp_path, others) == [severity]


@pytest.mark.parametrize(("options", "severity"), [(", safe_serialization=False", "warning"), ("", "note")])
def test_the_options_of_a_save_show_that_it_holds_weights(options, severity, tmp_path):
    source = f'{START}from recipe import result\nresult.save_pretrained("out"{options})\n'
    others = JOB | {"requirements.txt": "transformers==4.50.0", "other.py": ""}
    assert severities_of("GPU403", source, tmp_path, others) == [severity]


@pytest.mark.parametrize(("member", "count"), [("disable_allreduce", 0), ("generate", 1)])
def test_apex_has_members_of_its_own(member, count, tmp_path):
    source = f"{START}import apex\napex.parallel.DistributedDataParallel(nn.Linear(2, 2)).{member}()\n"
    assert len(severities_of("GPU202", source, tmp_path)) == count


@pytest.mark.parametrize(("mode", "severity"), [("gan", "warning"), ("flow", "note")])
def test_what_a_mode_builds_is_no_value_of_the_mode(mode, severity, tmp_path):
    others = JOB | {"run.yaml": f"trainer: {mode}", "other.py": ""}
    assert severities_of("GPU401", START + MODES, tmp_path, others) == [severity]


@pytest.mark.parametrize(
    ("use", "is_note"),
    [
        ("print(dist.get_rank())", True),
        ("", False),
        ('else:\n    dist.init_process_group("gloo", rank=0, world_size=1)\nprint(dist.get_rank())', False),
    ],
)
def test_a_wrapper_for_runs_without_ranks_needs_such_a_run(use, is_note, tmp_path):
    (severity,) = severities_of("GPU203", FALLBACK.format(use), tmp_path)
    assert (severity == "note") is is_note


@pytest.mark.parametrize(("member", "count"), [("get_global_grad_norm", 0), ("describe", 1)])
def test_an_engine_answers_for_its_own_members(member, count, tmp_path):
    assert len(severities_of("GPU202", ENGINE.format(member), tmp_path)) == count


@pytest.mark.parametrize(
    ("move", "launch", "severity"),
    [(".to(self.device)", "python", "note"), (".to(self.device)", "torchrun", "warning"), ("", "python", "warning")],
)
def test_a_class_may_keep_all_of_itself_on_one_gpu(move, launch, severity, tmp_path):
    others = {"main.py": USES_SCORER, "go.sh": f"{launch} main.py"}
    assert set(severities_of("GPU102", PINNED.format(move), tmp_path, others)) == {severity}


@pytest.mark.parametrize(("use", "severity"), [("", "note"), ("    load(input()).Scorer()\n", "warning")])
def test_a_namesake_is_no_use_of_a_class_that_nothing_imports(use, severity, tmp_path):
    others = {"main.py": TWIN + use, "model.py": "class Scorer: ...", "old/nets/scorer.py": PINNED.format("")}
    assert severities_of("GPU102", "", tmp_path, others | {"go.sh": "python main.py"}) == [severity]


@pytest.mark.parametrize(("launch", "severity"), [("torchrun", "note"), ("python", "warning")])
def test_a_jobs_helper_gets_wrapped_models(launch, severity, tmp_path):
    others = {"main.py": USES_TEACHER, "go.sh": f"{launch} main.py", "run.yaml": "type: Distiller"}
    assert severities_of("GPU202", TEACHER, tmp_path, others) == [severity]


@pytest.mark.parametrize(("result", "severity"), [("self.odds * 2", "warning"), ("None", "note")])
def test_a_lost_move_of_a_field_needs_a_reader(result, severity, tmp_path):
    assert severities_of("GPU106", FIELD.format(result), tmp_path) == [severity]


@pytest.mark.parametrize(
    ("mask", "severity"), [("4.5", "warning"), ("0 1", "warning"), ("[0]", "error"), ("10,10", "error")]
)
def test_a_mask_whose_first_index_is_read_leaves_a_gpu(mask, severity, tmp_path):
    source = f'import os\nimport torch\nos.environ["CUDA_VISIBLE_DEVICES"] = "{mask}"\n'
    assert severities_of("GPU302", source, tmp_path) == [severity]


def test_a_map_in_a_dict_is_reason_enough_to_check_a_file(tmp_path):
    source = 'from transformers import AutoModel\nAutoModel.from_pretrained("base", **{"device_map": "auto"})\n'
    assert severities_of("GPU306", source, tmp_path, JOB | {"other.py": ""})
