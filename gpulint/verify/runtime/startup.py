"""Prepares a Python process before any of the user's code runs, and finishes the job when it imports torch."""

import random
from collections.abc import Callable

from gpulint.verify.runtime import exits, lines, overlay, visibility
from gpulint.verify.runtime.events import emit
from gpulint.verify.runtime.patching import after_import, around_import
from gpulint.verify.runtime.settings import settings


def start() -> None:
    overlay.install()
    emit("process")
    exits.install()
    visibility.install()
    around_import("torch", _import_torch)
    if (seed := settings().seed) is not None:
        random.seed(seed)
        after_import("numpy.random", lambda module: module.seed(seed))
    lines.watch()


def _import_torch(execute: Callable[[], None]) -> None:
    with lines.suspended():
        execute()
        from gpulint.verify.runtime import attach

        attach.attach()
