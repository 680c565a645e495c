"""Path patterns in .gitignore's syntax, matched by gitmatch.

A pattern speaks of one path, never of what lies below it: as in git, a walk skips an ignored folder whole.
"""

import re
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gitmatch import Pattern

_NOT_LITERAL = re.compile(r"\\.|\[.*\]|[*?/!\s]")
_NEEDLESS_ANCHOR = re.compile(r"^(!?)/(?=\*\*(?:/| *$))")
"""`/**/a` means `**/a`, but gitmatch reads it as `/*/a`."""


class Patterns:
    """A line is compiled only once a path holds its longest literal: most lines of a .gitignore never are."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._last_first = [(max(_NOT_LITERAL.split(line), key=len), line) for line in lines if line.strip()][::-1]

    def verdict(self, path: str, is_folder: bool) -> bool | None:
        """True if the relative posix path is ignored, False if a `!` pattern keeps it, None if none matches."""
        for literal, line in self._last_first:
            if literal in path and (pattern := _compiled(line)) and pattern.match(path, is_folder):
                return not pattern.negative
        return None

    def covers(self, path: str, is_folder: bool = False) -> bool:
        """Whether the path or a folder above it is ignored."""
        parts = path.split("/")
        folders = ("/".join(parts[:count]) for count in range(1, len(parts)))
        return any(self.verdict(folder, True) for folder in folders) or bool(self.verdict(path, is_folder))


@cache
def _compiled(line: str) -> "Pattern[str] | None":
    """None for a comment, and for a malformed pattern, which in git matches nothing."""
    import gitmatch  # slow to import, and many runs never get here

    try:
        regex = gitmatch.pattern2regex(_NEEDLESS_ANCHOR.sub(r"\1", line))
    except gitmatch.InvalidPatternError:
        return None
    return regex.compile() if regex else None
