"""Findings whose severity depends on whether the fault can matter."""

import pytest

from tests.rules.cases import findings_in

LATE_MASK = """\
import os

import torch
from torch import nn

torch.cuda.is_available()
os.environ["CUDA_VISIBLE_DEVICES"] = "{mask}"
net = {model}
"""


def severities_of(code, source, folder, others=None):
    for name, text in {
        "gpulint.toml": "",
        "train.py": source,
        **({"other.py": ""} if others is None else others),
    }.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return [finding.severity.value for finding in findings_in(folder) if finding.code == code]


@pytest.mark.parametrize(
    ("mask", "model", "severity"),
    [
        ("0,1", "nn.Linear(2, 2).cuda()", "note"),
        ("1", "nn.Linear(2, 2).cuda()", "error"),
        ("0,1", "nn.DataParallel(nn.Linear(2, 2).cuda())", "error"),
    ],
)
def test_a_late_mask_is_a_note_where_the_same_gpu_is_used_without_it(mask, model, severity, tmp_path):
    assert severities_of("GPU302", LATE_MASK.format(mask=mask, model=model), tmp_path) == [severity]


SWITCHED = """\
import argparse

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self, noisy={default}, steps=1):
        super().__init__()
        self.fc = nn.Linear(4, 4)
        self.noisy = noisy
        self.staged = steps > 1

    def forward(self, x):
        x = self.fc(x)
        if {test}:
            x = x + torch.randn(4)
        return x


{use}
"""
OPTION = """\
parser = argparse.ArgumentParser()
parser.add_argument("--noisy", action="store_true")
Net(parser.parse_args().noisy).cuda()(torch.ones(2, 4).cuda())
"""


@pytest.mark.parametrize(
    ("test", "default", "use", "severity"),
    [
        ("self.noisy", False, "", "note"),
        ("self.noisy", True, "", "warning"),
        ("not self.noisy", False, "", "warning"),
        ("self.noisy and self.training", False, "", "note"),
        ("self.noisy or self.training", False, "", "warning"),
        ("self.noisy == 'white'", "'pink'", "", "note"),
        ("self.noisy == 'white'", "'white'", "", "warning"),
        ("self.staged", False, "", "note"),
        ("x.shape[-1] == 2", False, "", "note"),
        ("self.training", False, "", "warning"),
        ("self.noisy", False, "Net(True).cuda()(torch.ones(2, 4).cuda())", "warning"),
        ("self.noisy", False, OPTION, "warning"),
    ],
)
def test_a_fault_behind_a_switch_is_a_note_until_something_throws_it(test, default, use, severity, tmp_path):
    assert severities_of("GPU103", SWITCHED.format(test=test, default=default, use=use), tmp_path) == [severity]


def test_all_of_a_snippet_is_taken_to_run(tmp_path):
    assert severities_of("GPU103", SWITCHED.format(test="self.noisy", default=False, use=""), tmp_path, {}) == [
        "warning"
    ]


LAYERS = """\
import torch
from torch import nn


class Plain(nn.Module):
    pass


class Ramp(nn.Module):
    def __init__(self):
        super(Ramp, self).__init__()

    def forward(self, x):
        return x + torch.ones(4)
"""


@pytest.mark.parametrize(
    ("user", "severity"),
    [
        ("from train import Plain  # not Ramp", "note"),
        ("from train import Plain, Ramp", "warning"),
        ("from train import Plain\nCHOICES = ['train.Ramp']", "warning"),
        ("import torch, train\ntrain.Ramp().cuda()(torch.ones(4).cuda())", "error"),
        ("import train\nnet = getattr(train, input())()", "warning"),
    ],
)
def test_a_fault_in_a_class_that_nothing_names_is_a_note(user, severity, tmp_path):
    assert severities_of("GPU103", LAYERS, tmp_path, {"user.py": user}) == [severity]


BY_RANK = "import torch\ntorch.distributed.init_process_group()\ntorch.cuda.set_device(torch.distributed.get_rank())\n"


@pytest.mark.parametrize(
    ("name", "text", "severity"),
    [
        ("run.sh", "torchrun --nnodes=1 --nproc_per_node=2 train.py", "note"),
        ("run.sh", "torchrun --nnodes=2 train.py", "warning"),
        ("job.slurm", "#SBATCH --nodes=4\nsrun python train.py", "warning"),
        ("README.md", "```sh\ntorchrun --nnodes $N train.py\n```", "warning"),
        ("options.py", "import torch.distributed as dist\nprint(dist, args.node_rank)", "note"),
        ("job.slurm", "#SBATCH -N 1\nsrun python train.py", "note"),
    ],
)
def test_the_job_wide_rank_is_a_note_where_one_machine_is_all_there_is(name, text, severity, tmp_path):
    assert severities_of("GPU303", BY_RANK, tmp_path, {"other.py": "", name: text}) == [severity]


