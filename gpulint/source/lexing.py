"""Just enough of Python's lexical rules to tell code from strings and comments, in any version's syntax."""

import re
from collections.abc import Iterator

# An unclosed string runs to the end of its line or of the text, so that no match is ever retried.
STRING = "|".join(
    [rf"{q}{q}{q}[^{q}\\]*(?:(?:\\[\s\S]|{q}(?!{q}{q}))[^{q}\\]*)*(?:{q}{q}{q})?" for q in "\"'"]
    + [rf"{q}[^{q}\\\n]*(?:\\[\s\S][^{q}\\\n]*)*{q}?" for q in "\"'"]
)
COMMENT = r"#[^\n]*"
STRING_OR_COMMENT = re.compile(f"{COMMENT}|{STRING}")
_LINE_STRUCTURE = re.compile(rf"{COMMENT}|{STRING}|\\\n|[\n()\[\]{{}}]")
_ASSIGNMENT_STRUCTURE = re.compile(rf"{_LINE_STRUCTURE.pattern}|[-+*/%@&|^<>=!:]?=")


def comments(text: str) -> Iterator[re.Match[str]]:
    return (match for match in STRING_OR_COMMENT.finditer(text) if text[match.start()] == "#")


def logical_line_end(text: str, start: int) -> int:
    """The offset of the newline that ends the statement line beginning at `start`, or the end of the text."""
    depth = 0
    for match in _LINE_STRUCTURE.finditer(text, start):
        token = match[0]
        if token == "\n" and depth <= 0:
            return match.start()
        depth += (token in "([{") - (token in ")]}")
    return len(text)


def assignment_end(text: str, start: int) -> int | None:
    """The offset after the first `=` outside brackets in the statement line. What follows need not be Python."""
    depth = 0
    for match in _ASSIGNMENT_STRUCTURE.finditer(text, start):
        token = match[0]
        if token in ("=", "\n") and depth <= 0:
            return match.end() if token == "=" else None
        depth += (token in "([{") - (token in ")]}")
    return None
