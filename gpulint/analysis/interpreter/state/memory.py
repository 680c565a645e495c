"""What a trace remembers of the functions that it has run, and how much more it may run."""

from msgspec import Struct

from gpulint.analysis.domain.events.ranks import Collective
from gpulint.analysis.domain.events.training import GradientsSpent
from gpulint.analysis.domain.values import Input, Route, Value
from gpulint.syntax import nodes


class CallSummary(Struct):
    """What a call did, for a later one with the same kind of arguments."""

    result: Value
    inputs: dict[str, Input]
    collectives: list[Collective]
    backward_passes: int
    spent: GradientsSpent | None
    """The first thing that it did with gradients."""
    arguments: dict[str, Value]
    """Kept alive because their identities are part of the summary's key."""
    calls_wrapper: bool
    route: Route
    """The way to the call that was run."""
    ends_other_ranks: bool
    """Only some ranks return from it. The rest exit."""


class Memory(Struct, eq=False):
    summaries: dict[object, CallSummary] = {}
    runs: dict[nodes.FunctionDef, int] = {}
    partly_run: set[nodes.FunctionDef] = set()
    """Functions with a branch that their caller's arguments ruled out."""
    no_tensors: dict[nodes.FunctionDef, set[str]] = {}
    epoch: int = 0
    """Counts the changes of state that make earlier summaries stale."""


class Budget(Struct, eq=False):
    """Each entry point has its own."""

    steps_left: int
    follows_all: bool = False
    """The code drives a run, so that every call is worth following."""
    for_collectives: bool = False
    """The run only serves to list a function's collectives."""
