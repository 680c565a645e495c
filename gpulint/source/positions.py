"""Between character offsets and lines and columns. Only LF, CRLF and CR end a line, as in Python."""

import re
from bisect import bisect_right
from collections.abc import Sequence

LINE_END = re.compile(r"\r\n?|\n")


def with_lf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def shared_ends(old: Sequence[str], new: Sequence[str]) -> tuple[int, int]:
    """How many characters or lines two texts share at their start, and then at their end."""
    shortest = min(len(old), len(new))
    head = next((index for index in range(shortest) if old[index] != new[index]), shortest)
    tail = next((index for index in range(shortest - head) if old[~index] != new[~index]), shortest - head)
    return head, tail


class LineIndex:
    """Lines and columns count from 1."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._starts = [0, *(match.end() for match in LINE_END.finditer(text))]

    def position(self, offset: int) -> tuple[int, int]:
        line = bisect_right(self._starts, offset)
        return line, offset - self._starts[line - 1] + 1

    def offset(self, line: int, column: int) -> int:
        return self._starts[line - 1] + column - 1

    def line_end(self, line: int) -> str:
        """What ends the line or, for a last line without an end, the one before."""
        match = LINE_END.search(self._text, self._starts[max(0, min(line, len(self._starts) - 1) - 1)])
        return match[0] if match else "\n"
