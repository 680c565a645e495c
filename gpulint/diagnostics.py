"""What the rules say about a project, placed by character offsets.

An offset counts characters of a module's Python text: decoded, without a BOM, with `\\n` line ends.
"""

from enum import Enum

from msgspec import Struct


class Severity(str, Enum):
    ERROR = "error"
    WARNING = "warning"
    NOTE = "note"


class Safety(str, Enum):
    SAFE = "safe"
    UNSAFE = "unsafe"


class Span(Struct, frozen=True, order=True, array_like=True, gc=False):
    path: str
    start: int
    end: int


class Related(Struct, frozen=True, array_like=True):
    span: Span
    message: str


class Edit(Struct, frozen=True, order=True, array_like=True):
    """Replaces `start:end` of a module. Two fixes may share one identical edit."""

    path: str
    start: int
    end: int
    text: str


class Fix(Struct, frozen=True, array_like=True):
    safety: Safety
    title: str
    edits: tuple[Edit, ...]
    open_conditions: tuple[str, ...] = ()
    """What would have to be true for an unsafe fix to be harmless."""


class Diagnostic(Struct, frozen=True):
    code: str
    severity: Severity
    span: Span
    statement: tuple[int, int]
    """Where the enclosing statement (a compound one's header) starts and ends: suppressions may sit there."""
    message: str
    help: str
    related: tuple[Related, ...] = ()
    fix: Fix | None = None
