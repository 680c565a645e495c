import re

import pytest

from gpulint.rules.running import discover
from tests.rules import mutations
from tests.rules.cases import CASES, case_id, copy_case, expected_in, found_in, places_of, plain_findings

each_case = pytest.mark.parametrize("case", CASES, ids=case_id)


@each_case
def test_findings_are_those_expected(case, tmp_path):
    folder = copy_case(case, tmp_path)
    assert places_of(plain_findings(case), case) == expected_in(folder)


@each_case
def test_findings_survive_mutations(case, tmp_path):
    folder = copy_case(case, tmp_path)
    expected = expected_in(folder)
    for file in folder.rglob("*.py"):
        if not any(name == file.name and code == "GPU001" for name, _, code in expected):
            renamed = mutations.renamed(file.read_text(encoding="utf-8"))
            file.write_bytes(mutations.crlf(renamed).encode())
    assert found_in(folder, case) == expected


@each_case
def test_findings_survive_in_a_notebook(case, tmp_path):
    folder = copy_case(case, tmp_path)
    expected = expected_in(folder)
    texts = "".join(file.read_text(encoding="utf-8") for file in folder.rglob("*") if file.is_file())
    for file in list(folder.glob("*.py")):
        if not re.search(rf"(import|from) \.?{file.stem}\b|{file.name}", texts):
            file.with_suffix(".ipynb").write_text(mutations.as_notebook(file.read_text(encoding="utf-8")))
            file.unlink()
    found = {(name.replace(".ipynb", ".py"), line, code) for name, line, code in found_in(folder, case)}
    assert found == expected


def test_the_mutations_change_what_they_should():
    source = "import torch\n\n\ndef f(x):\n    y = torch.ones(1)\n    return x + y\n"
    aliased = source.replace("torch\n", "torch as th\n").replace("torch.", "th.")
    assert mutations.renamed(source) == aliased.replace("y", "v1_")


@pytest.mark.parametrize("code", discover())
def test_every_rule_has_a_faulty_and_a_correct_fixture(code):
    assert {case.name.startswith("ok_") for case in CASES if case.parent.name == code} == {True, False}
