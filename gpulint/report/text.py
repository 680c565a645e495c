"""Text for every format. Above all, it makes source text and file names safe to print."""

import re

from gpulint.findings import Location
from gpulint.paths import display_path

# Controls, line separators, what reorders text, and the bytes of names that are not UTF-8. Tabs pass.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# CI runners obey `##[command]` and `##vso[command]` anywhere in a line of the log, and `::command::` at its start.
_COMMAND = re.compile(r"(##(?:vso)?)\[|^(\s*:):(?=\S.*::)", re.IGNORECASE)


def printable(line: str) -> str:
    """One line in which nothing acts on a terminal or a CI runner. What would is spelled as a Python escape."""
    return without_commands(_UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], line))


def without_commands(line: str) -> str:
    return _COMMAND.sub(lambda match: rf"{match[1]}\x5b" if match[1] else rf"{match[2]}\x3a", line)


def place(location: Location) -> str:
    """`train.py:22:11`, or `train.ipynb:cell 3:2:11`."""
    path = display_path(location.path)
    if path.lstrip().startswith(":"):  # the colons that follow could complete a workflow command
        path = f"./{path}"
    cell = "" if location.cell is None else f"cell {location.cell}:"
    return printable(f"{path}:{cell}{location.line}:{location.column}")


def count(number: int, noun: str) -> str:
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {noun}{'es' if noun.endswith('x') else 's'}"


def dump_json(value: object) -> str:
    """Pure ASCII that decodes to exactly `value`, and holds no command for a CI runner."""
    import json

    return json.dumps(value, indent=2).replace("##", r"#\u0023") + "\n"
