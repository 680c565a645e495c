"""Finds the user's own lines in a stack."""

import linecache
import os
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import FrameType

from gpulint.verify.runtime.settings import CURRENT_TEST, settings

Site = tuple[str, int]

_STANDARD_LIBRARY = os.path.dirname(os.path.realpath(os.__file__)) + os.sep
_OURS = str(Path(__file__).resolve().parents[2]) + os.sep
INSTALLED = {"site-packages", "dist-packages"}
_MODEL_ENTRIES = {"forward", "training_step", "validation_step", "test_step", "predict_step"}
_SCRIPTS = os.path.realpath(os.path.dirname(sys.executable))


@cache
def user_path(filename: str) -> str | None:
    """The real path of a file of the user's; None for libraries, launchers and generated code."""
    if filename.startswith("<"):
        return None
    path = os.path.realpath(filename)
    if path in settings().user_files:
        return path
    foreign = path.startswith((_STANDARD_LIBRARY, _OURS)) or os.path.dirname(path) == _SCRIPTS
    return None if foreign or INSTALLED.intersection(path.split(os.sep)) else path


def is_our_file(filename: str) -> bool:
    return os.path.realpath(filename).startswith(_OURS)


def is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("gpulint.")


def stack() -> Iterator[FrameType]:
    """The calling frames, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def site_of(frame: FrameType, line: int | None = None) -> Site | None:
    path = user_path(frame.f_code.co_filename)
    return (path, line or frame.f_lineno or 0) if path else None


def user_site() -> Site | None:
    """The innermost line of the user's that is running."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if path := user_path(frame.f_code.co_filename):
            return path, frame.f_lineno or 0
        frame = frame.f_back
    return None


class Backward:
    """The autograd engine's own threads have no Python stack."""

    called_at: Site | None = None


def current_test() -> str | None:
    """pytest names the running test and its phase in a variable, which the test's own processes inherit."""
    return os.environ.get(CURRENT_TEST, "").rpartition(" (")[0] or None


def in_model() -> bool:
    return any(frame.f_code.co_name in _MODEL_ENTRIES for frame in stack())


def owner_of(frame: FrameType) -> object:
    """The `self` of a method's frame."""
    code = frame.f_code
    return frame.f_locals.get("self") if code.co_argcount and code.co_varnames[0] == "self" else None


def source_at(site: Site | None) -> str:
    return linecache.getline(*site).strip() if site else ""
