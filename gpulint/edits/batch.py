"""The fixes that one round makes."""

from bisect import bisect_right, insort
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


def files_of(finding: Finding) -> list[str]:
    """Those that its fix edits. Its own comes first, if it is among them."""
    paths = {edit.location.path for edit in edits_of(finding)}
    return sorted(paths, key=lambda path: (path != finding.location.path, path))


class Batch:
    """Takes fixes in turn, each whole or not at all. One that touches an earlier fix waits for the next round."""

    def __init__(self, findings: Iterable[Finding]) -> None:
        self.findings: list[Finding] = []
        self.edits: dict[str, list[LocatedEdit]] = {}
        """By file, in the order of the text. An edit that several fixes share stands once."""
        taken: set[LocatedEdit] = set()
        for finding in findings:
            fresh = [edit for edit in dict.fromkeys(edits_of(finding)) if edit not in taken]
            if not any(_touch(edit.location, other.location) for edit in fresh for other in self._neighbours(edit)):
                self.findings.append(finding)
                taken.update(fresh)
                for edit in fresh:
                    insort(self.edits.setdefault(edit.location.path, []), edit, key=_extent)

    def _neighbours(self, edit: LocatedEdit) -> list[LocatedEdit]:
        edits = self.edits.get(edit.location.path, [])
        index = bisect_right(edits, _extent(edit), key=_extent)
        return edits[max(0, index - 1) : index + 1]


def _extent(edit: LocatedEdit) -> tuple[Position, Position]:
    return start_of(edit.location), end_of(edit.location)


def _touch(one: Location, other: Location) -> bool:
    return start_of(one) <= end_of(other) and start_of(other) <= end_of(one)
