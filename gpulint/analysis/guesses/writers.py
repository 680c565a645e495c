"""What a function's name suggests about whether it writes a file."""

import re

_WRITER = re.compile(r"save|dump|write", re.I)


def is_writer(function: str) -> bool:
    return _WRITER.search(function) is not None
