"""The Python modules that a file holds: one for a Python file, perhaps several for a notebook."""

import posixpath
import re
from bisect import bisect_right
from functools import cached_property
from typing import NamedTuple

from gpulint.source import magics
from gpulint.source.positions import LineIndex, with_lf

_STARTS_INDENTED = re.compile(r"(?:[ \t]*(?:#.*)?\n)*[ \t]+[^\s#]")


class _Piece(NamedTuple):
    start: int
    """In the unit's text."""
    cell: int | None
    source: str
    """All of the cell or file."""
    skipped: int
    """How much of the source comes before this piece."""


class Unit:
    """Text for the parser, and the way back from its offsets to what the user sees."""

    def __init__(self, written_as: str | None = None) -> None:
        self.written_as = written_as
        """The name that a `%%writefile` cell gives the module, relative to the notebook."""
        self.commands: list[magics.Command] = []
        """With offsets in `text`."""
        self.cells: list[tuple[int, int | None]] = []
        """The offset in `text` and the execution count of each of a notebook's code cells."""
        self._texts: list[str] = []
        self._length = 0
        self._pieces: list[_Piece] = []
        self._indexes: dict[int | None, LineIndex] = {}

    @cached_property
    def text(self) -> str:
        return "".join(self._texts)

    def position(self, offset: int) -> tuple[int | None, int, int]:
        """The cell, line and column."""
        piece, within = self._find(offset)
        if piece.cell not in self._indexes:
            self._indexes[piece.cell] = LineIndex(piece.source)
        return piece.cell, *self._indexes[piece.cell].position(within)

    def can_replace(self, start: int, end: int, new: str) -> bool:
        """False for text that spans cells or only stands in for a magic, and for line breaks after `%time`."""
        piece, first = self._find(start)
        if "\n" in new:
            line_start = self.text.rfind("\n", 0, start) + 1
            first, start = first - (start - line_start), line_start
        return piece.source[first : first + end - start] == self.text[start:end]

    def _find(self, offset: int) -> tuple[_Piece, int]:
        piece = self._pieces[max(0, bisect_right(self._pieces, offset, key=lambda piece: piece.start) - 1)]
        return piece, min(max(0, offset - piece.start) + piece.skipped, len(piece.source))

    def append(self, text: str) -> None:
        self._texts.append(text)
        self._length += len(text)

    def append_source(self, python: str, cell: int | None, source: str, skipped: int = 0) -> int:
        """Adds the Python that stands for `source[skipped:]`, and returns its offset."""
        start = self._length
        self._pieces.append(_Piece(start, cell, source, skipped))
        self.append(python if cell is None else python + "\n")
        return start


def file_units(text: str) -> dict[str, Unit]:
    unit = Unit()
    source = with_lf(text)
    unit.append_source(source, None, source)
    return {"": unit}


def notebook_units(cells: dict[int, str], counts: dict[int, int]) -> dict[str, Unit]:
    """The units by what their module's path adds to the notebook's: nothing, or `/<cell>/<name>`."""
    main = Unit()
    units = {"": main} if cells else {}
    latest: dict[str, Unit] = {}
    for number, raw in cells.items():
        source = with_lf(raw)
        cell = magics.translate(source)
        main.cells.append((main._length, counts.get(number)))
        if _STARTS_INDENTED.match(cell.python):
            main.append("if True:\n")  # IPython runs a cell that is indented as a whole
        start = main.append_source(cell.python, number, source)
        main.commands += [command._replace(start=start + command.start) for command in cell.commands]
        if cell.written and cell.written.name.endswith(".py"):
            name = cell.written.name
            if not (cell.written.appends and name in latest):
                if cell.written.appends and _STARTS_INDENTED.match(source, cell.written.start):
                    continue  # the rest of a block that began in some other file
                latest[name] = units[f"/{number}/{posixpath.basename(name)}"] = Unit(name)
            latest[name].append_source(source[cell.written.start :], number, source, cell.written.start)
    return units
