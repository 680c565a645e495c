"""Follows a place in a file through one round of edits, forwards or backwards."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

from gpulint.edits.batch import Position, end_of, start_of
from gpulint.findings import LocatedEdit, Location
from gpulint.source.document import Document
from gpulint.source.positions import shared_ends

Extent = tuple[Position, Position]


class Shifts:
    def __init__(self, document: Document, edits: Sequence[LocatedEdit]) -> None:
        """`edits` are in the order of the text and do not overlap."""
        self._old: list[Extent] = []
        self._new: list[Extent] = []
        lines = {cell: document.lines(cell) for cell in {edit.location.cell for edit in edits}}
        for edit in edits:
            (start, end), text = _changed_part(edit, lines[edit.location.cell])
            new_start = _carried(start, self._old[-1][1], self._new[-1][1]) if self._old else start
            self._old.append((start, end))
            self._new.append((new_start, _after(new_start, text)))

    def forwards(self, at: Location) -> Location:
        return _moved(at, self._old, self._new)

    def backwards(self, at: Location) -> Location:
        return _moved(at, self._new, self._old)


def _moved(at: Location, here: list[Extent], there: list[Extent]) -> Location:
    """A span that starts or ends inside an edit grows to hold all of it."""
    start, end = start_of(at), end_of(at)
    index = bisect_right(here, start, key=lambda extent: extent[0]) - 1
    if index >= 0:
        start = there[index][0] if start < here[index][1] else _carried(start, here[index][1], there[index][1])
    index = bisect_left(here, end, key=lambda extent: extent[0]) - 1
    if index >= 0:
        end = there[index][1] if end <= here[index][1] else _carried(end, here[index][1], there[index][1])
    return Location(at.path, at.cell, *start[1:], *max(start, end)[1:])


def _carried(position: Position, old_end: Position, new_end: Position) -> Position:
    """Where a position goes when the last edit before it comes to end at `new_end`."""
    cell, line, column = position
    if cell != old_end[0]:
        return position
    return cell, line + new_end[1] - old_end[1], column + (new_end[2] - old_end[2] if line == old_end[1] else 0)


def _changed_part(edit: LocatedEdit, lines: Sequence[str]) -> tuple[Extent, str]:
    """The edit without the text that it merely repeats, so that places in that text can still be followed."""
    at = edit.location
    touched = [*lines[at.line - 1 : at.end_line], ""][: at.end_line - at.line + 1]
    touched[-1] = touched[-1][: at.end_column - 1]
    old, new = "\n".join(touched)[at.column - 1 :], edit.text
    head, tail = shared_ends(old, new)
    start = start_of(at)
    return (_after(start, old[:head]), _after(start, old[: len(old) - tail])), new[head : len(new) - tail]


def _after(start: Position, text: str) -> Position:
    cell, line, column = start
    if "\n" not in text:
        return cell, line, column + len(text)
    return cell, line + text.count("\n"), len(text) - text.rindex("\n")
