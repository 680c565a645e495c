"""The commands that a README or another guide shows."""

import re

from msgspec.structs import replace

from gpulint.source.launches import Launch
from gpulint.source.scripts import script_launches

_CODE = re.compile(
    r"^[ \t]*(?P<fence>```|~~~(?!~))[^\n`]*\n(?P<fenced>[\s\S]*?)^[ \t]*(?P=fence)"
    r"|<pre>(?:<code>)?(?P<tagged>(?:[^<]|<(?!/?pre>|/code>))*)</(?:pre|code)>"
    r"|(?<=\n\n)(?P<indented>(?:(?: {3}|\t)(?![^\n]*`)[^\n]*\n)+)"
    r"|`(?P<inline>[^`\n]+)`",
    re.MULTILINE,
)
_PLACEHOLDER = re.compile(r"(?<!<)<[A-Za-z][\w ./-]*(?<! )>")
"""As in `--master_port=<port> train.py`, which a shell would take for redirections."""
_RUNS_PYTHON = re.compile(r"[ \t](?:\S+\.py|-m|--module)\b")


def documented_launches(text: str) -> list[Launch]:
    """A block's language is not asked, since guides call their commands anything, even Python."""
    blocks = (found[found.lastgroup or 0] for found in _CODE.finditer(f"{text}\n"))
    scripts = (_PLACEHOLDER.sub("${_}", code) for code in blocks if _RUNS_PYTHON.search(code))
    found = (each for script in scripts for each in script_launches(script))
    return [replace(each, mask=None, is_example=True) for each in found]
