"""Runs the parser and the analysis as they need: on a deep stack, with the cycle collector off."""

import gc
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")
_STACK_BYTES = 240 * 1024 * 1024  # only address space until used; Windows refuses 256 MB
_RECURSION_LIMIT = 20_000
_FIRST_FRAME_SLOTS = 2**17
"""CPython keeps frames in 16 kB blocks, and maps and unmaps one each time that recursion crosses an edge. A frame
just over 1 MB gets a block of 2 MB, whose other half then holds the frames above it."""


@contextmanager
def collector_off() -> Iterator[None]:
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def on_deep_stack(function: Callable[[], T]) -> T:
    results: list[T] = []
    errors: list[BaseException] = []

    def run() -> None:
        try:
            results.append(function())
        except BaseException as error:
            errors.append(error)

    run.__code__ = run.__code__.replace(co_stacksize=_FIRST_FRAME_SLOTS)
    thread = threading.Thread(target=run, daemon=True)  # so that Ctrl-C need not wait for it
    limit, stack = sys.getrecursionlimit(), threading.stack_size(_STACK_BYTES)
    sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
    try:
        with collector_off():
            thread.start()
            thread.join()
    finally:
        threading.stack_size(stack)
        if not thread.is_alive():  # lowering the limit under a deep thread would abort the interpreter
            sys.setrecursionlimit(limit)
    if errors:
        raise errors[0]
    return results[0]
