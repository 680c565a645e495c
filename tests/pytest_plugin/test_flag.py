"""`pytest --gpulint` on a suite without markers, with the plugin as a wheel brings it, and under xdist."""

import shutil
import subprocess
import sys

from tests.cli.harness import CHECKOUT
from tests.pytest_plugin.running import copy_fixtures, outcomes, run_pytest

CONFTEST = """\
import torch

import gpulint

assert "installed" in gpulint.__file__
assert torch.cuda.device_count() == 2
"""


def install_wheel(folder):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder]
    subprocess.run(build, cwd=CHECKOUT, check=True, capture_output=True)
    [wheel] = folder.glob("*.whl")
    shutil.unpack_archive(wheel, folder, "zip")


def test_from_a_wheel_and_under_xdist(project):
    installed = project.root.parent / "installed"
    install_wheel(installed)
    copy_fixtures(project, "unmarked.py")
    project.write({"conftest.py": CONFTEST, "gpulint.toml": 'ignore = ["GPU201"]\n'})
    arguments = ["-p", "gpulint", "-p", "xdist", "-n", "1", "--gpulint", "-k", "not deselected"]
    arguments += ["-p", "no:capture"]
    run, cases = run_pytest(project, *arguments, PYTHONPATH=str(installed))

    assert outcomes(cases) == {
        "unmarked.adds[0]": "failure",
        "unmarked.adds[1]": "passed",
        "unmarked.passes_by_the_configuration": "passed",
        "unmarked.passes_with_a_warning": "passed",
        "unmarked.starts_its_own_group": "passed",
    }, run.stdout
    assert "got tensors on cuda:1 and cuda:0" in cases["unmarked.adds[0]"].text
    assert "gpulint: not verified: a step made weights infinite or NaN" in run.stdout
    assert "gpulint: 5 tests ran on" in run.stdout and "Settings or comments hide 1 failure." in run.stdout
