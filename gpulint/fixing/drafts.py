"""The project after some rounds of fixes, with the way back to where each finding first stood."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from gpulint.edits.batch import files_of
from gpulint.edits.shifts import Shifts
from gpulint.findings import Finding, Location
from gpulint.fixing.plans import AppliedFix, FileChange, Origin
from gpulint.linting import Report

Spot = tuple[str, str, int | None, int]
"""A rule, and the file, cell and line before any fix. Unlike an origin, it outlasts edits within the line."""


class Step(NamedTuple):
    """What one round does to one file."""

    before: bytes
    after: bytes
    shifts: Shifts


class Round(NamedTuple):
    fixed: Mapping[Finding, Origin]
    steps: Mapping[str, Step]


def spot_of(origin: Origin) -> Spot:
    return origin.code, origin.location.path, origin.location.cell, origin.location.line


def contents_after(rounds: Iterable[Round]) -> dict[str, bytes]:
    return {path: step.after for each in rounds for path, step in each.steps.items()}


class Draft:
    """Never changes, so a round can be tried and dropped."""

    def __init__(self, report: Report, rounds: Sequence[Round] = ()) -> None:
        self.report = report
        """Of a check after the rounds."""
        self.rounds = rounds

    def origin(self, finding: Finding) -> Origin:
        at = finding.location
        for step in reversed(_steps(self.rounds, at.path)):
            at = step.shifts.backwards(at)
        return Origin(finding.code, at)

    @cached_property
    def spots(self) -> Counter[Spot]:
        """Of its findings."""
        return Counter(spot_of(self.origin(finding)) for finding in self.report.findings)

    @cached_property
    def fixes(self) -> list[AppliedFix]:
        """By file, and within one in the order made."""
        fixes = [
            AppliedFix(finding, origin, _carried(finding.location, self.rounds[number:]), files_of(finding))
            for number, each in enumerate(self.rounds)
            for finding, origin in each.fixed.items()
        ]
        return sorted(fixes, key=lambda fix: fix.origin.location.path)

    def changes(self) -> list[FileChange]:
        counted: dict[str, list[AppliedFix]] = {}
        for fix in self.fixes:
            counted.setdefault(fix.files[0], []).append(fix)
        changes = (
            FileChange(path, _steps(self.rounds, path)[0].before, after, counted.get(path, []))
            for path, after in sorted(contents_after(self.rounds).items())
        )
        return [change for change in changes if change.before != change.after]


def _steps(rounds: Sequence[Round], path: str) -> list[Step]:
    return [each.steps[path] for each in rounds if path in each.steps]


def _carried(at: Location, rounds: Sequence[Round]) -> Location:
    for step in _steps(rounds, at.path):
        at = step.shifts.forwards(at)
    return at
