"""Comments, docstrings, import aliases and a `try` that cannot catch the failure change no finding."""

import ast
from pathlib import Path

import pytest

from tests.rules import disguises
from tests.rules.cases import CASES, PROGRAMS, case_id, copy_case, expected_in, findings_in, places_of, plain_findings


def verdicts(findings):
    """Lines move, so only their order counts."""
    found = sorted((each.location.path, each.location.line, each.code, each.severity.value) for each in findings)
    return [(Path(path).name, code, severity) for path, _, code, severity in found]


@pytest.mark.parametrize("case", [each for each in CASES + PROGRAMS if each.parent.name != "GPU001"], ids=case_id)
def test_findings_and_severities_are_kept(case, tmp_path):
    folder = copy_case(case, tmp_path)
    for file in folder.rglob("*.py"):
        source = disguises.applied(file.read_text(encoding="utf-8"), *disguises.ALL)
        ast.parse(source)
        file.write_text(source, encoding="utf-8")
    findings = findings_in(folder)
    assert verdicts(findings) == verdicts(plain_findings(case))
    if case in CASES:
        assert places_of(findings, case) == expected_in(folder)


SOURCE = "import torch\nfrom lib import g\ndef f(x):\n    return g(torch.cuda.current_device())  # kept\n"
HANDLERS = "except torch.cuda.OutOfMemoryError:\n    print('full')\nexcept KeyboardInterrupt:\n    pass\n"


@pytest.mark.parametrize(
    ("disguise", "parts"),
    [
        (disguises.comments, ["import torch  # pip freeze", "\n    # pip freeze"]),
        (disguises.docstrings, ["'''\nimport torch", "def f(x):\n    '''pip freeze"]),
        (disguises.aliases, ["from lib import g as i0_\n", "return i0_("]),
        (disguises.aliases, ["from torch.cuda import current_device as t0_\n", "i0_(t0_())"]),
        (disguises.module_in_try, ["import g\ntry:\n    def f(x):\n", HANDLERS]),
        (disguises.functions_in_try, ["def f(x):\n    try:\n        return", "    except KeyboardInterrupt:"]),
    ],
)
def test_a_disguise_changes_what_it_should(disguise, parts):
    assert [part for part in [*parts, "))  # kept\n"] if part not in disguises.applied(SOURCE, disguise)] == []
