"""Follows a place in a file through one round of edits, forwards or backwards."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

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
        for (start, end), text in (part for edit in edits for part in _changed_parts(edit, lines[edit.location.cell])):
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


def _changed_parts(edit: LocatedEdit, lines: Sequence[str]) -> Iterator[tuple[Extent, str]]:
    """The edit without the text that it merely repeats, so that places in that text can still be followed."""
    at = edit.location
    touched = [*lines[at.line - 1 : at.end_line], ""][: at.end_line - at.line + 1]
    touched[-1] = touched[-1][: at.end_column - 1]
    start = start_of(at)
    for old, new in _aligned("\n".join(touched)[at.column - 1 :], edit.text):
        if old != new:
            head, tail = shared_ends(old, new)
            yield (_after(start, old[:head]), _after(start, old[: len(old) - tail])), new[head : len(new) - tail]
        start = _after(start, old)


def _aligned(old: str, new: str) -> Iterator[tuple[str, str]]:
    """Cuts both texts into matching pieces. A line that is only indented anew is a piece of its own."""
    before, after = old.splitlines(keepends=True), new.splitlines(keepends=True)
    matcher = SequenceMatcher(None, [line.strip() for line in before], [line.strip() for line in after])
    for kind, start, end, new_start, new_end in matcher.get_opcodes():
        if kind == "equal":
            yield from zip(before[start:end], after[new_start:new_end], strict=True)
        else:
            yield "".join(before[start:end]), "".join(after[new_start:new_end])


def _after(start: Position, text: str) -> Position:
    cell, line, column = start
    if "\n" not in text:
        return cell, line, column + len(text)
    return cell, line + text.count("\n"), len(text) - text.rindex("\n")
