"""Reports which of the watched lines run."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from types import FrameType
from typing import Any

from gpulint.verify.runtime.events import emit
from gpulint.verify.runtime.patching import around_import
from gpulint.verify.runtime.settings import settings
from gpulint.verify.runtime.sites import INSTALLED

_SLOW_IMPORTS = (
    *("torch._dynamo", "accelerate", "deepspeed", "lightning", "pytorch_lightning", "datasets"),
    *("transformers", "transformers.configuration_utils", "transformers.modeling_utils", "transformers.trainer"),
    *("transformers.activations", "transformers.models.auto.auto_factory"),  # transformers imports its parts lazily
)
_waiting: dict[str, set[int]] = {}
"""The lines that have not run yet, by real path."""
_by_filename: dict[str, set[int] | None] = {}


def install() -> None:
    for name in _SLOW_IMPORTS:
        around_import(name, partial(_import_untraced, name))


def watch() -> None:
    """Starts afresh: every watched line is reported again when it next runs."""
    for path, lines in settings().watched_lines.items():
        _waiting.setdefault(path, set()).update(lines)
    if _waiting:
        threading.settrace(_on_call)
        sys.settrace(_on_call)


def reached() -> list[tuple[str, int]]:
    watched = settings().watched_lines
    return [(path, line) for path, lines in watched.items() for line in lines if line not in _waiting[path]]


@contextmanager
def suspended() -> Iterator[None]:
    """Tracing slows every call, and importing torch makes millions."""
    tracer = sys.gettrace()
    sys.settrace(None)
    try:
        yield
    finally:
        sys.settrace(tracer)


def _import_untraced(name: str, execute: Callable[[], None]) -> None:
    with suspended() if sys.gettrace() is _on_call and _is_unwatched_library(name) else nullcontext():
        execute()


def _is_unwatched_library(name: str) -> bool:
    """The user may have a module of the same name, or be working on the library."""
    file = getattr(sys.modules.get(name.partition(".")[0]), "__file__", None) or ""
    package = os.path.dirname(os.path.realpath(file))
    is_installed = os.path.basename(os.path.dirname(package)) in INSTALLED
    return is_installed and not any(path.startswith(package + os.sep) for path in _waiting)


def _on_call(frame: FrameType, event: str, argument: object) -> Any:
    filename = frame.f_code.co_filename
    if filename not in _by_filename:
        _by_filename[filename] = _waiting.get(os.path.realpath(filename))
    return _on_line if _by_filename[filename] else None


def _on_line(frame: FrameType, event: str, argument: object) -> Any:
    waiting = _by_filename[frame.f_code.co_filename]
    if event == "line" and waiting and frame.f_lineno in waiting:
        waiting.discard(frame.f_lineno)
        emit("line", site=(os.path.realpath(frame.f_code.co_filename), frame.f_lineno))
        if not any(_waiting.values()):
            sys.settrace(None)
    return _on_line
