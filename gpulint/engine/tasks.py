"""The messages between a run and its workers."""

from msgspec import Struct

from gpulint.engine.summaries import Problem
from gpulint.engine.world import Exchange

HANDLER = "gpulint.engine.jobs:Jobs"


class Read(Struct, tag=True, array_like=True):
    """Answered with a `Summary`."""

    path: str
    digest: str
    is_code: bool


class Inspect(Struct, tag=True, array_like=True):
    """Answered with an `Inspection`."""

    path: str


class Inspection(Struct, array_like=True):
    outcome: bytes = b""
    """Encoded; empty if there is a problem."""
    exchanges: list[Exchange] = []
    problem: Problem | None = None
