"""Findings about ranks in programs that only ever have one."""

import pytest

from tests.cli.harness import notebook
from tests.rules.cases import FIXTURES, copy_case, findings_in

OPTION = """import argparse
import torch

parser = argparse.ArgumentParser()
parser.add_argument("--local_rank", type=int, default=0)

def main(args):
    torch.cuda.set_device(args.local_rank)
    {start}
    if args.local_rank == 0:
        log = open("log.txt", "w")
    log.write("done")

if __name__ == "__main__":
    main(parser.parse_args())
"""
SETTINGS = """import json
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
DistributedDataParallel(nn.Linear(4, 1))(None).backward()
with open("{name}", "w") as file:
    json.dump({{}}, file)
"""
LIBRARY = """import torch
from torch.nn.parallel import DistributedDataParallel

def fit(settings):
    model = torch.nn.Linear(4, 1)
    if settings["several"]:
        torch.distributed.init_process_group("gloo")
    model = DistributedDataParallel(model)
    model(torch.ones(4)).backward()
    return model
"""
CALLER = 'import torch, yaml\nfrom library import fit\ntorch.save(fit(yaml.safe_load("a")).state_dict(), "model.pt")\n'


def failing(project, code):
    return [each for each in project.findings() if each["code"] == code and each["severity"] != "note"]


@pytest.mark.parametrize("code", ["GPU405", "GPU406"])
@pytest.mark.parametrize("start", ["pass", 'torch.distributed.init_process_group("nccl")'])
def test_a_rank_option_matters_only_with_a_group(project, code, start):
    project.write({"train.py": OPTION.format(start=start), "other.py": "import torch\n"})
    assert bool(failing(project, code)) is (start != "pass")


@pytest.mark.parametrize(("name", "fails"), [("prediction_config.json", False), ("predictions.json", True)])
def test_settings_are_no_results(project, name, fails):
    project.write({"train.py": SETTINGS.format(name=name)})
    assert bool(failing(project, "GPU403")) is fails


@pytest.mark.parametrize(("name", "text"), [("run.py", CALLER), ("run.ipynb", notebook(CALLER))])
def test_a_notebook_is_one_process(project, name, text):
    project.write({"library.py": LIBRARY, name: text})
    assert bool(failing(project, "GPU403")) is name.endswith(".py")


@pytest.mark.parametrize(
    ("case", "severity"), [("only_a_helper_tests_the_rank", "note"), ("script_starts_the_group", "error")]
)
def test_a_rank_test_in_another_module_does_not_show_several_ranks(case, severity, tmp_path):
    folder = copy_case(FIXTURES / "rules" / "GPU406" / case, tmp_path)
    assert [each.severity.value for each in findings_in(folder) if each.code == "GPU406"] == [severity]
