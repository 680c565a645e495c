"""Gives each fix a verdict, by comparing runs that have it with runs that lack it."""

import math
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, NamedTuple, Protocol, TypeVar

from gpulint.verify.events import Fingerprint, Site
from gpulint.verify.results import Check, Result

Fix = TypeVar("Fix", bound=Hashable)
Judgement = Literal["proven", "harmless", "not-exercised", "rejected"]

_TOLERANCE = 1e-4


class Verdict(NamedTuple):
    judgement: Judgement
    reason: str


@dataclass
class Trial(Generic[Fix]):
    result: Result
    lines: dict[Fix, set[Site]]
    """Where the code of each fix that was made stood in this run."""

    def exercised(self, fix: Fix) -> bool:
        return bool(self.lines.get(fix, set()) & self.result.lines)


class Runner(Protocol[Fix]):
    def __call__(self, fixes: frozenset[Fix], *, lenient: bool = False, again: bool = False) -> Trial[Fix]:
        """Runs with these fixes made. Equal calls give the same trial, unless `again` is set."""


class Jury(Generic[Fix]):
    def __init__(self, fixes: Sequence[Fix], run: Runner[Fix], may_change_values: Callable[[Fix], bool]) -> None:
        """`may_change_values` tells the fixes whose very purpose changes what is computed."""
        self._fixes, self._run, self._may_change_values = list(fixes), run, may_change_values
        self._rejected: dict[Fix, Verdict] = {}

    @property
    def kept(self) -> frozenset[Fix]:
        return frozenset(self._fixes).difference(self._rejected)

    def judge(self) -> dict[Fix, Verdict]:
        """A rejection changes what the other fixes run with, so their trials start over."""
        while True:
            rejections = len(self._rejected)
            self._reject_what_breaks()
            verdicts = self._judge_kept() if len(self._rejected) == rejections else {}
            if len(self._rejected) == rejections:
                return verdicts | self._rejected

    def _in_order(self, fixes: Iterable[Fix]) -> list[Fix]:
        return sorted(fixes, key=self._fixes.index)

    def _reject(self, fix: Fix, reason: str) -> None:
        self._rejected[fix] = Verdict("rejected", reason)

    def _reject_what_breaks(self) -> None:
        kept, after = self._in_order(self.kept), self._run(self.kept)
        if not kept:
            return
        for check in self._run(frozenset()).result.checks:
            if _is_worse(after.result, check):
                self._reject_first_to_break(check, kept)
                return
        for check in after.result.checks:
            for fix in kept:
                if after.lines.get(fix, set()) & _blamed_lines(check) and not self._stops_anyway(check):
                    self._reject(fix, f"{check.name} {_account(after.result, check.name)}")
                    return

    def _reject_first_to_break(self, before: Check, fixes: list[Fix]) -> None:
        def result_up_to(index: int) -> Result:
            return self._run(frozenset(fixes[: index + 1])).result

        index = bisect_left(range(len(fixes) - 1), True, key=lambda index: _is_worse(result_up_to(index), before))
        self._reject(fixes[index], _regression(result_up_to(index), before))

    def _stops_anyway(self, check: Check) -> bool:
        """Whether the original, helped past its device errors, runs into the same obstacle."""
        if check.status != "not-run":
            return False
        original = _by_name(self._run(frozenset(), lenient=True).result).get(check.name)
        return original is not None and original.reason == check.reason

    def _judge_kept(self) -> dict[Fix, Verdict]:
        after = self._run(self.kept)
        exercised = [fix for fix in self._in_order(self.kept) if after.exercised(fix)]
        verdicts = dict.fromkeys(self.kept, Verdict("not-exercised", "its line did not run"))
        verdicts |= self._judge_group(exercised, after)
        proven = [fix for fix in exercised if verdicts[fix].judgement == "proven" and not self._may_change_values(fix)]
        if not self._rejected.keys() & set(exercised):
            self._reject_changed_values(proven, after)
        return verdicts

    def _judge_group(self, group: list[Fix], after: Trial[Fix]) -> dict[Fix, Verdict]:
        """Takes out many fixes at once, and splits the group only if that makes a difference."""
        if not group:
            return {}
        without = self._run(frozenset(after.lines.keys() - set(group))).result
        if len(group) == 1:
            return {group[0]: self._judge_one(group[0], without, after)}
        if _statuses(without) == _statuses(after.result) and not changed_values(without, after.result):
            return {fix: _judge_indifferent(fix, after) for fix in group}
        half = len(group) // 2
        return self._judge_group(group[:half], after) | self._judge_group(group[half:], after)

    def _judge_one(self, fix: Fix, without: Result, after: Trial[Fix]) -> Verdict:
        for check in without.checks:
            if _is_worse(after.result, check):
                self._reject(fix, _regression(after.result, check))
                return self._rejected[fix]
        changed = changed_values(without, after.result, finished_only=True)
        if changed and not self._may_change_values(fix):
            if self._is_repeatable(after):
                self._reject(fix, f"it changes {changed}")
                return self._rejected[fix]
            return Verdict("not-exercised", "its line ran, but the values differ from run to run even with one seed")
        remark = f". It changes {changed}, which this kind of fix may: check that you expect that" if changed else ""
        for check in without.checks:
            if check.status == "failed" and _passes(after.result, check.name):
                return Verdict("proven", f"without it, {check.name} {_account(without, check.name)}{remark}")
        judgement, reason = _judge_indifferent(fix, after)
        return Verdict(judgement, reason + remark)

    def _reject_changed_values(self, group: list[Fix], after: Trial[Fix]) -> None:
        """Where the original crashed on two devices, it still tells what it computes when all devices are one."""
        if not group:
            return
        original = self._run(frozenset(after.lines.keys() - set(group)), lenient=True).result
        if not (changed := changed_values(original, after.result)) or not self._is_repeatable(after):
            return
        if len(group) == 1:
            self._reject(group[0], f"it changes {changed}")
        else:
            self._reject_changed_values(group[: len(group) // 2], after)
            self._reject_changed_values(group[len(group) // 2 :], after)

    def _is_repeatable(self, trial: Trial[Fix]) -> bool:
        return not changed_values(trial.result, self._run(frozenset(trial.lines), again=True).result)


def _judge_indifferent(fix: Fix, after: Trial[Fix]) -> Verdict:
    if any(check.status == "passed" and after.lines[fix] & check.lines for check in after.result.checks):
        return Verdict("harmless", "its line ran, and the run passes with and without it")
    return Verdict("not-exercised", "its line ran only in a run that does not pass, with or without it")


def _blamed_lines(check: Check) -> set[Site | None]:
    """Where a check stopped and, for a device mismatch, where its tensors were placed."""
    mismatches = [failure for failure in check.failures if (failure.code or "").startswith("GPU1")]
    origins = [site for failure in mismatches for site, _ in failure.related]
    return {check.site, *(failure.site for failure in check.failures), *origins}


def _by_name(result: Result) -> dict[str, Check]:
    return {check.name: check for check in result.checks}


def _statuses(result: Result) -> dict[str, str]:
    return {check.name: check.status for check in result.checks}


def _passes(result: Result, name: str) -> bool:
    return _statuses(result).get(name) == "passed"


def _is_worse(result: Result, before: Check) -> bool:
    """A crash is worse than a silent failure: with an idle GPU, the program did at least work."""
    if before.status == "passed":
        return not _passes(result, before.name)
    return before.finished and not any(check.name == before.name and check.finished for check in result.checks)


def _regression(result: Result, before: Check) -> str:
    did = "passes" if before.status == "passed" else "runs to its end"
    return f"{before.name} {did} without it, and with it {_account(result, before.name)}"


def _account(result: Result, name: str) -> str:
    check = _by_name(result).get(name) or next((check for check in result.checks if check.status != "passed"), None)
    if check is None:
        return "no longer runs"
    return f"fails: {check.failures[0].message}" if check.failures else f"stops: {check.reason}"


def changed_values(before: Result, after: Result, *, finished_only: bool = False) -> str | None:
    """Compares as far as both runs got."""
    afters = _by_name(after)
    for check in before.checks:
        if check.name not in afters or (finished_only and not check.finished):
            continue
        for series, old in check.values.items():
            for one, other in zip(old, afters[check.name].values.get(series, []), strict=False):
                if len(one) != len(other) or not all(map(_is_same, one, other)):
                    return f"the {series} of {check.name}"
    return None


def _is_same(one: Fingerprint, other: Fingerprint) -> bool:
    if one == other or one[0] != other[0] or len(one[1]) != len(other[1]):
        return one == other
    margin = _TOLERANCE * float(one[1][0])
    pairs = zip(map(float, one[1]), map(float, other[1]), strict=True)
    return math.isfinite(margin) and all(abs(old - new) <= margin for old, new in pairs)