@pytest.mark.parametrize(
    ("method", "line", "severity"),
    [
        ("forward", "return x + torch.ones(2).to('cuda:0')", "warning"),
        ("forward", "unused = torch.ones(2).to('cuda:0')", "note"),
        ("__init__", "self.register_buffer('ones', torch.ones(2).to('cuda:0'))", "note"),
    ],
)
def test_a_pinned_tensor_that_meets_nothing_there_is_a_note(method, line, severity, tmp_path):
    source = f"import torch\n\n\nclass Net(torch.nn.Module):\n    def {method}(self, x):\n        {line}\n"
    assert severities_of("GPU102", source, tmp_path) == [severity]


@pytest.mark.parametrize(("flag", "severity"), [("--nnodes=1", "note"), ("--nnodes=2", "warning")])
def test_the_job_wide_rank_is_a_note_in_a_script_that_is_kept_to_one_machine(flag, severity, tmp_path):
    source = "import os\nimport torch\ntorch.cuda.set_device(int(os.environ['RANK']))\n"
    others = {"other.py": "", "run.sh": f"torchrun --nnodes=4 other.py\ntorchrun {flag} train.py\n"}
    assert severities_of("GPU303", source, tmp_path, others) == [severity]


@pytest.mark.parametrize(("owner", "severity"), [("Dataset", "note"), ("Run", "warning")])
def test_a_tested_folder_is_a_note_where_data_is_prepared(owner, severity, tmp_path):
    source = (
        f"import os\nimport torch.distributed as dist\nclass {owner}:\n    def __init__(self):\n"
        "        if not os.path.exists('out'):\n            os.mkdir('out')\n"
        f"dist.init_process_group('gloo')\n{owner}()\n"
    )
    assert severities_of("GPU403", source, tmp_path) == [severity]


@pytest.mark.parametrize(("strategy", "severity"), [("FULL_SHARD", "note"), ("HYBRID_SHARD", "warning")])
def test_weights_drawn_by_rank_are_a_note_unless_they_have_replicas(strategy, severity, tmp_path):
    source = (
        "import torch\nfrom torch.distributed import fsdp, get_rank\ntorch.manual_seed(get_rank())\n"
        f"fsdp.FullyShardedDataParallel(torch.nn.Linear(2, 2), sharding_strategy=fsdp.ShardingStrategy.{strategy})\n"
    )
    assert severities_of("GPU410", source, tmp_path) == [severity]


@pytest.mark.parametrize(("scores", "severity"), [("accelerator.gather(own)", "note"), ("own", "warning")])
def test_results_that_every_rank_writes_are_a_note_once_gathered(scores, severity, tmp_path):
    source = (
        "from accelerate import Accelerator\naccelerator = Accelerator()\nown = evaluate()\naccelerator.backward(own)\n"
        f"total = {scores}\nwith open('results.json', 'w') as file:\n    file.write(str(total))\n"
    )
    assert severities_of("GPU403", source, tmp_path, {"run.sh": "accelerate launch train.py"}) == [severity]


BOARD = """\
import torch.distributed as dist


class Board:
    def summed(self):
        dist.all_reduce(self.loss)
        return {"loss": self.loss}

    def cached(self):
        if self.is_fresh:
            return self.scores

    def publish(self, step, scores=None):
        if dist.get_rank() == 0:
            if scores is None:
                scores = self.summed()
            print(step, scores)
"""


@pytest.mark.parametrize(
    ("calls", "is_note"),
    [
        ("board.publish(1, board.summed())", True),
        ("scores = board.summed()\n    board.publish(1, scores=scores)", True),
        ("board.publish(1, {})\n    board.publish(2)", False),
        ("board.publish(1, None)", False),
        ("board.publish(1, options.scores)", False),
        ("board.publish(1, options.get('scores'))", False),
        ("board.publish(1, board.cached())", False),
        ("board.publish(*options)", False),
        ("options.hook = board.publish", False),
        ("pass", False),
    ],
)
def test_what_runs_only_without_an_argument_is_a_note_if_every_call_passes_it(calls, is_note, tmp_path):
    (severity,) = severities_of("GPU401", BOARD, tmp_path, {"loop.py": f"def run(board, options):\n    {calls}\n"})
    assert (severity == "note") is is_note
