"""Where lines start and end."""

import re

REST_OF_LINE = re.compile(r"[ \t\f;]*(#.*)?$", re.MULTILINE)
"""Matches after the last statement of a line."""


def line_start(text: str, offset: int) -> int:
    return text.rfind("\n", 0, offset) + 1
