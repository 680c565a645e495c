"""Relates two versions of a text, line by line."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

from lsprotocol import types

from gpulint.findings import Location
from gpulint.server.texts import Text, lines_with_ends
from gpulint.source.positions import shared_ends


def _changes(old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[range, range]]:
    """The lines of each that differ, from 0. Typing changes one place, so the matcher gets only that."""
    head, tail = shared_ends(old, new)
    matcher = SequenceMatcher(None, old[head : len(old) - tail], new[head : len(new) - tail])
    for kind, start, end, new_start, new_end in matcher.get_opcodes():
        if kind != "equal":
            yield range(head + start, head + end), range(head + new_start, head + new_end)


class Moves:
    def __init__(self, old: Text, new: Text) -> None:
        self._old = old
        self._new = new
        self._changes = list(_changes(old.lines, new.lines))

    def follow(self, at: Location) -> types.Range | None:
        """Where some code is now. None if its first line is no longer there."""
        first = self._old.lines[at.line - 1][: at.end_column - 1 if at.end_line == at.line else None][at.column - 1 :]
        line = self._kept(at.line)
        start = (line, at.column) if line else self._search(first, at)
        if start is None:
            return None
        end_line = self._kept(at.end_line)
        end = (end_line, at.end_column) if end_line else (start[0], start[1] + len(first))
        return self._new.range(*start, *end)

    def _kept(self, line: int) -> int | None:
        """Where a line is now, counting from 1. None if it was changed."""
        shift = 0
        for old, new in self._changes:
            if line - 1 in old:
                return None
            if line - 1 >= old.stop:
                shift = new.stop - old.stop
        return line + shift

    def _search(self, code: str, at: Location) -> tuple[int, int] | None:
        """Among the lines that replaced its own. Look-alikes are taken to keep their order."""
        old, new = next(change for change in self._changes if at.line - 1 in change[0])
        earlier = sum(place < (at.line, at.column) for place in _places(code, self._old, old))
        return next(reversed(list(_places(code, self._new, new))[: earlier + 1]), None)


def _places(code: str, text: Text, lines: range) -> Iterator[tuple[int, int]]:
    for index in lines:
        yield from ((index + 1, match.start() + 1) for match in re.finditer(re.escape(code), text.lines[index]))


def edits_between(text: Text, code: str) -> list[types.TextEdit]:
    """Only the lines that differ are replaced, so that the editor keeps its cursor and folds."""
    after = lines_with_ends(code)
    return [
        types.TextEdit(text.range(old.start + 1, 1, old.stop + 1, 1), "".join(after[new.start : new.stop]))
        for old, new in _changes(lines_with_ends(text.code), after)
    ]
