"""Recognises one checkpoint in two places."""

import re

from gpulint.analysis.domain.strings import template_of
from gpulint.analysis.domain.values import Const, Value


def file_pattern(path: Value) -> str | None:
    """The file's name with its numbers left open, or None if too little of it is known."""
    name = re.sub(r"\d+", "{}", template_of(path).rpartition("/")[2])
    return f"file {name}" if re.search(r"\w{2}", re.sub(r"\.\w+$", "", name)) else None


def literal_name(path: Value) -> str | None:
    """The file's whole name, if the code spells it out and no option can replace it."""
    name = template_of(path).rpartition("/")[2]
    return None if "{}" in name or (isinstance(path, Const) and not path.sure) else name
