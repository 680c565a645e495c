"""Appends one JSON line per event to the run's log. `gpulint.verify.events` has the schema."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn, TypedDict

from gpulint.verify.runtime.settings import EVENTS_FILE, run_folder
from gpulint.verify.runtime.sites import Site

ACCOUNT = "_gpulint_finding"
"""The attribute of an exception of our own that holds its finding."""


class Finding(TypedDict):
    code: str | None
    message: str
    help: str
    site: Site | None
    related: list[tuple[Site, str]]


def finding(
    code: str | None, message: str, help: str, site: Site | None, related: Sequence[tuple[Site | None, str]] = ()
) -> Finding:
    located = [(place, text) for place, text in related if place]
    return Finding(code=code, message=message, help=help, site=site, related=located)


def emit(kind: str, **fields: Any) -> None:
    line = json.dumps({"kind": kind, "pid": os.getpid(), **fields}) + "\n"
    # Opened each time, since programs fork and close descriptors. One appending write keeps lines whole.
    try:
        descriptor = os.open(os.path.join(run_folder(), EVENTS_FILE), os.O_WRONLY | os.O_APPEND)
    except FileNotFoundError:
        return  # the run is over
    try:
        os.write(descriptor, line.encode())
    finally:
        os.close(descriptor)


on_giving_up: list[Callable[[str], None]] = []


def give_up(reason: str) -> NoReturn:
    for listener in on_giving_up:
        listener(reason)
    emit("unavailable", reason=reason)
    os._exit(2)


_reported: set[tuple[str | None, Site | None]] = set()
_collectors: list[list[Finding]] = []


def report_failure(failure: Finding) -> None:
    if _collectors:
        _collectors[-1].append(failure)
    elif (failure["code"], failure["site"]) not in _reported:
        _reported.add((failure["code"], failure["site"]))
        emit("failure", finding=failure)


@contextmanager
def collected_failures() -> Iterator[list[Finding]]:
    """Diverts failures from the log, for a caller that files them under one of several checks."""
    _collectors.append([])
    try:
        yield _collectors[-1]
    finally:
        _collectors.pop()


class StepsDone(SystemExit):
    """Ends the program as `sys.exit(0)` would, so that its `finally` blocks run."""
