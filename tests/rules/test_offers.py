"""A finding that needs several ranks is a note unless the project starts or offers them."""

import json

import pytest

from tests.rules.test_usage import OWN, doubts_in

NO_RANKS = "no script or guide is seen to start this code on several ranks"
OTHER_MODE = "no launch on several ranks selects this branch, which does not train"
ONE_GPU = "the program keeps to one GPU"
OPTIONS = """\
import argparse
import torch
import torch.distributed as dist
from accelerate import Accelerator
from torch.utils.data import DataLoader

parser = argparse.ArgumentParser()
parser.add_argument("--mode")
parser.add_argument("--distributed", action="store_true")
args = parser.parse_args()
net, loader = torch.nn.Linear(2, 2), DataLoader(torch.ones(8, 2))
"""
PREPARES = "boss = Accelerator()\nnet, loader = boss.prepare(net, loader)\n"
PREPARES_MODEL = "boss = Accelerator()\nnet = boss.prepare(net)\n"
MAY_JOIN = 'if args.distributed:\n    dist.init_process_group("gloo")\n'
JOINS = 'dist.init_process_group("gloo")\n'
NCCL = JOINS.replace("gloo", "nccl")
WRAPS = "net = torch.nn.parallel.DistributedDataParallel(net)\n"
TRAINS = "def fit():\n    for x in loader:\n        net(x).sum().backward()\n"
HANGS = "def report():\n    if dist.get_rank() == 0:\n        dist.barrier()\n"
RUNS = f"{TRAINS}{HANGS}fit()\nreport()\n"
ONLY_REPORTS = f"{HANGS}report()\n"
ALONE = {"README.md": "Run `python job.py`."}
OTHERS_LAUNCHED = {"go.sh": "torchrun --nproc_per_node 2 tools/score.py", "tools/score.py": ""}
SEVERAL = {"go.sh": "accelerate launch job.py"}


def doubts(folder, code, others):
    return doubts_in(folder, {"job.py": OPTIONS + code, "other.py": "import torch", **others})


@pytest.mark.parametrize(
    ("code", "others", "doubt"),
    [
        (PREPARES + RUNS, {}, None),
        (PREPARES + RUNS, ALONE, NO_RANKS),
        (PREPARES + RUNS, {"go.sh": "python job.py"}, NO_RANKS),
        (PREPARES + RUNS, ALONE | SEVERAL, None),
        (PREPARES + RUNS, OTHERS_LAUNCHED, NO_RANKS),
        (PREPARES + RUNS, {"go.sh": "accelerate launch other.py"}, NO_RANKS),
        (PREPARES + RUNS, {"go.sh": "accelerate launch start.py", "start.py": "from job import fit"}, None),
        (PREPARES + RUNS, {"go.sh": "accelerate launch start.py", "start.py": "job = 1"}, NO_RANKS),
        (PREPARES + RUNS, OTHERS_LAUNCHED | {"any.sh": 'torchrun --nproc_per_node 2 "$@"'}, None),
        (PREPARES + RUNS, OTHERS_LAUNCHED | {"any.sh": "torchrun --nproc_per_node 2 $1.py"}, None),
        (PREPARES + RUNS, OTHERS_LAUNCHED | {"Makefile": "fit:\n\ttorchrun job.py"}, None),
        (PREPARES + RUNS, OTHERS_LAUNCHED | {"sky.yaml": "run: torchrun job.py"}, None),
        (PREPARES + RUNS, OTHERS_LAUNCHED | {"menu.py": "import os\nos.system('torchrun job.py')"}, None),
        (PREPARES + RUNS, OTHERS_LAUNCHED | {"tools/score.py": "import cli", "cli.py": "import job"}, None),
        (PREPARES + RUNS, {"go.sh": "torchrun --nproc_per_node 2 tests/smoke.py", "tests/smoke.py": ""}, None),
        (PREPARES + RUNS, {"lint.sh": "black job.py"}, None),
        (PREPARES + RUNS, ALONE | {"go.sh": "$STARTER job.py"}, None),
        (JOINS + RUNS, OTHERS_LAUNCHED, NO_RANKS),
        (JOINS + ONLY_REPORTS, OTHERS_LAUNCHED, NO_RANKS),
        (f'import os\nos.environ["CUDA_VISIBLE_DEVICES"] = "0"\n{NCCL}{RUNS}', SEVERAL, ONE_GPU),
        (f'import os\nos.environ["CUDA_VISIBLE_DEVICES"] = "0,1"\n{NCCL}{RUNS}', SEVERAL, None),
        (f'import os\nos.environ["CUDA_VISIBLE_DEVICES"] = os.environ["LOCAL_RANK"]\n{NCCL}{RUNS}', SEVERAL, None),
        (PREPARES_MODEL + RUNS, {}, NO_RANKS),
        (PREPARES_MODEL + RUNS, SEVERAL, None),
        (PREPARES_MODEL + RUNS, {"go.sh": "accelerate launch /home/me/project/job.py"}, None),
        (PREPARES + ONLY_REPORTS, {}, NO_RANKS),
        (f"{MAY_JOIN}    {WRAPS}{RUNS}", {}, None),
        (f"{MAY_JOIN}    {WRAPS}{RUNS}", ALONE, NO_RANKS),
        (MAY_JOIN + RUNS, {}, NO_RANKS),
        (JOINS + RUNS, ALONE, None),
        (JOINS + ONLY_REPORTS, {}, None),
        (JOINS + ONLY_REPORTS, {"README.md": "`torchrun --nproc_per_node 1 job.py`"}, NO_RANKS),
    ],
)
def test_what_shows_that_a_program_runs_on_several_ranks(code, others, doubt, tmp_path):
    assert doubts(tmp_path, code, others) == [doubt]


