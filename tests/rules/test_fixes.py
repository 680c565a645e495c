"""Each folder of `fixtures/fixes` holds a file before and after `gpulint fix`."""

import json
import sys

import pytest

from tests.cli.harness import Project
from tests.rules.cases import FIXTURES

PAIRS = sorted((FIXTURES / "fixes").glob("*/*/"))
TRAPS = [pair.name for pair in PAIRS if pair.parent.name == "anchors"]
WHOLLY_FIXED = [trap for trap in TRAPS if b"cuda" not in (FIXTURES / "fixes/anchors" / trap / "after.py").read_bytes()]


@pytest.mark.parametrize("pair", PAIRS, ids=lambda pair: pair.name)
def test_the_fix_gives_the_recorded_file(pair, project):
    before, after = ((pair / name).read_text(encoding="utf-8") for name in ("before.py", "after.py"))
    project.write({"main.py": before})
    if pair.name.startswith("unsafe"):
        project.run("fix")
        assert project.read("main.py") == before
    for _ in range(2):
        project.run("fix", *(["--unsafe-fixes"] if pair.name.startswith("unsafe") else []))
        assert project.read("main.py") == after


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Every anchor trap, run before and after its fix in one process with two logical GPUs."""
    folder = tmp_path_factory.mktemp("runs")
    command = [sys.executable, str(FIXTURES / "fixes" / "run_anchors.py"), str(folder / "runs.json")]
    done = Project(folder).spawn(sys.executable, "-m", "gpulint", "verify", "--", *command)
    assert (folder / "runs.json").exists(), done.out + done.err
    return json.loads((folder / "runs.json").read_text())


@pytest.mark.parametrize("trap", TRAPS)
def test_values_dtypes_and_checkpoint_keys_are_kept(trap, runs):
    assert runs[trap]["before"]["outputs"]
    assert runs[trap]["after"] == runs[trap]["before"]


@pytest.mark.parametrize("trap", WHOLLY_FIXED)
def test_a_whole_fix_runs_on_another_gpu(trap, runs):
    outputs = runs[trap]["after on the second GPU"]["outputs"]
    assert outputs[0][1] == "cuda:1"
