"""Describes a place in Python source in terms that survive moved lines and reformatting.

A loose scan, not a parse: it reads any version's syntax and notebook magics alike, and keeps libcst out of cached runs.
"""

import re
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

_TOKEN = re.compile(
    r"""
      (?P<comment>\#[^\n]*)
    | (?P<string>[rRbBuUfFtT]{0,2}(?:
          '''(?:\\.|[^\\])*?''' | \"\"\"(?:\\.|[^\\])*?\"\"\" | '(?:\\.|[^\\'\n])*' | "(?:\\.|[^\\"\n])*"))
    | (?P<number>(?:\d[\d_]*\.?[\d_]*|\.\d[\d_]*)(?:[eE][+-]?\d+)?(?!\w))
    | (?P<space>\\\n|[^\S\n]+)
    | \w+ | :=? | .
    """,
    re.VERBOSE | re.DOTALL,
)
_HEADERS = {"if", "elif", "else", "for", "while", "try", "except", "finally", "with", "def", "class", "async"}


class Statement(NamedTuple):
    scope: str
    """The classes and functions around it: `Net.forward`."""
    text: str


class Outline:
    """The simple statements and block headers of a file or notebook cell."""

    def __init__(self, lines: Sequence[str]) -> None:
        self._text = "\n".join(lines) + "\n"
        self._line_starts = [0, *accumulate(len(line) + 1 for line in lines)]
        self._starts = [0]
        self._statements = [Statement("", "")]
        self._scan()
        self.scopes = {statement.scope for statement in self._statements}

    def statement_at(self, line: int, column: int) -> Statement:
        return self._statements[bisect_right(self._starts, self._offset(line, column)) - 1]

    def between(self, line: int, column: int, end_line: int, end_column: int) -> str:
        return self._text[self._offset(line, column) : self._offset(end_line, end_column)]

    def _offset(self, line: int, column: int) -> int:
        return self._line_starts[min(line, len(self._line_starts)) - 1] + column - 1

    def _scan(self) -> None:
        blocks: list[tuple[int, str]] = []
        words: list[str] = []
        start = depth = 0
        for token in _TOKEN.finditer(self._text):
            word = token[0]
            if token.lastgroup in ("comment", "space") or (word == "\n" and (depth or not words)):
                continue
            if not words:
                start = token.start()
            words.append(word)
            depth = max(0, depth + (word in ("(", "[", "{")) - (word in (")", "]", "}")))
            # Formatters split `a; b` and `if a: b` into lines, so each part is a statement here too.
            if depth == 0 and (word in ("\n", ";") or (word == ":" and words[0] in _HEADERS)):
                indent = start - self._line_starts[bisect_right(self._line_starts, start) - 1]
                blocks = [block for block in blocks if block[0] < indent]
                keyword, name, *_ = [*words[words[0] == "async" :], "", ""]
                if keyword in ("def", "class"):
                    blocks.append((indent, name))
                self._starts.append(start)
                scope = ".".join(name for _, name in blocks)
                self._statements.append(Statement(scope, self._text[start : token.start()]))
                words = []


def one_line(source: str) -> str:
    """The source without its comments and line breaks, for people to read."""
    kept = "".join(
        " " if token.lastgroup == "space" else token[0]
        for token in _TOKEN.finditer(source.removeprefix("#"))
        if token.lastgroup != "comment"
    )
    return " ".join(kept.split())


def essence(source: str) -> str:
    """What no formatter changes: not spacing, parentheses, commas, quotes or the spelling of numbers."""
    parts = []
    for token in _TOKEN.finditer(source):
        if token.lastgroup == "string":
            parts.append(re.sub(r"""^[A-Za-z]*|[\s'"\\]""", "", token[0]))
        elif token.lastgroup == "number":
            parts.append(repr(float(token[0].replace("_", ""))))
        elif token.lastgroup is None and token[0] not in ("(", ")", ",", "\n"):
            parts.append(token[0].lower() if token[0][0].isdigit() else token[0])
    return " ".join(parts)
