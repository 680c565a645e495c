"""Sizes and depths beyond which a file is refused before any parser sees it."""

import re
from collections import Counter
from itertools import accumulate

from gpulint.source.kinds import is_config, is_notebook
from gpulint.source.lexing import STRING_OR_COMMENT
from gpulint.source.unreadable import Unreadable

MEGABYTE = 1_000_000
MOST_CODE_BYTES = 5 * MEGABYTE
MOST_NOTEBOOK_BYTES = 200 * MEGABYTE
MOST_CONFIG_BYTES = MEGABYTE // 4
MOST_BRACKETS = 200  # as in CPython
MOST_INDENTS = 100  # as in CPython
MOST_LINKS = 2_000
"""Operators, calls and attributes in one expression, or `elif`s in one statement: each is a level of the tree."""

_HELP = "Split it up, or exclude the file if it is generated."
_NOT_BRACKETS = bytes(set(range(256)) - set(b"()[]{}"))
_NOT_LINKS = bytes(set(range(256)) - set(b"()[]{},;\n.+-*/%@&|^~<>\0"))
_AS_PARENTHESES = bytes.maketrans(b"[]{}", b"()()")
_STEP = [(byte in b"([{") - (byte in b")]}") for byte in range(256)]
_LINK_WORDS = rb"\b(?:or|and|not|if|lambda|await)\b"


def most_bytes(path: str) -> int:
    if is_config(path):
        return MOST_CONFIG_BYTES
    return MOST_NOTEBOOK_BYTES if is_notebook(path) else MOST_CODE_BYTES


def too_large(limit: int) -> Unreadable:
    return Unreadable(f"The file is too large: the limit is {limit // MEGABYTE} MB", _HELP)


def too_deep(what: str = "nested too deeply") -> Unreadable:
    return Unreadable(f"The code is {what}", _HELP)


def enforce(text: str) -> None:
    """Raises `Unreadable` for Python text that passes a limit."""
    if len(text) > MOST_CODE_BYTES:
        raise too_large(MOST_CODE_BYTES)
    code = STRING_OR_COMMENT.sub("\1", text).encode()
    if max(accumulate(map(_STEP.__getitem__, code.translate(None, _NOT_BRACKETS))), default=0) > MOST_BRACKETS:
        raise too_deep(f"nested too deeply: the limit is {MOST_BRACKETS} open brackets")
    if _may_chain_far(code) and _longest_chain(code) > MOST_LINKS:
        raise too_deep(f"nested too deeply: the limit is {MOST_LINKS} operators in one expression")
    if code.count(b"elif") > MOST_LINKS and _longest_elif_chain(code) > MOST_LINKS:
        raise too_deep(f"nested too deeply: the limit is {MOST_LINKS} `elif` branches in one statement")
    if (b" " * MOST_INDENTS in code or b"\t" * MOST_INDENTS in code) and _deepest_block(code) > MOST_INDENTS:
        raise too_deep(f"nested too deeply: the limit is {MOST_INDENTS} levels of indentation")


def _statement_lines(code: bytes) -> list[bytes]:
    lines: list[bytes] = []
    pending: list[bytes] = []
    depth = 0
    for line in code.split(b"\n"):
        pending.append(line)
        if brackets := line.translate(_AS_PARENTHESES, _NOT_BRACKETS):
            depth += 2 * brackets.count(b"(") - len(brackets)
        if depth <= 0 and not line.endswith(b"\\"):
            lines.append(b" ".join(pending))
            pending, depth = [], 0
    return [*lines, b" ".join(pending)]


def _may_chain_far(code: bytes) -> bool:
    """Whether some statement is longer than the limit. Every file pays for this, so it strides from end to end."""
    code = code.translate(_AS_PARENTHESES)
    start = 0
    while len(code) - start > MOST_LINKS:
        end = code.rfind(b"\n", start, start + MOST_LINKS)
        while end >= 0 and (
            code[end - 1 : end] == b"\\" or code.count(b"(", start, end) > code.count(b")", start, end)
        ):
            end = code.rfind(b"\n", start, end)
        if end < 0:
            return True
        start = end + 1
    return False


def _most_links(line: bytes) -> int:
    """A cheap bound, which spares most long tables the exact count."""
    words = sum(map(line.count, (b"or", b"and", b"not", b"if", b"lambda", b"await")))
    return words + len(line.translate(None, _NOT_LINKS + b",;)]}"))


def _longest_chain(code: bytes) -> int:
    """The most links between two commas, with those of the enclosing expressions."""
    longest = 0
    for line in _statement_lines(code):
        if len(line) <= MOST_LINKS or _most_links(line) <= MOST_LINKS:
            continue
        links, enclosing = 0, [0]
        for byte in re.sub(_LINK_WORDS + rb"|\*\*|//|<<|>>", b"\0", line).translate(None, _NOT_LINKS):
            if byte in b",;":
                links = enclosing[-1]
            elif _STEP[byte] < 0:
                links = enclosing.pop() if len(enclosing) > 1 else 0
            else:
                links += 1
                longest = max(longest, links)
                if _STEP[byte] > 0:
                    enclosing.append(links)
    return longest


def _longest_elif_chain(code: bytes) -> int:
    longest = 0
    by_indent: Counter[bytes] = Counter()
    for indent, keyword in re.findall(rb"(?m)^([ \t]*)(if|elif)\b", code):
        by_indent[indent] = by_indent[indent] + 1 if keyword == b"elif" else 0
        longest = max(longest, by_indent[indent])
    return longest


def _deepest_block(code: bytes) -> int:
    deepest = 0
    widths: list[int] = []
    for line in _statement_lines(code):
        if line.strip(b" \t\f\1"):
            width = len(line) - len(line.lstrip())
            while widths and widths[-1] >= width:
                widths.pop()
            deepest = max(deepest, len(widths))
            widths.append(width)
    return deepest
