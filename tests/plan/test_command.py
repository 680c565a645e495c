"""The command: its two forms, its outputs and its errors, and what verify shares with it."""

import json
import re

import pytest

from gpulint.sizes import parse_size
from tests.plan.planning import FIXTURES, GIB
from tests.verify.running import PYTHON, assert_passes, needs, verify

MODELS = """\
import torch
from torch import nn


class Shifted(nn.Module):
    def __init__(self, settings):
        super().__init__()
        self.layer = nn.Linear(settings["width"], settings["width"])

    def forward(self, x):
        return self.layer(x) + torch.ones(x.size(-1)).cuda()


class Net(nn.Module):
    def __init__(self, settings, device):
        super().__init__()
        self.device, self.body = device, nn.Linear(settings["width"], settings["width"])

    def forward(self, x):
        return self.body(x) * torch.ones(1, device=self.device)
"""
TRAIN = """\
import torch
from models import Net, Shifted

model = torch.nn.Sequential(Net({"width": 512}, "cuda"), Shifted({"width": 512})).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
model = torch.nn.DataParallel(model)
for _ in range(2):
    with torch.autocast("cuda", torch.bfloat16):
        loss = model(torch.randn(24, 512).cuda()).mean()
    loss.backward()
    optimizer.step()
"""


def test_a_large_model_is_planned_without_its_weights(project):
    arguments = [f"{FIXTURES / 'models.py'}:GPT", "--init", "8192, 8", "--input", "8x512:long", "--gpus", "8"]
    run = project.run("plan", *arguments, "--gpu-memory", "40GB")
    assert run.status == 0, run.err
    assert run.out.startswith("GPT: 6,739,")
    assert "Recommended: FSDP" in run.out
    assert "fully_shard(model.get_submodule(name))" in run.out


def test_a_program_gives_the_model_batch_optimizer_and_precision(project):
    project.write({"models.py": MODELS, "train.py": TRAIN})
    run = project.run("plan", "--gpu-memory", "1MB", "--output-format", "json", "--", PYTHON, "train.py")
    plan = json.loads(run.out)
    assert (run.status, plan["version"], plan["recommended"]) == (1, 1, None)
    assert (plan["parameters"], plan["batch"], plan["optimizer"], plan["precision"]) == (525_312, 24, "SGD", "bf16")
    assert [(each["name"], len(each["peak_bytes"])) for each in plan["strategies"]] == [
        *(("single", 1), ("dataparallel", 2), ("ddp", 2), ("fsdp", 2), ("split", 2))
    ]
    assert plan["strategies"][0]["peaks"][0]["optimizer"] == pytest.approx(4 * 525_312, rel=0.01)


def test_a_program_may_have_two_networks_and_no_optimizer(project):
    program = """\
import torch
encoder, decoder = torch.nn.Linear(8, 8), torch.nn.Linear(8, 8)
while True:
    decoder(encoder(torch.ones(4, 8))).sum().backward()
"""
    project.write({"train.py": program})
    plan = json.loads(project.run("plan", "--gpu-memory=1GB", "--output-format=json", "--", PYTHON, "train.py").out)
    assert (plan["parameters"], plan["batch"], plan["optimizer"]) == (144, 4, "SGD")
    assert all("for each in model]" in each["code"] for each in plan["strategies"][1:4])
    assert '"1": 0' in plan["strategies"][4]["code"]  # the decoder's result goes back to the labels


LIGHTNING = """\
import lightning as L, torch
class Lit(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Linear(64, 64))
    def training_step(self, batch, index):
        self.log("loss", loss := (self.net(batch) - batch).square().mean())
        return loss
    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())
model, loader = Lit(), torch.utils.data.DataLoader(torch.randn(4096, 64), 4096)
"""


@needs("lightning")
def test_lightning_gets_a_trainer(project):
    project.write({"train.py": f"{LIGHTNING}L.Trainer(logger=False).fit(model, loader)\n"})
    plan = json.loads(project.run("plan", "--gpu-memory=6MB", "--output-format=json", "--", PYTHON, "train.py").out)
    code = {each["name"]: each["code"] for each in plan["strategies"]}
    assert 'devices=2, strategy="ddp"' in plan["code"]
    assert 'names = ["net.0", "net.1"]' in code["fsdp"]
    project.write({"train.py": f"{LIGHTNING}{code['split']}trainer_for(model).fit(model, loader)\n"})
    report = verify(project, "--steps", "1", "--", PYTHON, "train.py")
    assert_passes(report)
    assert all(each["operations"] for each in report["gpus"])


@pytest.mark.parametrize("left_out", ["DataParallel", "DataParallel|optimizer"])
def test_verify_takes_models_from_a_program(project, left_out):
    project.write({"models.py": MODELS, "train.py": re.sub(f".*({left_out}).*\n", "", TRAIN)})
    checks = {each["name"]: each["status"] for each in verify(project, "models.py", "--", PYTHON, "train.py")["checks"]}
    assert checks == {
        **dict.fromkeys(
            ["models.py:Net on cuda:0", "models.py:Net on cuda:1", "models.py:Shifted on cuda:0"], "passed"
        ),
        "models.py:Shifted on cuda:1": "failed",
    }


def test_verify_says_why_one_gpu_is_fuller(project):
    project.write({"models.py": MODELS, "train.py": TRAIN})
    (note,) = verify(project, "--", PYTHON, "train.py")["notes"]
    assert note.startswith("GPU 0 peaks at")
    assert "2.0 MiB more of optimizer state" in note


def test_a_model_that_cannot_be_built_names_the_flag(project):
    project.write({"models.py": MODELS})
    run = project.run("plan", "models.py:Net", "--input", "2x2", "--gpu-memory", "1GB")
    assert (run.status, "Pass `--init`" in run.err) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--gpu-memory", "1GB"], "give either a model"),
        (["models.py:Net"], "pass `--gpu-memory`"),
        (["models.py:Net", "--gpu-memory", "12"], "not a size with a unit"),
        (["models.py", "--gpu-memory", "1GB"], "names no model"),
        (["other.py:Net", "--gpu-memory", "1GB"], "does not exist"),
        (["--gpu-memory", "1GB", "--input", "2x2", "--", "python", "train.py"], "no effect on a command"),
    ],
)
def test_bad_input_names_its_cause(project, arguments, cause):
    project.write({"models.py": MODELS})
    run = project.run("plan", *arguments)
    assert (run.status, cause in run.err) == (2, True), run.err


def test_sizes():
    assert [parse_size(each) for each in ("12GB", "12 GiB", "0.5g", "0GB", "GB")] == [12 * GIB] * 2 + [
        GIB // 2,
        None,
        None,
    ]
