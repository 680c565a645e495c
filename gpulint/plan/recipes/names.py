"""Writes lists of modules' names."""

import re
from collections.abc import Sequence
from itertools import groupby

from gpulint.plan.estimating.timeline import parent_of

_WIDTH = 116


def listed(paths: Sequence[str]) -> str:
    """A list of names, with numbered neighbours as a range."""
    items = []
    numbered = ((parent_of(each), each.rpartition(".")[2], each) for each in paths)
    for key, group in groupby(enumerate(numbered), lambda pair: _run_of(*pair)):
        run = [each for _, each in group]
        if key is None or len(run) < 4:
            items += [f'"{path}"' for _, _, path in run]
        else:
            prefix = f"{run[0][0]}." if run[0][0] else ""
            start = "" if run[0][1] == "0" else f"{run[0][1]}, "
            items.append(f'*(f"{prefix}{{n}}" for n in range({start}{int(run[-1][1]) + 1}))')
    return f"[{', '.join(items)}]"


def _run_of(position: int, entry: tuple[str, str, str]) -> tuple[str, int] | None:
    return (entry[0], int(entry[1]) - position) if entry[1].isdecimal() else None


def wrapped(line: str, margin: str) -> str:
    """Breaks a long line between its quoted names."""
    lines = [""]
    for piece in re.split(r'(?<=,) (?=")', line):
        if lines[-1] and len(lines[-1]) + len(piece) > _WIDTH:
            lines.append(margin + piece)
        else:
            lines[-1] += f" {piece}" if lines[-1] else piece
    return "\n".join(lines)


def loop_over(paths: Sequence[str], body: str, margin: str = "    ") -> str:
    """Nothing if there are no names."""
    heading = wrapped(f"{margin}for name in {listed(paths)}:", margin + " " * 8)
    return f"{heading}\n{margin}    {body}\n" if paths else ""
