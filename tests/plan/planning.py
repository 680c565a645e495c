"""Plans in this process, which spares each test the start of another Python."""

import runpy

import torch

from gpulint.plan.measuring.as_cuda import Building
from gpulint.plan.measuring.workload import Workload, optimizer_of, without_memory
from gpulint.plan.planner import plan
from gpulint.plan.request import Request
from tests.cli.harness import CHECKOUT

FIXTURES = CHECKOUT / "fixtures" / "plan"
MODELS = runpy.run_path(str(FIXTURES / "models.py"))
batch_for = runpy.run_path(str(FIXTURES / "training.py"))["batch_for"]
MIB, GIB = 2**20, 2**30


def workload(build, shapes, precision="fp32"):
    """`build` is a function, or an expression among the names of models.py."""
    with Building():
        model, batch = build() if callable(build) else eval(build, MODELS), tuple(batch_for(shapes))

    def optimizers(model):
        return [optimizer_of(torch.optim.AdamW, model.parameters())]

    return Workload("Net", without_memory(model), batch, {}, optimizers, "AdamW", precision)


def planned(build, shapes, memory, gpus=2, **options):
    answer = plan(workload(build, shapes), Request(gpus, memory, **options))
    return answer | {each["name"]: each for each in answer["strategies"]}
