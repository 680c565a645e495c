"""Tests one file's content without checking its project."""

from gpulint.source.document import Document
from gpulint.source.unreadable import Unreadable


def why_unreadable(path: str, data: bytes) -> Unreadable | None:
    """None if `data`, as the content of the Python file or notebook at `path`, decodes and parses."""
    from gpulint.engine.reading.parsing import refusal_of
    from gpulint.engine.workers.deep import on_deep_stack

    return on_deep_stack(lambda: refusal_of(Document(path, data)))
