"""Each folder of `fixtures/fixed_programs` is a working program, which runs before and after `gpulint fix`.

In `cleared`, the fix must leave no `.cuda()` in `model.py`. In `traps`, a tempting fix would break the program.
"""

import pytest

from tests.generated import trials
from tests.generated.programs import Program
from tests.rules.cases import FIXTURES

FOLDERS = sorted((FIXTURES / "fixed_programs").glob("*/*/"))


@pytest.fixture(scope="module")
def tried():
    files = ({file.name: file.read_text(encoding="utf-8") for file in folder.glob("*.py")} for folder in FOLDERS)
    fixed = [trials.fix(Program(0, each, [[]], [], [])) for each in files]
    trials.run(fixed)
    return dict(zip(FOLDERS, fixed, strict=True))


def test_every_program_computes_what_it_did(tried):
    failures = {folder.name: each.fault or each.difference for folder, each in tried.items()}
    assert {name: failure for name, failure in failures.items() if failure} == {}


@pytest.mark.parametrize(
    "folder", [each for each in FOLDERS if each.parent.name == "cleared"], ids=lambda each: each.name
)
def test_the_model_no_longer_names_a_gpu(folder):
    before = {file.name: file.read_text(encoding="utf-8") for file in folder.glob("*.py")}
    after = trials.fix(Program(0, before, [[]], [], [])).fixed
    assert ".cuda" in before["model.py"]
    assert ".cuda" not in after["model.py"]
