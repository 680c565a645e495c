"""Colour and line width, for streams that have them."""

import os
import re
from typing import TextIO

from gpulint.diagnostics import Severity

_USUAL_COLUMNS = 80
_WIDEST_PROSE = 120
_SEVERITY_COLOURS = {Severity.ERROR: "1;31", Severity.WARNING: "1;33", Severity.NOTE: "1;36"}


class Style:
    def __init__(self, *, colour: bool = False, width: int | None = None) -> None:
        self.colour = colour
        self.width = width
        """None for a pipe or file, where lines stay whole so that they can be searched."""

    @classmethod
    def of(cls, stream: TextIO | None) -> "Style":
        terminal = stream is not None and stream.isatty()
        forced = os.environ.get("FORCE_COLOR", "") not in ("", "0")
        colour = not os.environ.get("NO_COLOR") and (forced or (terminal and os.environ.get("TERM") != "dumb"))
        return cls(colour=colour, width=min(_columns(stream), _WIDEST_PROSE) if stream and terminal else None)

    def bold(self, text: str) -> str:
        return self._paint("1", text)

    def dim(self, text: str) -> str:
        return self._paint("2", text)

    def red(self, text: str) -> str:
        return self._paint("31", text)

    def green(self, text: str) -> str:
        return self._paint("32", text)

    def yellow(self, text: str) -> str:
        return self._paint("33", text)

    def blue(self, text: str) -> str:
        return self._paint("94", text)

    def cyan(self, text: str) -> str:
        return self._paint("36", text)

    def severity(self, severity: Severity, text: str) -> str:
        return self._paint(_SEVERITY_COLOURS[severity], text)

    def code_spans(self, text: str) -> str:
        """Colours what stands in backticks."""
        return re.sub(r"`[^`]+`", lambda span: "\n".join(map(self.cyan, span[0].split("\n"))), text)

    def wrap(self, text: str, first_column: int, indent: int) -> str:
        """Breaks prose that starts after `first_column` characters, and keeps short code spans whole."""
        if self.width is None:
            return text
        lines = [""]
        room = self.width - first_column
        for word in re.findall(r"(?:`[^`]{1,50}`(?!\w)|\S)+", text):
            if lines[-1] and len(lines[-1]) + 1 + len(word) > room and not word.startswith("::"):
                lines.append("")
                room = self.width - indent
            lines[-1] += f" {word}" if lines[-1] else word
        return f"\n{' ' * indent}".join(lines)

    def _paint(self, code: str, text: str) -> str:
        return f"\x1b[{code}m{text}\x1b[0m" if self.colour and text else text


def _columns(terminal: TextIO) -> int:
    try:
        return os.get_terminal_size(terminal.fileno()).columns or _USUAL_COLUMNS
    except OSError:
        return _USUAL_COLUMNS
