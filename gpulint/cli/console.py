"""Standard output and error, made to survive a closed pipe, a full disk and any locale."""

import os
import sys
import time
from typing import TextIO

from gpulint.errors import UserError
from gpulint.report.style import Style
from gpulint.report.text import printable

_PATIENCE_SECONDS = 0.5
_REDRAW_SECONDS = 0.1
_CLEAR_LINE = "\r\x1b[K"


def out(content: str | bytes) -> None:
    """When the reader has left (`| head`), the run goes on in silence and keeps its exit status."""
    try:
        _write(sys.stdout, content)
    except OSError as failure:
        silence(sys.stdout)
        if not isinstance(failure, BrokenPipeError):
            raise UserError(f"cannot write to standard output: {failure.strerror}") from None


def err(content: str) -> None:
    try:
        _write(sys.stderr, content)
    except OSError:
        silence(sys.stderr)


def warn(message: str) -> None:
    style = Style.of(sys.stderr)
    err(f"{style.bold(style.yellow('warning'))}: {printable(message)}\n")


def error(message: str) -> None:
    style = Style.of(sys.stderr)
    err(f"{style.bold(style.red('error'))}: {printable(message)}\n")


def silence(stream: TextIO) -> None:
    """Without this, Python would try the broken stream again on its way out, and complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _write(stream: TextIO | None, content: str | bytes) -> None:
    if stream is None:  # started with the descriptor closed
        return
    progress.clear()
    if not hasattr(stream, "buffer"):  # a caller's StringIO, or a notebook's output
        stream.write(content.decode(errors="surrogateescape") if isinstance(content, bytes) else content)
        stream.flush()
        return
    stream.flush()
    unwritten = memoryview(
        content if isinstance(content, bytes) else content.encode(stream.encoding, "backslashreplace")
    )
    while unwritten:  # under PYTHONUNBUFFERED a write may stop short without an error
        unwritten = unwritten[stream.buffer.write(unwritten) :]
    stream.flush()


class _ProgressLine:
    """One line on a terminal, which appears only once a run proves slow and goes before anything else is printed."""

    def __init__(self) -> None:
        self._next_draw = time.monotonic() + _PATIENCE_SECONDS
        self._drawn = False

    @property
    def is_wanted(self) -> bool:
        return sys.stderr is not None and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"

    def show(self, stage: str, done: int, total: int) -> None:
        if time.monotonic() >= self._next_draw:
            self._next_draw = time.monotonic() + _REDRAW_SECONDS
            self._drawn = False
            err(f"{_CLEAR_LINE}{stage}: {done:,} of {total:,}")
            self._drawn = True

    def clear(self) -> None:
        if self._drawn:
            self._drawn = False
            err(_CLEAR_LINE)


progress = _ProgressLine()
