"""The messages between a run and its workers."""

from msgspec import Struct

from gpulint.engine.reading.summaries import Problem
from gpulint.engine.world import Exchange

HANDLER = "gpulint.engine.workers.jobs:Jobs"


class Read(Struct, tag=True, array_like=True):
    """Answered with a `Summary`."""

    path: str
    digest: str
    is_code: bool


class Check(Struct, tag=True, array_like=True):
    """Answered with a `Checked`."""

    path: str


class Checked(Struct, array_like=True):
    outcome: bytes = b""
    """Encoded; empty if there is a problem."""
    exchanges: list[Exchange] = []
    problem: Problem | None = None
