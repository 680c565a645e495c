"""Diagnostics as users see them: placed by line and column, both from 1, columns in characters."""

from msgspec import Struct

from gpulint.diagnostics import Safety, Severity


class Location(Struct, frozen=True, array_like=True):
    path: str
    """Absolute."""
    cell: int | None
    """The notebook cell, from 1; lines then count from the start of that cell."""
    line: int
    column: int
    end_line: int
    end_column: int


class RelatedLocation(Struct, frozen=True, array_like=True):
    location: Location
    message: str


class LocatedEdit(Struct, frozen=True, array_like=True):
    location: Location
    text: str


class LocatedFix(Struct, frozen=True, array_like=True):
    safety: Safety
    title: str
    edits: tuple[LocatedEdit, ...]
    open_conditions: tuple[str, ...] = ()


class Finding(Struct, frozen=True):
    code: str
    severity: Severity
    location: Location
    message: str
    help: str
    related: tuple[RelatedLocation, ...] = ()
    fix: LocatedFix | None = None
