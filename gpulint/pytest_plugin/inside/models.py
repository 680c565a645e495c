"""The `gpulint_verify` fixture: the three placements of `gpulint verify models.py:Net`, as an assertion."""

import os
import sys
from pathlib import Path
from typing import Any

from gpulint.config.settings import Configuration
from gpulint.report.style import Style
from gpulint.verify import events, selection
from gpulint.verify.harness.inputs import Inputs
from gpulint.verify.harness.request import Request
from gpulint.verify.harness.trials import Model
from gpulint.verify.judging import without_flags
from gpulint.verify.reports.text import TextReport
from gpulint.verify.results import Check, Result
from gpulint.verify.runtime.settings import EVENTS_FILE, run_folder


def assert_passes(model: Any, /, *args: Any, **kwargs: Any) -> None:
    __tracebackhide__ = True
    if not callable(model):
        raise TypeError(f"gpulint_verify takes an `nn.Module`, or what builds one, not a {type(model).__name__}")
    name = getattr(model, "__name__", type(model).__name__)
    with Path(run_folder(), EVENTS_FILE).open("rb") as log:
        log.seek(0, os.SEEK_END)
        inputs = Inputs(args, kwargs) if args or kwargs else None
        Model(name, model, sys.modules[__name__], Request("", must_train=True)).check(inputs)
        logged = map(events.decode, log)
        result = Result([_as_check(each) for each in logged if isinstance(each, events.ModelChecked)])
    selection.hide(Configuration(), result)
    if first := next((check for check in result.checks if check.status != "passed"), None):
        why = "was not verified" if first.status == "not-run" else f"fails with {first.failures[0].code or 'an error'}"
        raise AssertionError(f"{first.name} {why}\n\n{TextReport(Style()).of_checks(result).rstrip()}")


def _as_check(event: events.ModelChecked) -> Check:
    name, reason = f"{event.model} {event.setting}".rstrip(), without_flags(event.reason)
    if reason != event.reason:
        reason += ". Call `gpulint_verify(model, *inputs)` with a built model and a batch that fits it"
        reason += ", or with `model.eval()` if that batch is not for training"
    return Check(name, event.status, event.findings, reason, event.site, finished=bool(event.values))
