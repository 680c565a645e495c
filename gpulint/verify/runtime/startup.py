"""Prepares a Python process before any of the user's code runs, and finishes the job when it imports torch."""

from collections.abc import Callable

from gpulint.verify.runtime.devices import visibility
from gpulint.verify.runtime.events import emit
from gpulint.verify.runtime.patching import around_import
from gpulint.verify.runtime.process import (
    alone,
    exits,
    folders,
    kernels,
    lines,
    nodes,
    overlay,
    seeds,
    tracebacks,
    undoing,
)


def start() -> None:
    overlay.install()
    emit("process")
    for part in (alone, nodes, tracebacks, exits, visibility, folders, seeds, kernels, undoing, lines):
        part.install()
    around_import("torch", _import_torch)
    lines.watch()


def _import_torch(execute: Callable[[], None]) -> None:
    with lines.suspended():
        execute()
        from gpulint.verify.runtime import attach

        attach.attach()
