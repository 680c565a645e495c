"""Splits a shell script into simple commands. It knows quoting and separators, and runs nothing."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

UNKNOWN = "\0"
"""Stands in an expanded word for a part whose value the script does not show."""

_SUBSTITUTION = r"\$\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)|\$\{[^}\n]*\}|`[^`]*`"
_QUOTED = r"""'[^']*'|"(?:\\[\s\S]|[^"\\])*"|\\[^\n]"""
_TOKEN = re.compile(
    r"(?P<skip>\\\n|#[^\n]*)"
    r"|<<-?[ \t]*[\\'\"]?(?P<heredoc>\w+)['\"]?"
    r"|(?P<redirect>(?:\d?[<>]+&?|&>+))"
    r"|(?P<operator>&&|\|\||;;|[;&|()\n])"
    rf"|(?P<word>(?:{_SUBSTITUTION}|{_QUOTED}|[^\s;&|()<>\\'\"])+)"
)
_EXPANSION = re.compile(rf"""'([^']*)'|\\(.)|\$(\w+)|\$\{{(\w+)\}}|{_SUBSTITUTION}|\$.|(")""")


class Word(NamedTuple):
    text: str
    """As written, with its quotes."""
    start: int

    def expanded(self, variables: Mapping[str, str]) -> str:
        def replace(match: re.Match[str]) -> str:
            if name := match[3] or match[4]:
                return variables.get(name, UNKNOWN)
            return UNKNOWN if match.lastindex is None else match[1] or match[2] or ""

        return _EXPANSION.sub(replace, self.text)


class SimpleCommand(NamedTuple):
    words: list[Word]
    """Without redirections."""
    then: str
    """The operator that follows."""
    outputs: list[Word]
    """The files that it is redirected to."""


def commands(text: str, offset: int = 0) -> Iterator[SimpleCommand]:
    words: list[Word] = []
    outputs: list[Word] = []
    heredocs: list[str] = []
    position, redirect = 0, ""
    while token := _TOKEN.search(text, position):
        position = token.end()
        if token["heredoc"]:
            heredocs.append(token["heredoc"])
        elif token["word"] and not redirect:
            words.append(Word(token[0], offset + token.start()))
        elif token["word"] and ">" in redirect:
            outputs.append(Word(token[0], offset + token.start()))
        elif token["operator"]:
            yield SimpleCommand(words, token[0], outputs)
            words, outputs = [], []
            while token[0] == "\n" and heredocs:
                end = re.compile(rf"^\t*{heredocs.pop(0)}$", re.MULTILINE).search(text, position)
                position = end.end() if end else len(text)
        redirect = token["redirect"] or ""
    yield SimpleCommand(words, "\n", outputs)
