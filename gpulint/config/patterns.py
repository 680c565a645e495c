"""File patterns: .gitignore's syntax, plus the `./` and `{a,b}` that ruff's users write."""

import os
import re
from functools import cache

from gpulint.paths import path_from
from gpulint.source.patterns import Patterns

_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_UNCLOSED_BRACKET = re.compile(r"(?<!\\)\[(?![^/]*\])")


def to_gitignore(pattern: str) -> list[str]:
    """The lines of a .gitignore that mean the same."""
    if braces := _BRACES.search(pattern):
        before, after = pattern[: braces.start()], pattern[braces.end() :]
        return [line for choice in braces[1].split(",") for line in to_gitignore(before + choice + after)]
    pattern = _UNCLOSED_BRACKET.sub(r"\\[", pattern)  # part of a name here, where git would drop the pattern
    return [re.sub(r"^(!?)\./", r"\1/", pattern)]


def rebased(pattern: str, base: str) -> str:
    """A pattern typed in the working directory, as seen from the folder `base`."""
    body = pattern.removeprefix("!").replace(os.sep, "/")
    if "/" not in body.rstrip("/") or body.startswith("**/"):
        return pattern
    negation = "!" if pattern.startswith("!") else ""
    return f"{negation}/{path_from(os.path.abspath(body), base)}{'/' if body.endswith('/') else ''}"


def matches(pattern: str, relative_path: str) -> bool:
    """Whether the pattern names the file or a folder above it. A leading `!` turns the answer round."""
    return _compiled(pattern.removeprefix("!")).covers(relative_path) != pattern.startswith("!")


@cache
def _compiled(pattern: str) -> Patterns:
    return Patterns(to_gitignore(pattern))
