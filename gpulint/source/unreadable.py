"""Why a file cannot be checked."""


class Unreadable(Exception):
    """Becomes a GPU001. The place counts from 1, within `cell` for a notebook."""

    def __init__(self, message: str, help: str, line: int = 1, column: int = 1, cell: int | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.help = help
        self.line = line
        self.column = column
        self.cell = cell
