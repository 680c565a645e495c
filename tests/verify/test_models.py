"""`gpulint verify models.py:Net`."""

import pytest

from tests.verify.running import FIXTURES, found, verify

MODELS = FIXTURES / "models" / "zoo.py"
SETTINGS = ["on cuda:0", "on cuda:1", "under DataParallel"]


def outcomes(report):
    """By model, the status in each setting."""
    models = {}
    for check in report["checks"]:
        model, _, setting = check["name"].rpartition(".py:")[2].partition(" ")
        models.setdefault(model, {})[setting] = check["status"]
    return models


def in_each_setting(*statuses):
    return dict(zip(SETTINGS, statuses, strict=True))


PASSES = in_each_setting("passed", "passed", "passed")


def test_every_model_of_a_file(project):
    report = verify(project, MODELS)
    assert outcomes(report) == {
        **dict.fromkeys(["Convolutional", "Tokens", "TimeMajor", "WithExample", "Noisy"], PASSES),
        "CurrentGpu": in_each_setting("passed", "failed", "passed"),
        "FirstGpu": in_each_setting("passed", "failed", "failed"),
        "MixesSamples": in_each_setting("passed", "passed", "failed"),
        "Split": {"as placed": "passed"},
        "SplitWithoutHandOff": {"as placed": "failed"},
        **dict.fromkeys(["NeedsArguments", "NoLayers", "ThreeGpus"], {"": "not-run"}),  # noqa: RUF024
    }
    assert {code for _, _, code in found(report)} == {"GPU101", "GPU102", "GPU107", "GPU204"}
    reasons = {check["name"].rpartition(":")[2]: check["reason"] for check in report["checks"]}
    assert '--init "width=..."' in reasons["NeedsArguments"]
    assert "--input SHAPE" in reasons["NoLayers"]
    assert "--gpus" in reasons["ThreeGpus"]


@pytest.mark.parametrize(
    "inputs", [["--input", "4x6", "--input", "4:long", "--input", "scale=2"], ["--input-from", "make_inputs"]]
)
def test_arguments_and_inputs_from_flags(project, inputs):
    assert outcomes(verify(project, f"{MODELS}:NeedsArguments", "--init", "width=6", *inputs)) == {
        "NeedsArguments": PASSES
    }


def test_a_folder_runs_only_the_files_that_define_models(project):
    model = "from torch import nn\nfrom .sizes import WIDTH\nclass Net(nn.Sequential):\n"
    model += "    def __init__(self): super().__init__(nn.Linear(WIDTH, 1))\n"
    project.write({"nets/net.py": model, "nets/sizes.py": "WIDTH = 3\n", "nets/train.py": "open('ran', 'w')\n"})
    assert outcomes(verify(project, "nets")) == {"Net": PASSES}
    assert not (project.root / "ran").exists()


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("Token", [], "Did you mean `Tokens`?"),
        ("Tokens", ["--input", "4x2:lung"], "torch has no dtype `lung`"),
        ("Tokens", ["--input-from", "gone.py:make"], "gone.py does not exist"),
    ],
)
def test_a_mistake_that_only_the_run_can_find(project, name, flags, message):
    run = project.run("verify", f"{MODELS}:{name}", *flags)
    assert (run.status, run.out) == (2, "")
    assert message in run.err


def test_arguments_that_do_not_fit(project):
    (check,) = verify(project, f"{MODELS}:NeedsArguments", "--init", "widht=6")["checks"]
    assert check["reason"] == "`--init` does not fit `NeedsArguments(width)`"


def test_a_script_that_exits_when_imported(project):
    project.write({"train.py": "raise SystemExit(2)\ndef forward(): ...\n"})
    (check,) = verify(project, "train.py")["checks"]
    assert "it exits when imported" in check["reason"]


def test_a_model_that_takes_its_process_down_is_named_and_spoils_the_pass(project):
    models = """\
import os
from torch import nn
class Fine(nn.Sequential):
    def __init__(self): super().__init__(nn.Linear(2, 2))
class Fatal(Fine):
    def forward(self, x): os._exit(9)
class Later(Fine): ...
"""
    project.write({"models.py": models})
    report = verify(project, "models.py")
    assert report["status"] == "not-run"
    assert outcomes(report) == {"Fine": PASSES, "Fatal": {"": "not-run"}, "Later": {"": "not-run"}}
