"""Searches of a module's text, remembered because every trace that imports the module repeats them."""

import re
from functools import lru_cache

_NAME_BEFORE_CALL = re.compile(r"\((\w+)\b(?! fed)")


@lru_cache(8192)
def occurs(pattern: re.Pattern[str], text: str, start: int = 0, end: int | None = None) -> bool:
    return pattern.search(text, start, len(text) if end is None else end) is not None


def called_names(text: str) -> set[str]:
    """Read backwards, so that the search can skip from one bracket to the next."""
    return {name[::-1] for name in set(_NAME_BEFORE_CALL.findall(text[::-1]))}


@lru_cache(1024)
def times(pattern: str, text: str) -> int:
    return len(re.findall(pattern, text))


@lru_cache(8192)
def occurs_in_code(pattern: re.Pattern[str], text: str) -> bool:
    """Not counting lines that are commented out."""
    return any("#" not in text[text.rfind("\n", 0, each.start()) + 1 : each.start()] for each in pattern.finditer(text))
