"""The jury, on imaginary programs. A fix is a letter, and a program maps the fixes made to how it ends."""

import itertools

import pytest

from gpulint.verify.events import Failure
from gpulint.verify.results import Check, Result
from gpulint.verify.verdicts import Jury, Trial


def computing(value):
    return {"outputs": [[("[1] torch.float32", [repr(float(value))] * 3)]]}


def passes(value=1):
    return Check("run", "passed", values=computing(value), finished=True)


def crashes(at="elsewhere"):
    return Check("run", "failed", [Failure("GPU101", "mismatch", "", (at, 1))])


def idles(value=1):
    failure = Failure("GPU201", "idle", "", ("elsewhere", 1))
    return Check("run", "failed", [failure], values=computing(value), finished=True)


def stops(at="elsewhere", reason="no data"):
    return Check("run", "not-run", reason=reason, site=(at, 1))


def judge(fixes, program, *, on_one_device=None, unreached="", may_change_values=""):
    trials = {}

    def run(made, *, lenient=False, again=False):
        if again or (made, lenient) not in trials:
            check = (on_one_device or program if lenient else program)(made)
            check.lines = {(fix, 1) for fix in made if fix not in unreached}
            trials[made, lenient] = Trial(Result([check]), {fix: {(fix, 1)} for fix in made})
        return trials[made, lenient]

    return Jury(fixes, run, may_change_values.__contains__).judge(), len(trials)


def judgements(fixes, program, **options):
    verdicts, _ = judge(fixes, program, **options)
    return [verdicts[fix].judgement for fix in fixes]


def test_each_needed_fix_is_proven_and_no_other():
    def program(made):
        return passes() if {"a", "c"} <= made else crashes()

    assert judgements("abcd", program, unreached="d") == ["proven", "harmless", "proven", "not-exercised"]


def test_many_harmless_fixes_take_two_runs():
    verdicts, runs = judge("abcdefgh", lambda made: passes())
    assert ({verdict.judgement for verdict in verdicts.values()}, runs) == ({"harmless"}, 2)


@pytest.mark.parametrize("broken", [crashes, stops, idles, lambda: passes(2)])
def test_the_one_fix_that_spoils_a_passing_run_is_rejected(broken):
    assert judgements("abc", lambda made: broken() if "b" in made else passes()) == ["harmless", "rejected", "harmless"]


@pytest.mark.parametrize("broken", [crashes, stops, lambda: idles(2)])
def test_a_fix_may_not_spoil_a_run_that_only_wasted_a_gpu(broken):
    assert judgements("a", lambda made: broken() if made else idles()) == ["rejected"]


def test_a_fix_that_fails_on_its_own_line_is_rejected():
    assert judgements("a", lambda made: crashes("a")) == ["rejected"]


def test_nothing_is_verified_by_a_run_that_still_fails():
    assert judgements("ab", lambda made: crashes()) == ["not-exercised"] * 2


def test_an_obstacle_that_the_original_meets_too_is_not_the_fixes_fault():
    def program(made):
        return stops("a") if made else crashes()

    assert judgements("a", program, on_one_device=lambda made: stops()) == ["not-exercised"]
    assert judgements("a", program, on_one_device=lambda made: passes()) == ["rejected"]


@pytest.mark.parametrize(("value", "judgement"), [(1, "proven"), (1.00001, "proven"), (1.01, "rejected")])
def test_values_are_compared_with_the_original_on_one_device(value, judgement):
    def program(made):
        return passes(value) if made else crashes()

    assert judgements("a", program, on_one_device=lambda made: passes()) == [judgement]


def test_a_fix_that_moves_the_batch_may_change_values_and_says_so():
    verdicts, _ = judge("a", lambda made: passes(2) if made else idles(), may_change_values="a")
    assert verdicts["a"].judgement == "proven"
    assert "It changes the outputs" in verdicts["a"].reason


def test_values_that_never_repeat_neither_verify_nor_reject():
    values = itertools.count(1)
    assert judgements("a", lambda made: passes(next(values))) == ["not-exercised"]
