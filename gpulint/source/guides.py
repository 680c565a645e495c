"""The commands that a README or another guide shows."""

import re

from msgspec.structs import replace

from gpulint.source.launches import Launch
from gpulint.source.scripts import script_launches

_CODE = re.compile(
    r"^[ \t]*```[^\n`]*\n(?P<fenced>[\s\S]*?)^[ \t]*```"
    r"|(?<=\n\n)(?P<indented>(?:(?: {3}|\t)(?![^\n]*`)[^\n]*\n)+)"
    r"|`(?P<inline>[^`\n]+)`",
    re.MULTILINE,
)
_RUNS_PYTHON = re.compile(r"[ \t](?:\S+\.py|-m|--module)\b")


def documented_launches(text: str) -> list[Launch]:
    """A block's language is not asked, since guides call their commands anything, even Python."""
    blocks = (found["fenced"] or found["indented"] or found["inline"] or "" for found in _CODE.finditer(f"{text}\n"))
    found = (each for code in blocks if _RUNS_PYTHON.search(code) for each in script_launches(code))
    return [replace(each, mask=None, is_example=True) for each in found]
