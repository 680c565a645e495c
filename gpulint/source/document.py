"""A file's content, for parsing, showing and editing."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

from gpulint.errors import UserError
from gpulint.findings import LocatedEdit
from gpulint.source import notebook
from gpulint.source.decoding import Decoded, decode, decode_leniently
from gpulint.source.kinds import is_launch_script, is_notebook
from gpulint.source.notebook import Splice
from gpulint.source.positions import LineIndex, with_lf
from gpulint.source.unreadable import Unreadable

if TYPE_CHECKING:
    from gpulint.source.units import Unit


class Document:
    """A Python file, notebook or shell script. `Document(path, data)` never raises."""

    def __init__(self, path: str, data: bytes) -> None:
        self.path = path
        self.data = data
        self._lines: dict[int | None, list[str]] = {}

    @cached_property
    def units(self) -> "dict[str, Unit]":
        """The modules in the file, by what their path adds to the file's. Raises `Unreadable`."""
        from gpulint.source.units import file_units, notebook_units  # a cached run has no need of it

        if is_notebook(self.path):
            return notebook_units(self._cells, notebook.execution_counts(self._decoded.text))
        return file_units(decode_leniently(self.data) if is_launch_script(self.path) else self._decoded.text)

    def lines(self, cell: int | None = None) -> list[str]:
        """The lines that locations count, without their ends; as good as possible for an undecodable file."""
        if cell not in self._lines:
            try:
                text = decode_leniently(self.data) if cell is None else self._cells.get(cell, "")
            except Unreadable:
                text = ""
            self._lines[cell] = with_lf(text).split("\n")
        return self._lines[cell]

    def edited(self, edits: Iterable[LocatedEdit]) -> bytes:
        """The file with the edits made and every other byte kept. `\\n` in an edit becomes the local line end.

        Identical edits count once. Raises `UserError` if edits overlap or the encoding cannot hold their text.
        """
        by_cell: dict[int | None, list[LocatedEdit]] = {}
        for edit in dict.fromkeys(edits):
            by_cell.setdefault(edit.location.cell, []).append(edit)
        if not by_cell:
            return self.data
        text = self._decoded.text
        if not is_notebook(self.path):
            return self._spliced(self._splices(text, by_cell[None]))
        in_cells = {cell: self._splices(self._cells[cell], group) for cell, group in by_cell.items() if cell}
        return self._spliced(notebook.json_splices(text, in_cells))

    @cached_property
    def _decoded(self) -> Decoded:
        return decode(self.data, may_declare=not is_notebook(self.path))

    @cached_property
    def _cells(self) -> dict[int, str]:
        return notebook.code_cells(self._decoded.text)

    def _splices(self, text: str, edits: Sequence[LocatedEdit]) -> list[Splice]:
        index = LineIndex(text)
        splices = []
        for edit in edits:
            at = edit.location
            new = edit.text.replace("\n", index.line_end(at.line))
            splices.append((index.offset(at.line, at.column), index.offset(at.end_line, at.end_column), new))
        splices.sort(key=lambda splice: splice[:2])
        if any(before[1] > after[0] for before, after in pairwise(splices)):
            raise UserError(f"cannot fix {self.path}: two edits overlap")
        return splices

    def _spliced(self, splices: Sequence[Splice]) -> bytes:
        """Copies the bytes between edits: some encodings spell one character in two ways."""
        text, encoding, bom = self._decoded
        chunks, expected = [], []
        character, byte = 0, len(bom)
        try:
            for start, end, new in splices:
                kept = len(text[character:start].encode(encoding))
                chunks += [self.data[byte : byte + kept], new.encode(encoding)]
                expected += [text[character:start], new]
                character, byte = end, byte + kept + len(text[start:end].encode(encoding))
            body = b"".join(chunks) + self.data[byte:]
            if body.decode(encoding) == "".join(expected) + text[character:]:
                return bom + body
        except UnicodeError:
            pass
        raise UserError(f"cannot fix {self.path}: its encoding, {encoding}, cannot hold the edit")
