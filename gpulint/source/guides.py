"""The commands that a README or another guide shows."""

import re

from msgspec.structs import replace

from gpulint.source.launches import Launch, RankCount
from gpulint.source.scripts import script_launches

_CODE = re.compile(
    r"^[ \t]*(?:(?:\d+\.|[-*])[ \t]+)?(?P<fence>`{3,}|~~~(?!~))[^\n`]*\n(?P<fenced>[\s\S]*?)^[ \t]*(?P=fence)"
    r"|<pre>(?:<code>)?(?P<tagged>(?:[^<]|<(?!/?pre>|/code>))*)</(?:pre|code)>"
    r"|(?<=\n\n)(?P<indented>(?:(?:  |\t)(?![^\n]*`)[^\n]*\n)+)"
    r"|`(?P<inline>[^`\n]+)`"
    r"|^(?P<bare>(?:\w+=\S+ +)*(?:torchrun |python[\d.]* -m torch\.distributed\.)(?:\\\n|[^\n`])*)",
    re.MULTILINE,
)
_QUOTE_MARK = re.compile(r"^> ?", re.MULTILINE)
_PROMPT = re.compile(r"^[ \t]*[$!%>] ?(?=[A-Za-z])(?![A-Z_]+\b(?!=))", re.MULTILINE)
_LOOSE_CONTINUATION = re.compile(r"\\[ \t]+$", re.MULTILINE)
_PLACEHOLDER = re.compile(r"(?<!<)<[A-Za-z#][\w .,/#-]*(?<! )>")
"""As in `--master_port=<port> train.py`, which a shell would take for redirections."""
_RUNS_PYTHON = re.compile(r"\.py\b|[ \t](?:-m|--module)\b")


def documented_launches(text: str) -> list[Launch]:
    """A block's language is not asked, since guides call their commands anything, even Python."""
    blocks = (found[found.lastgroup or 0] for found in _CODE.finditer(_QUOTE_MARK.sub("", text) + "\n"))
    found = (each for code in blocks if _RUNS_PYTHON.search(code) for each in script_launches(_as_script(code)))
    return [
        replace(each, mask=None, is_example=True) for each in found if each.is_alone or each.ranks is RankCount.SEVERAL
    ]


def _as_script(code: str) -> str:
    return _PLACEHOLDER.sub("${_}", _LOOSE_CONTINUATION.sub(r"\\", _PROMPT.sub("", code)))
