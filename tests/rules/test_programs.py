"""Small programs with one bug each, and their corrected twins."""

import csv

import pytest

from tests.rules.cases import FIXTURES, copy_case, findings_in

PROGRAMS = FIXTURES / "programs"
LABELS = list(csv.DictReader((PROGRAMS / "labels.tsv").read_text(encoding="utf-8").splitlines(), delimiter="\t"))
PORTABILITY_ADVICE = {"GPU101", "GPU109"}


@pytest.mark.parametrize("label", LABELS, ids=lambda label: label["case"])
def test_the_bug_is_found(label, tmp_path):
    findings = findings_in(copy_case(PROGRAMS / label["case"] / "bad", tmp_path))
    lines = range(int(label["first_line"]) - 1, int(label["last_line"]) + 2)
    assert label["code"] in {
        finding.code
        for finding in findings
        for place in (finding.location, *(each.location for each in finding.related))
        if place.path.endswith(label["path"]) and place.line in lines
    }


@pytest.mark.parametrize("program", sorted(PROGRAMS.glob("*/good")), ids=lambda path: path.parent.name)
def test_a_correct_program_raises_no_alarm(program, tmp_path):
    assert {finding.code for finding in findings_in(copy_case(program, tmp_path))} <= PORTABILITY_ADVICE
