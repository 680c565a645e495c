"""Each program of `fixtures/beliefs` says in comments what the analysis must believe.

`# believes:` is about the whole expression on its line, and `# reached by:` about the ranks that run the line.
`# believes: no wrapper` leaves the kind open.
"""

import re

import pytest

from gpulint.engine import Options, Workspace
from gpulint.report.beliefs import summary_of
from tests.rules.cases import FIXTURES, copy_case

BELIEFS = FIXTURES / "beliefs"


def claims(topic):
    for case in sorted(BELIEFS.iterdir()):
        for file in sorted(case.rglob("*.py")) if case.is_dir() else [case]:
            name = file.relative_to(case if case.is_dir() else BELIEFS)
            for number, line in enumerate(file.read_text(encoding="utf-8").splitlines(), 1):
                if match := re.fullmatch(rf"\s*(.*?)  # {topic}: (.*)", line):
                    place = f"{file.relative_to(BELIEFS).as_posix()}:{number}"
                    yield pytest.param(case, name, number, *match.groups(), id=place)


def beliefs_at(case, name, line, folder):
    return Workspace().inspect(str(copy_case(case, folder) / name), None, line, Options(cache=False)).beliefs


@pytest.mark.parametrize(("case", "name", "line", "code", "expected"), list(claims("believes")))
def test_a_value_is_what_the_comment_says(case, name, line, code, expected, tmp_path):
    values = beliefs_at(case, name, line, tmp_path).values
    whole = [each for each in values if each.span.end - each.span.start == len(code)]
    if expected == "no wrapper":
        assert {each.wrapper for each in whole} == {None}
    else:
        assert set(map(summary_of, whole)) == {expected}


@pytest.mark.parametrize(("case", "name", "line", "code", "expected"), list(claims("reached by")))
def test_a_line_is_reached_by_the_ranks_that_the_comment_names(case, name, line, code, expected, tmp_path):
    arrivals = beliefs_at(case, name, line, tmp_path).arrivals
    assert {f"{each.ranks} ({each.certainty.name.lower()})" for each in arrivals} == {expected}


def test_no_claim_is_misspelt():
    comments = [
        each for file in BELIEFS.rglob("*.py") for each in re.findall(r"\S +#", file.read_text(encoding="utf-8"))
    ]
    assert len(comments) == len([*claims("believes"), *claims("reached by")]) > 0
