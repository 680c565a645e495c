"""Comments that hide findings."""

import re
from bisect import bisect_left, bisect_right
from typing import NamedTuple

from gpulint.source.lexing import comments

_DIRECTIVE = re.compile(r"#\s*gpulint\s*:\s*(ignore(-file)?)(?![\w-])(?:\s*\[([^\]]*)\])?")
_NOQA = re.compile(r"#\s*noqa(?![\w-])(\s*:\s*((?:[A-Z]+[0-9]*(?![\w-])[,\s]*)*))?", re.IGNORECASE)


class Directive(NamedTuple):
    """One entry in the brackets of a `# gpulint: ignore`. A comment without entries is one with no selector."""

    selector: str
    whole_file: bool
    start: int
    end: int


def has_directives(text: str) -> bool:
    return "gpulint" in text and _DIRECTIVE.search(text) is not None


class Suppressions:
    """Those of one module."""

    def __init__(self, text: str) -> None:
        self.directives: list[Directive] = []
        self._text = text
        self._noqas: list[tuple[int, tuple[str, ...]]] = []
        if has_directives(text) or "noqa" in text.lower():
            for comment in comments(text):
                self._read(*comment.span())

    def on_lines(self, start: int, end: int) -> list[Directive]:
        """The directives on the lines that `start:end` touches, other than those for the whole file."""
        first, last = self._lines(start, end)
        low = bisect_left(self.directives, first, key=lambda directive: directive.start)
        high = bisect_right(self.directives, last, key=lambda directive: directive.start)
        return [directive for directive in self.directives[low:high] if not directive.whole_file]

    def has_noqa(self, code: str, start: int, end: int) -> bool:
        first, last = self._lines(start, end)
        low = bisect_left(self._noqas, first, key=lambda noqa: noqa[0])
        high = bisect_right(self._noqas, last, key=lambda noqa: noqa[0])
        return any(code.startswith(prefixes) for _, prefixes in self._noqas[low:high])

    def _lines(self, start: int, end: int) -> tuple[int, int]:
        last = self._text.find("\n", max(start, end - 1))
        return self._text.rfind("\n", 0, start) + 1, len(self._text) if last < 0 else last

    def _read(self, start: int, end: int) -> None:
        for noqa in _NOQA.finditer(self._text, start, end):
            prefixes = re.findall(r"\w+", noqa[2].upper()) if noqa[1] else [""]
            self._noqas.append((start, tuple(prefix for prefix in prefixes if prefix[:3] in ("", "GPU"))))
        for match in _DIRECTIVE.finditer(self._text, start, end):
            whole_file = bool(match[2])
            entries = [
                Directive(entry[0], whole_file, match.start(3) + entry.start(), match.start(3) + entry.end())
                for entry in re.finditer(r"[^\s,]+", match[3] or "")
            ]
            self.directives += entries or [Directive("", whole_file, *match.span())]
