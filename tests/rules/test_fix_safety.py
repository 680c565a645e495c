"""Fixes that look safe in one place, and that code elsewhere makes harmful."""

import json

import pytest

HEAD = "import os\nimport torch\nfrom torch import nn\n"
SCALED = f"""{HEAD}
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.steps = torch.linspace(0, 100000, 4)

    def forward(self, x):
        return x * self.steps
"""
CHILD = """import torch
from lib import Net

class Child(Net):
    def __init__(self):
        super().__init__()
        self.steps = [1.0, 2.0]
"""


def safety_of(code, project):
    findings = json.loads(project.run("check", "--output-format", "json").out)["findings"]
    return {finding["fix"] and finding["fix"]["safety"] for finding in findings if finding["code"] == code}


@pytest.mark.parametrize("other", [f"{HEAD}from lib import Net\nnet = Net().half()\n", CHILD])
def test_a_buffer_is_unsafe_once_another_file_casts_or_assigns_it(other, project):
    project.write({"lib.py": SCALED})
    assert safety_of("GPU104", project) == {"safe"}
    project.write({"other.py": other})
    assert safety_of("GPU104", project) == {"unsafe"}


def test_no_buffer_is_registered_before_the_base_constructor(project):
    base = "        super().__init__()\n"
    project.write({"lib.py": SCALED.replace(base, "").replace("4)\n", f"4)\n{base}")})
    assert safety_of("GPU104", project) == {None}


@pytest.mark.parametrize(("first", "second", "safety"), [(7, 8, "safe"), (1, 2, "unsafe")])
def test_renumbering_must_not_merge_two_gpus(first, second, safety, project):
    moves = "".join(f"nn.Linear(4, 4).to('cuda:{gpu}')\n" for gpu in (first, second))
    project.write({"main.py": f"{HEAD}os.environ['CUDA_VISIBLE_DEVICES'] = '{first},{second}'\n{moves}"})
    assert safety_of("GPU301", project) == {safety}


def test_a_device_string_is_safe_to_change_only_for_a_known_module(project):
    project.write({"main.py": f"{HEAD}nn.Linear(4, 4).to('gpu')\n"})
    assert safety_of("GPU108", project) == {"safe"}
    project.write({"main.py": f"{HEAD}import zoo\nmodel = zoo.load()\nmodel.to('gpu')\n"})
    assert safety_of("GPU108", project) == {"unsafe"}
