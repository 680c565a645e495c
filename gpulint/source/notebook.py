"""Jupyter's file format: reading cells, and editing them within the JSON text."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from gpulint.source.unreadable import Unreadable

Splice = tuple[int, int, str]
"""Start, end and the text that replaces them."""

_REPAIR = "Repair the notebook in Jupyter or restore it from version control, or exclude it."
_BETWEEN_VALUES = re.compile(r"[\s,:]*")
_ONE_CHARACTER = re.compile(r"(?i)\\ud[89ab]..\\ud[c-f]..|(?-i:\\u)....|\\.|[^\\]")
_CELL_TYPES = ("code", "markdown", "raw", "heading")
_DECODER = json.JSONDecoder()


def code_cells(text: str) -> dict[int, str]:
    """The source of each code cell by its number among all cells, from 1. Empty for other languages."""
    notebook = _load(text)
    if not _is_python(notebook.get("metadata")):
        return {}
    cells = {}
    for number, cell in enumerate(notebook["cells"], 1):
        if not isinstance(cell, dict) or "cell_type" not in cell:
            raise Unreadable(f"The notebook is broken: cell {number} has no `cell_type`", _REPAIR)
        if cell["cell_type"] not in _CELL_TYPES:
            raise Unreadable(f"The notebook is broken: cell {number} has an unknown `cell_type`", _REPAIR)
        if cell["cell_type"] != "code":
            continue
        source = cell.get("source")
        if isinstance(source, list) and all(isinstance(line, str) for line in source):
            source = "".join(source)
        if not isinstance(source, str):
            raise Unreadable(f"The notebook is broken: the `source` of cell {number} is not text", _REPAIR)
        if _is_python(cell.get("metadata")):
            # JSON can spell half a surrogate pair, which no encoding can hold.
            cells[number] = source if source.isascii() else re.sub("[\ud800-\udfff]", "\ufffd", source)
    return cells


def execution_counts(text: str) -> dict[int, int]:
    """By the number of each cell that has run, in a notebook that `code_cells` has read."""
    counts = (cell.get("execution_count") if isinstance(cell, dict) else None for cell in _load(text)["cells"])
    return {number: count for number, count in enumerate(counts, 1) if type(count) is int and 0 < count < 2**31}


def json_splices(text: str, by_cell: dict[int, list[Splice]]) -> list[Splice]:
    """Turns splices of cells' sources into splices of the notebook's text."""
    cells = _member(text, text.index("{"), "cells")
    splices: list[Splice] = []
    for number, (start, _) in enumerate(_children(text, cells), 1):
        if number in by_cell:
            splices += _source_splices(text, _member(text, start, "source"), by_cell[number])
    return splices


def _load(text: str) -> dict[str, Any]:
    if not text.strip():
        raise Unreadable("The notebook is broken: the file is empty", _REPAIR)
    try:
        notebook = json.loads(text)
    except json.JSONDecodeError as error:
        reason = error.msg.removesuffix(" at").removesuffix(" starting")
        message = f"The notebook is not valid JSON: {reason[0].lower()}{reason[1:]}"
        raise Unreadable(message, _REPAIR, error.lineno, error.colno) from None
    except (RecursionError, ValueError):
        raise Unreadable("The notebook's JSON is nested too deeply or holds too long a number", _REPAIR) from None
    if isinstance(notebook, dict) and "worksheets" in notebook:
        raise Unreadable(
            "The notebook has format 3 or older, and only format 4 is read",
            "Convert it with `jupyter nbconvert --to notebook --inplace`.",
        )
    if not isinstance(notebook, dict) or not isinstance(notebook.get("cells"), list):
        raise Unreadable("The notebook is broken: it has no list of `cells`", _REPAIR)
    return notebook


def _is_python(metadata: object) -> bool:
    for section, key in (("language_info", "name"), ("kernelspec", "language"), ("vscode", "languageId")):
        values = metadata.get(section) if isinstance(metadata, dict) else None
        language = values.get(key) if isinstance(values, dict) else None
        if language and isinstance(language, str):
            return "python" in language.lower()
    return True


def _children(text: str, start: int) -> Iterator[tuple[int, int]]:
    """Where each item of the array at `start` lies; for an object, its keys and values in turn."""
    position = start + 1
    while True:
        gap = _BETWEEN_VALUES.match(text, position)
        assert gap
        if text[gap.end()] in "]}":
            return
        position = _DECODER.raw_decode(text, gap.end())[1]
        yield gap.end(), position


def _member(text: str, start: int, name: str) -> int:
    children = list(_children(text, start))
    pairs = zip(children[::2], children[1::2], strict=True)
    return {json.loads(text[slice(*key)]): value[0] for key, value in pairs}[name]


def _source_splices(text: str, start: int, splices: Sequence[Splice]) -> Iterator[Splice]:
    is_list = text[start] == "["
    strings = list(_children(text, start)) if is_list else [(start, _DECODER.raw_decode(text, start)[1])]
    # Where each character of the source is spelt, and then where the source ends.
    spelt = [match.start() for first, end in strings for match in _ONE_CHARACTER.finditer(text, first + 1, end - 1)]
    spelt.append(strings[-1][1] - 1)
    separator = text[strings[0][1] : strings[1][0]] if len(strings) > 1 else "," + text[start + 1 : strings[0][0]]
    for first, end, new in splices:
        lines = re.findall(r"[^\n]*\n|[^\n]+", new) if is_list else [new]
        if is_list and new.endswith("\n"):
            lines.append("")
        escaped = (json.dumps(line, ensure_ascii=text.isascii())[1:-1] for line in lines)
        yield spelt[first], spelt[end], f'"{separator}"'.join(escaped)
