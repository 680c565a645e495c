"""A file's content, for showing and for editing."""

from collections.abc import Iterable

from gpulint.findings import LocatedEdit


class Document:
    """A Python file, notebook or shell script. `Document(path, data)` never raises."""

    def __init__(self, path: str, data: bytes) -> None:
        self.path = path
        self.data = data

    def lines(self, cell: int | None = None) -> list[str]:
        """The lines that locations count, without their ends; as good as possible for an undecodable file."""
        raise NotImplementedError

    def edited(self, edits: Iterable[LocatedEdit]) -> bytes:
        """The file with the edits made and every other byte kept. `\\n` in an edit becomes the local line end.

        Identical edits count once. Raises `UserError` if edits overlap or the encoding cannot hold their text.
        """
        raise NotImplementedError
