"""Puts statements under a new header, such as `if rank == 0:`."""

import io
import re
import tokenize
from itertools import pairwise

from gpulint.diagnostics import Edit
from gpulint.edits.lines import REST_OF_LINE, line_start
from gpulint.syntax import nodes

_USUAL_STEP = "    "


def indent_under(module: nodes.Module, header: str, first: nodes.Stmt, last: nodes.Stmt | None = None) -> Edit | None:
    """Indents the statements from `first` to `last` of one block. None if other code shares their lines.

    It is one edit, so that a fix inside waits for the next round: a line that it added now would miss the indentation.
    """
    text, last = module.text, last or first
    places, rest = indentation_places(module, first, last), REST_OF_LINE.match(text, last.end)
    if places is None or rest is None:
        return None
    start = line_start(text, first.start)
    margin = text[start : first.start]
    pieces = (text[one:other] for one, other in pairwise([start, *places, rest.end()]))
    return Edit(module.path, start, rest.end(), f"{margin}{header}\n{step_of(module, margin).join(pieces)}")


def indentation_places(module: nodes.Module, first: nodes.Stmt, last: nodes.Stmt) -> list[int] | None:
    """Where each line of the statements takes one more step. None if other code shares their lines."""
    text = module.text
    start = line_start(text, first.start)
    margin, rest = text[start : first.start], REST_OF_LINE.match(text, last.end)
    if margin.strip(" \t") or rest is None or not _are_siblings(module, first, last):
        return None
    block = text[start : rest.end()]
    in_strings = _lines_in_strings(block)
    if in_strings is None or re.match(r"\s*elif\b", block):
        return None
    places = []
    for number, line in enumerate(block.split("\n"), 1):
        if number not in in_strings and line.strip():
            at = len(margin) if line.startswith(margin) else line.rfind("\f", 0, len(line) - len(line.lstrip())) + 1
            places.append(start + at)
        start += len(line) + 1
    return places


def one_under(module: nodes.Module, statement: nodes.Node, test: str, code: str) -> str:
    """A new `if` with one line in it, to be inserted before a statement."""
    margin = module.text[line_start(module.text, statement.start) : statement.start]
    return f"if {test}:\n{margin}{step_of(module, margin)}{code}"


def _are_siblings(module: nodes.Module, first: nodes.Stmt, last: nodes.Stmt) -> bool:
    around = nodes.enclosing_statements(module, first.start)
    blocks = [module.body, *(block for each in around for block in nodes.blocks_of(each))]
    return first.start <= last.start and any(first in block and last in block for block in blocks)


def step_of(module: nodes.Module, margin: str) -> str:
    """One level of indentation, as the file writes it."""
    if "\t" in margin:
        return "\t"
    for statement in module.body:
        if isinstance(statement, nodes.Compound) and statement.body:
            start = statement.body[0].start
            step = module.text[line_start(module.text, start) : start]
            if step and not step.strip(" " if margin else " \t"):
                return step
    return _USUAL_STEP


def _lines_in_strings(block: str) -> set[int] | None:
    """The lines, from 1, that start inside a string. None for syntax that this Python cannot split into tokens."""
    inside: set[int] = set()
    opened = []
    try:
        for token in tokenize.generate_tokens(io.StringIO(block + "\n").readline):
            kind = tokenize.tok_name[token.type]
            if kind == "STRING" or kind.endswith("STRING_START"):  # from 3.12, an f-string is several tokens
                opened.append(token.start[0])
            if kind == "STRING" or kind.endswith("STRING_END"):
                inside.update(range(opened.pop() + 1, token.end[0] + 1))
            elif kind == "ERRORTOKEN":
                return None
    except (tokenize.TokenError, SyntaxError):
        return None
    return inside
