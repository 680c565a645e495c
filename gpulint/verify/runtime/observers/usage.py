"""Reports the work and the peak tensor memory of each GPU."""

import os
import time

from gpulint.verify.runtime import machine, visibility
from gpulint.verify.runtime.events import emit
from gpulint.verify.runtime.placement import usage

_last_report = 0.0


def report() -> None:
    global _last_report
    _last_report = time.monotonic()
    if visibility.has_started():
        cards = {card: (usage[gpu].operations, usage[gpu].peak_bytes) for gpu, card in enumerate(visibility.cards())}
        emit("usage", cards=cards, hardware=machine.hardware_name())


def report_now_and_then() -> None:
    """For a process that may be killed before it can report."""
    if time.monotonic() - _last_report > 0.5:
        report()


os.register_at_fork(after_in_child=usage.clear)
