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
MODELS = runpy.run_path(str(FIXTURES / "models.py")) | runpy.run_path(str(FIXTURES / "awkward.py"))
batch_for = runpy.run_path(str(FIXTURES / "training.py"))["batch_for"]
MIB, GIB = 2**20, 2**30


def workload(build, shapes, precision="fp32"):
    """`build` is a function, or an expression among the names of the fixtures."""
    with Building():
        model, batch = build() if callable(build) else eval(build, MODELS), tuple(batch_for(shapes))

    def optimizers(model):
        return [optimizer_of(torch.optim.AdamW, model.parameters())]

    return Workload("Net", without_memory(model), batch, {}, optimizers, "AdamW", precision)


def planned(build, shapes, memory, gpus=2, **options):
    answer = plan(workload(build, shapes), Request(gpus, memory, **options))
    return answer | {each["name"]: each for each in answer["strategies"]}


def verify_scripts(project, scripts, memory, ranks=0):
    """Verify's report on scripts that may use the names of the fixtures."""
    modules = ("models", "awkward", "training")
    for name in modules:
        shutil.copy(FIXTURES / f"{name}.py", ".")
    imports = "".join(f"from {name} import *\n" for name in modules)
    files = {f"{name}.py": imports + text for name, text in scripts.items()}
    # The word "optimizer" has the launcher import what one needs before it forks the ranks.
    main = f"import sys\nsys.path.append('.')\n{imports}run_each({list(files)})  # each has an optimizer\n"
    project.write(files | {"main.py": main})
    return verify(project, "--gpu-memory", memory, "--", *forked("--ranks", ranks, "main.py"))


def against_verify(project, models, others=({}, {})):
    """For each strategy and model: each GPU's estimate over its peak on logical GPUs.

    `others` are more scripts that must pass, in one process and on two ranks.
    """
    expected, alone, with_ranks = {}, *map(dict, others)
    for kind, (build, shapes) in models.items():
        plan = planned(build, shapes, 64 * MIB)
        for strategy in ("dataparallel", "split", "ddp", "fsdp"):
            name, scripts = f"{strategy}_{kind}", with_ranks if strategy in ("ddp", "fsdp") else alone
            scripts[name] = f"{plan[strategy]['code']}\nrecord_peaks('{name}', lambda: distribute({build}), {shapes})\n"
            expected[name] = plan[strategy]["peak_bytes"]
    assert_passes(verify_scripts(project, with_ranks, "8GB", ranks=2))
    assert_passes(verify_scripts(project, alone, "8GB"))
    return {
        name: [
            round(one / other, 2) for one, other in zip(peaks, json.loads(project.read(f"{name}.json")), strict=False)
        ]
        for name, peaks in expected.items()
    }
