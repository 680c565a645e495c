"""Relates two versions of a text, line by line."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

from lsprotocol import types

from gpulint.server.texts import Text, lines_with_ends
from gpulint.source.positions import shared_ends


def _changes(old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[range, range]]:
    """The lines of each that differ, from 0. Typing changes one place, so the matcher gets only that."""
    head, tail = shared_ends(old, new)
    matcher = SequenceMatcher(None, old[head : len(old) - tail], new[head : len(new) - tail])
    for kind, start, end, new_start, new_end in matcher.get_opcodes():
        if kind != "equal":
            yield range(head + start, head + end), range(head + new_start, head + new_end)


class LineMoves:
    def __init__(self, old: Text, new: Text) -> None:
        self._changes = list(_changes(old.lines, new.lines))

    def follow(self, line: int) -> int | None:
        """Where a line is now, counting from 1. None if it was deleted."""
        shift = 0
        for old, new in self._changes:
            if line - 1 in old:
                return new[min(line - 1 - old.start, len(new) - 1)] + 1 if new else None
            if line - 1 >= old.stop:
                shift = new.stop - old.stop
        return line + shift


def edits_between(text: Text, code: str) -> list[types.TextEdit]:
    """Only the lines that differ are replaced, so that the editor keeps its cursor and folds."""
    after = lines_with_ends(code)
    return [
        types.TextEdit(text.range(old.start + 1, 1, old.stop + 1, 1), "".join(after[new.start : new.stop]))
        for old, new in _changes(lines_with_ends(text.code), after)
    ]
