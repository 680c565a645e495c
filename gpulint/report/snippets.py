"""Source lines beside a gutter of line numbers: with a span underlined, or as a fix would change them."""

import unicodedata
from collections.abc import Callable, Iterator, Sequence

from gpulint.findings import LocatedEdit, Location
from gpulint.report.style import Style
from gpulint.report.text import printable
from gpulint.source.positions import shared_ends

_LONGEST_LINE = 200
_LEAD_IN = 40
_MOST_SPAN_LINES = 5
Paint = Callable[[str], str]


class Snippets:
    def __init__(self, style: Style, last_line: int) -> None:
        self._style = style
        self.gutter_width = len(str(last_line))

    def bar(self, number: int | str = "", text: str = "") -> str:
        return f"{self._style.blue(f'{number:>{self.gutter_width}} |')} {text}".rstrip()

    def marked(self, lines: Sequence[str], at: Location, mark: str, paint: Paint, label: str = "") -> Iterator[str]:
        last = min(at.end_line - (at.end_column == 1 and at.end_line > at.line), len(lines))
        numbers = list(range(at.line, last + 1))
        if len(numbers) > _MOST_SPAN_LINES:
            numbers = [*numbers[:3], 0, last]
        for number in numbers:
            if not number:
                yield self.bar("", self._style.dim("..."))
                continue
            line = lines[number - 1]
            start = at.column - 1 if number == at.line else len(line) - len(line.lstrip())
            end = at.end_column - 1 if number == at.end_line else len(line.rstrip())
            before, inside, after = _split(line, start, end)
            yield self.bar(number, before + inside + after)
            if inside or number == at.line:
                underline = mark * max(1, _width(inside)) + (f" {label}" if label and number == last else "")
                yield self.bar("", " " * _width(before) + paint(underline))

    def context(self, lines: Sequence[str], first: int, last: int) -> Iterator[str]:
        numbers = [number for number in range(first, last + 1) if 1 <= number <= len(lines)]
        for number in numbers:
            if lines[number - 1].strip():
                yield self.bar(number, self._style.dim("".join(_split(lines[number - 1], 0, 0))))

    def changed(self, lines: Sequence[str], edits: Sequence[LocatedEdit]) -> Iterator[str]:
        """The lines that the edits of one cell or file remove and add."""
        growth = 0
        for group in _sharing_lines(edits):
            first = group[0].location.line
            old = [*lines[first - 1 : group[-1].location.end_line]] or [""]
            new = _edited(old, first, group)
            while old and new and old[-1] == new[-1]:
                del old[-1], new[-1]
            while old and new and old[0] == new[0]:
                del old[0], new[0]
                first += 1
            start, kept_end = shared_ends(old[0], new[0]) if len(old) == len(new) == 1 else (0, None)
            for sign, paint, block, top in (
                ("-", self._style.red, old, first),
                ("+", self._style.green, new, first + growth),
            ):
                for number, line in enumerate(block, top):
                    before, inside, after = _split(line, start, start if kept_end is None else len(line) - kept_end)
                    text = paint(f"{sign} {before}") + self._style.bold(paint(inside)) + paint(after)
                    yield f"{self._style.blue(f'{number:>{self.gutter_width}}')} {text}".rstrip()
            growth += len(new) - len(old)


def _sharing_lines(edits: Sequence[LocatedEdit]) -> list[list[LocatedEdit]]:
    groups: list[list[LocatedEdit]] = []
    for edit in sorted(edits, key=lambda edit: (edit.location.line, edit.location.column, edit.location.end_column)):
        if not groups or edit.location.line > groups[-1][-1].location.end_line:
            groups.append([])
        groups[-1].append(edit)
    return groups


def _edited(lines: Sequence[str], first: int, edits: Sequence[LocatedEdit]) -> list[str]:
    def offset(line: int, column: int) -> int:
        return sum(len(above) + 1 for above in lines[: line - first]) + column - 1

    text = "\n".join(lines)
    for edit in reversed(edits):
        at = edit.location
        text = text[: offset(at.line, at.column)] + edit.text + text[offset(at.end_line, at.end_column) :]
    return text.split("\n")


def _split(line: str, start: int, end: int) -> tuple[str, str, str]:
    """The printable text before, in and after a span. A very long line is cut down to the span's surroundings."""
    before, inside, after = line[:start], line[start:end], line[max(start, end) :]
    if len(line) > _LONGEST_LINE:
        if len(before) > _LEAD_IN:
            before = "..." + before[-_LEAD_IN:]
        room = _LONGEST_LINE - len(before)
        if len(inside) + len(after) > room:
            inside, after = inside[:room], after[: max(0, room - len(inside))] + "..."
    # Escaping longer and longer prefixes catches a sequence that straddles a cut.
    parts = (before, before + inside, before + inside + after)
    first, second, whole = (printable("|" + part.replace("\t", "    "))[1:] for part in parts)
    return first, second[len(first) :], whole[len(second) :]


def _width(text: str) -> int:
    """In terminal cells."""
    return sum(
        0 if unicodedata.category(char) in ("Mn", "Me", "Cf") else 1 + (unicodedata.east_asian_width(char) in "WF")
        for char in text
    )
