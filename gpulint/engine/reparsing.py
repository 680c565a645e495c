"""The last test before a fixed file is written."""


def still_parses(path: str, data: bytes) -> bool:
    """Whether `data`, as the content of the Python file or notebook at `path`, decodes and parses."""
    raise NotImplementedError
