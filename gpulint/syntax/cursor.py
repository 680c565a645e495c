"""Finds the offsets of libcst's tokens, which libcst itself can only give by regenerating all the code."""

import re

import libcst as cst

_TOKENS = re.compile(r"""#.*|('''[\s\S]*?'''|\"\"\"[\s\S]*?\"\"\"|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|\w+|[][(){}])""")


class Cursor:
    """Every word, literal and bracket must be taken, in source order; other punctuation may be skipped."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.position = 0
        self._next_hash = -1

    def take(self, token: str) -> int:
        """Moves past the next `token` and returns where it starts."""
        start = self.text.index(token, self.position)
        if start > self._next_hash:
            start = self._find_outside_comments(token, start)
        self.position = start + len(token)
        return start

    def skip(self, node: cst.CSTNode) -> None:
        """Moves past a rare kind of node whose parts the analysis does not need."""
        for token in _TOKENS.findall(cst.Module([]).code_for_node(node)):
            for line in token.splitlines():
                self.take(line.strip())

    def _find_outside_comments(self, token: str, start: int) -> int:
        # Strings are always taken, so a `#` in the gap before a token starts a comment.
        text, position = self.text, self.position
        while 0 <= (comment := text.find("#", position)) < start:
            position = text.index("\n", comment)
            if start < position:
                start = text.index(token, position)
        self._next_hash = comment if comment >= 0 else len(text)
        return start
