"""The editor's open files at one moment, and how it counts places in them."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from lsprotocol import types
from pygls.workspace import PositionCodec

from gpulint.source.decoding import encode
from gpulint.source.kinds import is_notebook
from gpulint.source.positions import LINE_END

_BOM = "\ufeff"
_AFTER_LINE_END = re.compile(r"(?<=\n)|(?<=\r)(?!\n)")


def lines_with_ends(source: str) -> list[str]:
    """As the protocol and Python cut them. `str.splitlines` also cuts at form feeds and line separators."""
    return _AFTER_LINE_END.split(source)


@dataclass(frozen=True)
class Text:
    """A file's content, or one cell's. Its lines and columns count from 1, in characters and without a BOM."""

    uri: str
    version: int | None
    source: str
    codec: PositionCodec
    language: str = "python"

    @cached_property
    def code(self) -> str:
        return self.source.removeprefix(_BOM)

    @cached_property
    def lines(self) -> list[str]:
        return LINE_END.split(self.code)

    def position(self, line: int, column: int) -> types.Position:
        if line > len(self.lines):
            line, column = len(self.lines), len(self.lines[-1]) + 1
        before = self._hidden(line) + self.lines[line - 1][: column - 1]
        return types.Position(line - 1, self.codec.client_num_units(before))

    def range(self, line: int, column: int, end_line: int, end_column: int) -> types.Range:
        return types.Range(self.position(line, column), self.position(end_line, end_column))

    def place(self, position: types.Position) -> tuple[int, int]:
        line = min(position.line + 1, len(self.lines))
        hidden = self._hidden(line)
        at = self.codec.position_from_client_units(
            [f"{hidden}{self.lines[line - 1]}\n"], types.Position(0, position.character)
        )
        return line, max(1, at.character - len(hidden) + 1)

    def _hidden(self, line: int) -> str:
        return _BOM if line == 1 and self.source.startswith(_BOM) else ""


@dataclass(frozen=True)
class OpenFile:
    path: str
    texts: Sequence[Text]
    """One, or a notebook's cells."""

    def text_of(self, cell: int | None) -> Text:
        return self.texts[(cell or 1) - 1]

    def cell_of(self, text: Text) -> int | None:
        return self.texts.index(text) + 1 if is_notebook(self.path) else None

    @cached_property
    def data(self) -> bytes:
        """What the engine is given. Raises `Unreadable`."""
        if not is_notebook(self.path):
            return encode(self.texts[0].code)
        cells = [
            {"cell_type": "code", "metadata": {"vscode": {"languageId": text.language}}, "source": text.code}
            for text in self.texts
        ]
        return json.dumps({"cells": cells}).encode()
