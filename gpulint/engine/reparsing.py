"""The last test before a fixed file is written."""

from gpulint.source.document import Document


def still_parses(path: str, data: bytes) -> bool:
    """Whether `data`, as the content of the Python file or notebook at `path`, decodes and parses."""
    from gpulint.engine.reading.parsing import parses
    from gpulint.engine.workers.deep import on_deep_stack

    return on_deep_stack(lambda: parses(Document(path, data)))
