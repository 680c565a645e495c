"""The fixes that one round makes to one file."""

from bisect import bisect_left
from collections.abc import Iterable

from gpulint.findings import Finding, LocatedEdit, Location

Position = tuple[int, int, int]
"""Cell (0 outside notebooks), line and column."""


def start_of(at: Location) -> Position:
    return at.cell or 0, at.line, at.column


def end_of(at: Location) -> Position:
    return at.cell or 0, at.end_line, at.end_column


def edits_of(finding: Finding) -> tuple[LocatedEdit, ...]:
    return finding.fix.edits if finding.fix else ()


class Batch:
    """Takes fixes in turn, each whole or not at all. One that touches an earlier fix waits for the next round."""

    def __init__(self, findings: Iterable[Finding] = ()) -> None:
        self.findings: list[Finding] = []
        self.edits: list[LocatedEdit] = []
        """In the order of the text. An edit that several fixes share stands once."""
        for finding in findings:
            fresh = [edit for edit in dict.fromkeys(edits_of(finding)) if edit not in self._neighbours(edit)]
            if not any(_touch(edit.location, other.location) for edit in fresh for other in self._neighbours(edit)):
                self.findings.append(finding)
                for edit in fresh:
                    self.edits.insert(self._index(edit), edit)

    def _index(self, edit: LocatedEdit) -> int:
        return bisect_left(self.edits, _extent(edit), key=_extent)

    def _neighbours(self, edit: LocatedEdit) -> list[LocatedEdit]:
        index = self._index(edit)
        return self.edits[max(0, index - 1) : index + 1]


def _extent(edit: LocatedEdit) -> tuple[Position, Position]:
    return start_of(edit.location), end_of(edit.location)


def _touch(one: Location, other: Location) -> bool:
    return start_of(one) <= end_of(other) and start_of(other) <= end_of(one)