@pytest.mark.parametrize(("others", "doubt"), [({}, None), ({"lib/job.py": ""}, NO_RANKS)])
def test_a_guide_may_leave_out_the_folder_of_a_program_whose_name_is_unique(others, doubt, tmp_path):
    files = {"src/job.py": OPTIONS + PREPARES_MODEL + RUNS, "a.py": "", "README.md": "In src, `torchrun job.py`"}
    assert doubts_in(tmp_path, files | others) == [doubt]


@pytest.mark.parametrize(("test", "doubt"), [("True", None), ("self.verbose()", NO_RANKS)])
def test_a_class_that_no_program_reaches_warns_only_of_what_always_fails(test, doubt, tmp_path):
    coach = (
        "import torch.distributed as dist\nclass Coach:\n    def fit(self):\n        dist.init_process_group('gloo')\n"
        f"        if {test}:\n            if dist.get_rank() == 0:\n                dist.barrier()\n"
    )
    files = {"kit/coach.py": coach, "kit/__init__.py": "from .coach import Coach", **OWN}
    assert doubts_in(tmp_path, files) == [doubt]


@pytest.mark.parametrize(("imported", "doubt"), [("unittest", "a test picks its own set-up"), ("json", None)])
def test_a_test_outside_a_folder_of_tests_is_known_by_its_runner(imported, doubt, tmp_path):
    assert doubts_in(tmp_path, {"net_test.py": f"import {imported}\n{OPTIONS}{JOINS}{RUNS}"}) == [doubt]


@pytest.mark.parametrize(("more", "doubt"), [("", NO_RANKS), ("import toolbox\ntoolbox.notebook_launcher(fit)", None)])
def test_a_notebook_is_one_process_unless_it_starts_more(more, doubt, tmp_path):
    cell = {"cell_type": "code", "metadata": {}, "outputs": [], "source": OPTIONS + PREPARES + RUNS + more}
    notebook = json.dumps({"nbformat": 4, "nbformat_minor": 5, "metadata": {}, "cells": [cell]})
    assert doubts_in(tmp_path, {"job.ipynb": notebook, "other.py": "import torch"}) == [doubt]


def test_a_single_file_needs_no_launch(tmp_path):
    assert doubts_in(tmp_path, {"job.py": OPTIONS + PREPARES_MODEL + RUNS}) == [None]


EITHER = "if {}:\n    report()\nelse:\n    fit()\n"
MODES = 'if args.mode == "train":\n    fit()\nelif args.mode == "score":\n    report()\n'


@pytest.mark.parametrize(
    ("start", "dispatch", "arguments", "doubt"),
    [
        (PREPARES, MODES, "--mode train", OTHER_MODE),
        (PREPARES, MODES, "--mode score", None),
        (PREPARES, MODES, "mode=score", None),
        (PREPARES, "if args.only_score:\n    report()\nelse:\n    fit()\n", "", OTHER_MODE),
        (PREPARES, "if args.only_score:\n    report()\nelse:\n    fit()\n", "--only-score", None),
        (PREPARES, "if args.fit:\n    fit()\nif args.score:\n    report()\n", "--fit --score", None),
        (PREPARES, MODES.replace("fit()", "fit(); report()"), "--mode train", None),
        (PREPARES, "for turn in range(4):\n    if args.mode:\n        fit()\n    else:\n        report()\n", "", None),
        (PREPARES, MODES, '--mode train "$@"', None),
        (PREPARES, MODES, "--mode $1", None),
        (PREPARES, MODES, "score", None),
        (PREPARES, MODES, "--name score", OTHER_MODE),
        (PREPARES, MODES.replace("score", "zero-shot"), "--mode zero-shot", None),
        (PREPARES, EITHER.format("args.evaluate"), "-e", None),
        (PREPARES, EITHER.format("args.stage == 2"), "--stage 2", None),
        (PREPARES, EITHER.format("args.stage == 2"), "--stage 1", OTHER_MODE),
        (PREPARES, EITHER.format("args.mode != 'train'"), "--mode test", None),
        (PREPARES, EITHER.format("args.mode != 'train'"), "--mode train", OTHER_MODE),
        (PREPARES, EITHER.format("not args.train"), "--no-train", None),
        (PREPARES, EITHER.format("not args.train"), "--train", OTHER_MODE),
        (PREPARES, EITHER.format("args.weights is not None"), "--weights a.pt", None),
        (PREPARES, EITHER.format("args.weights is not None"), "", OTHER_MODE),
        (PREPARES, EITHER.format("args.evaluate").replace("fit()", "fit(); report()"), "", None),
        (JOINS + WRAPS, EITHER.format("args.mode != 'train'"), "--mode train", None),
    ],
)
def test_a_mode_that_does_not_train_needs_a_launch_of_its_own(start, dispatch, arguments, doubt, tmp_path):
    launch = {"go.sh": f"accelerate launch job.py {arguments}"}
    assert doubts(tmp_path, start + TRAINS + HANGS + dispatch, launch) == [doubt]
