"""Runs `gpulint verify` in a scratch project, on the best back end of the machine."""

import json
import re
import shutil
import subprocess
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.cli.harness import CHECKOUT

FIXTURES = CHECKOUT / "fixtures" / "verify"
PYTHON = sys.executable
TORCHRUN = [PYTHON, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
STATUSES = {"passed": 0, "failed": 1, "not-run": 2}


@cache
def physical_gpus():
    if not shutil.which("nvidia-smi"):
        return 0
    return int(subprocess.check_output([PYTHON, "-c", "import torch; print(torch.cuda.device_count())"]))


def needs(*packages):
    missing = [name for name in packages if not find_spec(name)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {' and '.join(missing)}")


def verify(project, *arguments):
    """The JSON report."""
    run = project.run("verify", "--output-format", "json", "--timeout", "300", *map(str, arguments))
    assert run.out, run.err
    report = json.loads(run.out)
    assert run.status == STATUSES[report["status"]]
    return report


def assert_passes(report):
    assert report["status"] == "passed", (report["findings"], report["checks"])
    assert any(gpu["operations"] for gpu in report["gpus"])


def found(report):
    return {(Path(finding["path"]).name, finding["line"], finding["code"] or "NONE") for finding in report["findings"]}


def forked(*arguments):
    """Several times quicker than a `python` or a `torchrun` for each script."""
    return [PYTHON, Path(__file__).parent / "launcher" / "forking.py", *arguments]


def launch_as_stated(example, *scripts):
    """A command that runs the scripts as an example's `# Run:` line says."""
    command = re.match(r"# Run: (.*) example\.py\n", example)[1]
    return forked(*{"python": [], "torchrun --nproc-per-node 2": ["--ranks", "2"]}[command], *scripts)
