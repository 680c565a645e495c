"""Plans in this process, which spares each test the start of another Python."""

import json
import runpy
import shutil

import torch

from gpulint.plan.measuring.as_cuda import Building
from gpulint.plan.measuring.workload import Workload, optimizer_of, without_memory
from gpulint.plan.planner import plan
from gpulint.plan.request import Request
from tests.cli.harness import CHECKOUT
from tests.verify.running import assert_passes, forked, verify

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


def against_verify(project, models):
    """For each strategy and model: each GPU's estimate over its peak on logical GPUs."""
    for name in ("models.py", "training.py"):
        shutil.copy(FIXTURES / name, ".")
    expected = {}
    for kind, (build, shapes) in models.items():
        plan = planned(build, shapes, 64 * MIB)
        for strategy in ("dataparallel", "split", "ddp", "fsdp"):
            name, imports = f"{strategy}_{kind}", "import sys\nsys.path.append('.')\nfrom models import *\n"
            ending = f"torch.manual_seed(0)\nrecord_peaks('{name}', distribute({build}), {shapes})\n"
            project.write({f"{name}.py": f"{imports}from training import *\n{plan[strategy]['code']}\n{ending}"})
            expected[name] = plan[strategy]["peak_bytes"]
    with_ranks = [name for name in expected if name.startswith(("ddp", "fsdp"))]
    alone = [name for name in expected if name not in with_ranks]
    for launch, names in ((["--ranks", "2"], with_ranks), ([], alone)):
        assert_passes(verify(project, "--gpu-memory", "8GB", "--", *forked(*launch, *(f"{name}.py" for name in names))))
    return {
        name: [
            round(one / other, 2) for one, other in zip(peaks, json.loads(project.read(f"{name}.json")), strict=False)
        ]
        for name, peaks in expected.items()
    }
