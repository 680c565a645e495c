"""The events that the user's processes append to the run's log, as the supervisor reads them."""

import json
from typing import Literal

import msgspec
from msgspec import Struct

Site = tuple[str, int]
"""A real path and a line."""
Fingerprint = tuple[str, list[str]]
"""A tensor's shape and dtype, and three sums over it."""
Status = Literal["passed", "failed", "not-run"]


class Failure(Struct):
    code: str | None
    message: str
    help: str
    site: Site | None
    related: list[tuple[Site, str]] = []


class Crash(Struct):
    summary: str
    site: Site | None
    finding: Failure | None
    suspect: Failure | None
    cause: Literal["no-torch", "echo", "limit", ""]


class Event(Struct, tag_field="kind"):
    pid: int


class ProcessStarted(Event, tag="process"):
    pass


class ProcessEnded(Event, tag="exit"):
    pass


class TorchImported(Event, tag="torch"):
    backend: str
    version: str


class Unavailable(Event, tag="unavailable"):
    reason: str


class Failed(Event, tag="failure"):
    finding: Failure


class Crashed(Event, tag="crash"):
    crash: Crash


class GivingUp(Event, tag="giving-up"):
    """`sys.exit` with a bad status, which may yet be caught."""

    crash: Crash | None = None


class Note(Event, tag="note"):
    text: str


class LineRan(Event, tag="line"):
    site: Site


class Step(Event, tag="step"):
    number: int
    last: bool


class Usage(Event, tag="usage"):
    cards: dict[str, tuple[int, int]]
    """Operations and peak bytes."""
    hardware: str | None


class Values(Event, tag="values"):
    series: str
    values: list[Fingerprint]


class Collective(Event, tag="collective"):
    job: str
    group: str
    members: list[int]
    rank: int
    operation: str
    site: Site | None
    unwinding: Crash | None
    """The exception that was being handled, as in `finally: dist.barrier()`."""
    payload: str | None = None
    peer: int | None = None
    card: str | None = None
    placed_at: Site | None = None


class LeftJob(Event, tag="left"):
    site: Site | None
    well: bool


class Pulse(Event, tag="pulse"):
    pass


class Gradients(Event, tag="gradients"):
    key: str
    rank: int
    step: int
    size: str
    site: Site | None
    bypassed_at: Site | None
    wrapped_at: Site | None
    unused: str | None
    """A parameter without a gradient, which keeps DDP from averaging the others."""


class Saved(Event, tag="saved"):
    path: str
    site: Site | None


class ModelsLeft(Event, tag="models"):
    names: list[str]
    """The first is about to run."""


class ModelChecked(Event, tag="check"):
    model: str
    setting: str
    status: Status
    site: Site | None = None
    reason: str = ""
    findings: list[Failure] = []
    values: list[Fingerprint] = []
    lines: list[Site] = []


_AnyEvent = (
    ProcessStarted
    | ProcessEnded
    | TorchImported
    | Unavailable
    | Failed
    | Crashed
    | GivingUp
    | Note
    | LineRan
    | Step
    | Usage
    | Values
    | Collective
    | LeftJob
    | Pulse
    | Gradients
    | Saved
    | ModelsLeft
    | ModelChecked
)


def decode(line: bytes) -> Event:
    """msgspec's own decoder refuses the lone surrogates of a file name that is not UTF-8."""
    event: Event = msgspec.convert(json.loads(line), _AnyEvent)
    return event
