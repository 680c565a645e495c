"""No budget hides a hang, and one that ends the analysis is told."""

import json

import pytest

START = """\
import os
import torch
import torch.distributed as dist
from lib import *
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
"""
SYNC = "import torch.distributed as dist\ndef sync(x):\n    dist.barrier()\n"


def chain(depth, last):
    return "".join(f"def f{n}(x):\n    f{n + 1}(x)\n" for n in range(depth)) + f"def f{depth}(x):\n    {last}\n"


def set_up(statements):
    steps = range(statements // 100)
    functions = "".join(f"def part{n}():\n" + "    a = 1\n" * 100 for n in steps)
    return functions, "".join(f"part{n}()\n" for n in steps)


WAYS = {
    "the 50th call": ("", "".join(f"sync({n})\n" for n in range(49)), "sync(50)"),
    "depth 100": (chain(100, "sync(x)"), "", "f0(1)"),
    "13,000 statements in functions": (*set_up(13_000), "sync(1)"),
    "13,000 statements in line": ("", "a = 1\n" * 13_000, "sync(1)"),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("home", ["main.py", "lib.py"])
def test_a_hang_is_found(way, home, project):
    functions, before, call = WAYS[way]
    files = {"main.py": START, "lib.py": ""}
    files[home] += SYNC + functions
    files["main.py"] += f"{before}if dist.get_rank() == 0:\n    {call}\n"
    project.write(files)
    assert [(each["code"], each["severity"]) for each in project.findings()] == [("GPU401", "error")]


@pytest.mark.parametrize("way", ["the 50th call", "depth 100"])
def test_the_same_calls_on_every_rank_are_no_hang(way, project):
    functions, before, call = WAYS[way]
    project.write({"main.py": f"{START}{before}{call}\n", "lib.py": SYNC + functions})
    assert project.found() == []


@pytest.mark.parametrize(
    ("functions", "before", "call"),
    [
        pytest.param(chain(100, "sync(x)"), "", "f0(1)", id="depth"),
        pytest.param("", "".join(f"sync({n})\n" for n in range(49)), "sync(50)", id="repeats"),
        pytest.param(*set_up(13_000), "sync(1)", id="statements"),
    ],
)
def test_a_hang_whose_rank_test_lies_beyond_a_budget_is_found_or_the_cut_is_told(functions, before, call, project):
    hang = "def sync(x):\n    if dist.get_rank() == 0:\n        dist.barrier()\n"
    project.write({"main.py": f"{START}{hang}{functions}{before}{call}\n"})
    report = json.loads(project.run("check", "--output-format", "json").out)
    assert [each["code"] for each in report["findings"]] == ["GPU401"] or report["cut_short"]


def wrapper_passed_down(depth):
    return f"from torch import nn\n{chain(depth, 'print(x)')}f0(nn.DataParallel(nn.Linear(3, 3)))\n"


def cuts(project):
    run = project.run("check")
    return run.out + run.err, json.loads(project.run("check", "--output-format", "json").out).get("cut_short", [])


def test_a_cut_is_told_also_from_the_cache_until_it_is_gone(project):
    project.write({"main.py": wrapper_passed_down(80)})
    text, cut_short = cold = cuts(project)
    first = cut_short[0]
    assert "was nested too deeply" in first["message"]
    assert "A budget cut the analysis short at " in text
    assert f"(first: main.py:{first['line']}:{first['column']}), so findings may be missing." in text
    assert (project.root / ".gpulint_cache").is_dir()
    assert cuts(project) == cold
    assert "nested too deeply" in project.run("inspect", f"main.py:{first['line']}").out

    project.write({"other.py": "import torch\n"})
    assert cuts(project)[1] == cut_short

    project.write({"main.py": wrapper_passed_down(3)})
    text, cut_short = cuts(project)
    assert cut_short == []
    assert "budget" not in text


def test_a_cut_in_a_file_that_was_not_asked_for_is_not_told(project):
    project.write({"main.py": wrapper_passed_down(80), "other.py": "import torch\n"})
    assert "cut_short" not in json.loads(project.run("check", "--output-format", "json", "other.py").out)
