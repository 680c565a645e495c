"""Lets a run that is told to end remove its temporary files first."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class _Terminated(BaseException):
    """Like `KeyboardInterrupt`, it passes every `except Exception`."""


@contextmanager
def unwinding() -> Iterator[None]:
    """The process still dies of the signal, as its parent expects, but after every `finally` has run."""
    process = os.getpid()
    received: list[int] = []
    handled = []

    def unwind(number: int, frame: object) -> None:
        if os.getpid() != process:  # a forked worker must not run its parent's clean-up
            os._exit(128 + number)
        received.append(number)
        if len(received) == 1:  # a second signal must not cut the clean-up short
            raise _Terminated

    try:
        with suppress(ValueError):  # only the main thread may handle signals
            for number in _SIGNALS:
                if signal.getsignal(number) == signal.SIG_DFL:
                    signal.signal(number, unwind)
                    handled.append(number)
        yield
    finally:
        for number in handled:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])
            raise SystemExit(128 + received[0])  # a container's first process is immune to it
