"""Path patterns in .gitignore's syntax.

A pattern speaks of one path, never of what lies below it: as in git, a walk skips an ignored folder whole.
Few patterns are ever compiled, which a cached run would notice in a .gitignore of two hundred lines.
"""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

_WILDCARD = re.compile(r"\[.*\]|[*?]")


class _Pattern(NamedTuple):
    literal: str
    """Text that every matching path holds."""
    parts: list[str]
    anchored: bool
    folders_only: bool
    negated: bool


class Patterns:
    def __init__(self, lines: Iterable[str]) -> None:
        self._last_first = [pattern for pattern in map(_parse, lines) if pattern][::-1]

    def verdict(self, path: str, is_folder: bool) -> bool | None:
        """True if the relative posix path is ignored, False if a `!` pattern keeps it, None if none matches."""
        for pattern in self._last_first:
            if pattern.literal in path and (is_folder or not pattern.folders_only):
                parts = path.split("/")
                if _matches(pattern.parts, parts if pattern.anchored else parts[-1:]):
                    return not pattern.negated
        return None

    def covers(self, path: str, is_folder: bool = False) -> bool:
        """Whether the path or a folder above it is ignored."""
        parts = path.split("/")
        folders = ("/".join(parts[:count]) for count in range(1, len(parts)))
        return any(self.verdict(folder, True) for folder in folders) or bool(self.verdict(path, is_folder))


def _parse(line: str) -> _Pattern | None:
    text = line.rstrip(" \r\n")
    if text.endswith("\\") and line[len(text) :].startswith(" "):
        text += " "
    if text.startswith("#"):
        return None
    negated = text.startswith("!")
    text = text.removeprefix("!").replace("[^", "[!")
    if "\\" in text:
        text = re.sub(r"\\(.)", lambda match: f"[{match[1]}]" if match[1] in "*?[" else match[1], text)
    folders_only = text.endswith("/")
    text = text.removesuffix("/")
    if not text:
        return None
    literal = max(_WILDCARD.split(text), key=len).strip("/")
    return _Pattern(literal, text.removeprefix("/").split("/"), "/" in text, folders_only, negated)


def _matches(pattern: Sequence[str], parts: Sequence[str]) -> bool:
    if not pattern or not parts:
        return not pattern and not parts
    if pattern[0] == "**":
        return len(pattern) == 1 or any(_matches(pattern[1:], parts[skip:]) for skip in range(len(parts)))
    return (pattern[0] == parts[0] or fnmatchcase(parts[0], pattern[0])) and _matches(pattern[1:], parts[1:])
