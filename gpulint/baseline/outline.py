"""Describes a place in Python source in terms that survive moved lines and reformatting.

A loose scan, not a parse: it reads any version's syntax and notebook magics alike, and keeps libcst out of cached runs.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

_STRING = (
    r"""'''[^\\']*(?:(?:\\.|'(?!''))[^\\']*)*'''"""
    r'|"""[^\\"]*(?:(?:\\.|"(?!""))[^\\"]*)*"""'
    r"""|'(?:\\.|[^\\'\n])*'|"(?:\\.|[^\\"\n])*\""""
)
_TOKEN = re.compile(
    rf"(?P<comment>#[^\n]*)|(?P<string>[rRbBuUfFtT]{{0,2}}(?:{_STRING}))|(?P<space>\\\n|[^\S\n]+)"
    r"|(?P<number>(?:\d[\d_]*\.?[\d_]*|\.\d[\d_]*)(?:[eE][+-]?\d+)?(?!\w))|\w+|.",
    re.DOTALL,
)
# Only what decides where a statement ends, since whole files are scanned.
_MARK = re.compile(rf"#[^\n]*|{_STRING}|\\\n|:=|[][(){{}};:\n]", re.DOTALL)
_BLANK = re.compile(r"(?:\s|#[^\n]*)*")
_HEADER = re.compile(r"(?:async|class|def|elif|else|except|finally|for|if|try|while|with)\b")
_DEFINITION = re.compile(r"(?:async\s+)?(?:def|class)\s+(\w+)")
_NESTING = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}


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
        for start, end in _statements(self._text):
            indent = start - self._text.rfind("\n", 0, start)
            while blocks and blocks[-1][0] >= indent:
                blocks.pop()
            scope = blocks[-1][1] if blocks else ""
            if definition := _DEFINITION.match(self._text, start):
                scope = f"{scope}.{definition[1]}" if scope else definition[1]
                blocks.append((indent, scope))
            self._starts.append(start)
            self._statements.append(Statement(scope, self._text[start:end]))


def _statements(text: str) -> Iterator[tuple[int, int]]:
    """Formatters split `a; b` and `if a: b` into lines, so each part is a statement here too."""
    start, depth = _past_blanks(text, 0), 0
    for mark in _MARK.finditer(text):
        sign = mark[0]
        if sign in _NESTING:
            depth = max(0, depth + _NESTING[sign])
        elif depth or mark.start() < start:
            continue
        elif sign in ("\n", ";") or (sign == ":" and _HEADER.match(text, start)):
            yield start, mark.start()
            start = _past_blanks(text, mark.end())


def _past_blanks(text: str, offset: int) -> int:
    blank = _BLANK.match(text, offset)
    return blank.end() if blank else offset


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
