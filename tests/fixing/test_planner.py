"""The fix loop, under made-up rules that do what no real rule should."""

import re

from gpulint.diagnostics import Safety, Severity
from gpulint.findings import Finding, LocatedEdit, LocatedFix, Location
from gpulint.fixing import Planner
from gpulint.linting import Report
from gpulint.source.document import Document

PATH = "/project/a.py"


def located(text, start, end):
    def position(offset):
        return text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset)

    return Location(PATH, None, *position(start), *position(end))


class RewritingLinter:
    """Each rule is a code, a pattern and its replacement, and perhaps a line to add at the top."""

    def __init__(self, source, *rules):
        self.source = source.encode("latin-1")
        self.rules = rules
        self.checks = 0

    def check(self, paths, overlay):
        self.checks += 1
        report = Report()
        report.files = [PATH]
        report.documents[PATH] = document = Document(PATH, overlay.get(PATH, self.source))
        text = document.data.decode("latin-1")
        for code, pattern, replacement, *top in self.rules:
            for match in re.finditer(pattern, text):
                at = located(text, *match.span())
                edits = [LocatedEdit(located(text, 0, 0), line) for line in top if line not in text]
                fix = LocatedFix(Safety.SAFE, "", (*edits, LocatedEdit(at, match.expand(replacement))))
                report.findings.append(Finding(code, Severity.ERROR, at, "", "", fix=fix))
        return report


def planned(linter, accept=lambda origin: True):
    plan = Planner(linter, [PATH]).plan(accept)
    return plan, plan.overlay.get(PATH, linter.source).decode("latin-1")


def text_at(source, at):
    assert at.line == at.end_line
    return source.split("\n")[at.line - 1][at.column - 1 : at.end_column - 1]


NESTED = "pass\ny = outer(inner(1)) + inner(2)\n"
OUTER = ("OUT", r"outer\((\w+\(1\))\)", r"o(\1)", "import o\n")
INNER = ("IN", r"inner\((\d)\)", r"innermost(\1)")


def test_an_overlapping_fix_waits_for_the_next_round():
    linter = RewritingLinter(NESTED, OUTER, INNER)
    plan, fixed = planned(linter)
    assert fixed == "import o\npass\ny = o(innermost(1)) + innermost(2)\n"
    assert (linter.checks, plan.remaining.findings, plan.problems) == (3, [], [])


def test_each_fix_is_placed_in_the_original_and_in_the_result():
    plan, fixed = planned(RewritingLinter(NESTED, OUTER, INNER))
    assert [(text_at(NESTED, fix.origin.location), text_at(fixed, fix.result)) for fix in plan.fixes] == [
        ("outer(inner(1))", "o(innermost(1))"),
        ("inner(2)", "innermost(2)"),
        ("inner(1)", "innermost(1)"),
    ]


def test_a_fix_of_a_later_round_can_be_picked_or_left_out():
    linter = RewritingLinter(NESTED, OUTER, INNER)
    last = planned(linter)[0].fixes[-1].origin
    assert planned(linter, lambda origin: origin == last)[1] == "pass\ny = outer(innermost(1)) + inner(2)\n"
    assert planned(linter, lambda origin: origin != last)[1] == "import o\npass\ny = o(inner(1)) + innermost(2)\n"


def test_an_edit_that_fixes_share_is_made_once_and_delays_neither():
    linter = RewritingLinter("pass\nold(1)\nold(2)\n", ("A", "old", "new", "import new\n"))
    assert planned(linter)[1] == "import new\npass\nnew(1)\nnew(2)\n"
    assert linter.checks == 2


def test_different_insertions_at_one_place_are_made_in_turn():
    linter = RewritingLinter("pass\nx(1)\ny(2)\n", ("A", r"x\(", "a(", "import a\n"), ("B", r"y\(", "b(", "import b\n"))
    assert planned(linter)[1] == "import b\nimport a\npass\na(1)\nb(2)\n"


def test_a_fix_that_breaks_the_syntax_is_left_out_and_the_others_are_made():
    plan, fixed = planned(RewritingLinter("bad(1)\nold(2)\n", ("A", "bad", "(("), ("B", "old", "new")))
    assert fixed == "bad(1)\nnew(2)\n"
    [problem] = plan.problems
    assert re.search(r"a.py:1:1: the fix for A is left out: \S*a.py would no longer parse$", problem)


def test_a_fix_that_the_encoding_cannot_hold_is_left_out():
    plan, _ = planned(RewritingLinter("# coding: latin-1\nold(2)\n", ("A", "old", "新")))
    assert plan.changes == []
    assert "cannot hold" in plan.problems[0]


def test_fixes_that_never_settle_leave_the_file_alone():
    for rules in ([("A", "yin", "yang"), ("B", "yang", "yin")], [("A", "yin", "yin_")]):
        plan, _ = planned(RewritingLinter("yin(1)\n", *rules))
        assert plan.changes == []
        assert "never settle" in plan.problems[0]
        assert [finding.code for finding in plan.remaining.findings] == ["A"]


def test_a_fix_that_adds_findings_is_left_out_even_where_the_total_falls():
    rules = ("A", "old", "new"), ("B", "bad", "worse or worse"), ("C", "worse", "worse_")
    plan, fixed = planned(RewritingLinter("old\nold\nbad\nold\n", *rules))
    assert (fixed, plan.problems) == ("new\nnew\nbad\nnew\n", [])
    [warning] = plan.warnings
    assert warning.endswith("a.py:3:1: the fix for B is left out: it would raise the number of findings (C)")


def test_a_cycle_costs_no_other_fix_and_a_second_run_changes_nothing():
    rules = ("A", "yin", "yang"), ("B", "yang", "yin"), ("C", "old", "new")
    fixed = planned(RewritingLinter("yin\nold\n", *rules))[1]
    assert fixed == "yin\nnew\n"
    assert planned(RewritingLinter(fixed, *rules))[0].changes == []
