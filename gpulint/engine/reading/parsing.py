"""Guards the parser, and words its refusals."""

import symtable
import warnings
from collections.abc import Callable
from typing import TypeVar

import libcst

from gpulint.engine.reading import syntax_errors
from gpulint.source import limits
from gpulint.source.document import Document
from gpulint.source.kinds import is_notebook
from gpulint.source.positions import LineIndex
from gpulint.source.units import Unit
from gpulint.source.unreadable import Unreadable

T = TypeVar("T")


def units_within_limits(document: Document) -> dict[str, Unit]:
    """Raises `Unreadable`."""
    try:
        units = document.units
    except Unreadable as error:
        conflict = syntax_errors.merge_conflict("\n".join(document.lines())) if is_notebook(document.path) else None
        raise conflict or error from None
    for unit in units.values():
        limits.enforce(unit.text)
    return units


def by_python(parse: Callable[[str, str, str], T], text: str) -> T | None:
    """A tenth of libcst's time. None decides nothing, for the text may be newer than this interpreter."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return parse(text, "<module>", "exec")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def parsed(unit: Unit, parse: Callable[[str], T]) -> T:
    """Raises `Unreadable`, placed in the user's file."""
    try:
        return parse(unit.text)
    except RecursionError:
        raise limits.too_deep() from None
    except libcst.ParserSyntaxError as refusal:
        error = syntax_errors.explain(unit.text, max(1, refusal.raw_line), refusal.raw_column + 1, refusal.message)
    except libcst.CSTValidationError as refusal:
        error = syntax_errors.explain(unit.text, 1, 1, str(refusal))
    error.cell, error.line, error.column = unit.position(LineIndex(unit.text).offset(error.line, error.column))
    raise error


def refusal_of(document: Document) -> Unreadable | None:
    try:
        for unit in units_within_limits(document).values():
            if by_python(symtable.symtable, unit.text) is None:
                parsed(unit, libcst.parse_module)
    except Unreadable as error:
        return error.with_traceback(None)
    return None
