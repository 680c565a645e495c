"""Calls into the project, followed or not."""

from enum import Enum

from gpulint.analysis.domain.events.base import Event
from gpulint.analysis.domain.frames import Function
from gpulint.analysis.domain.objects import Invocation
from gpulint.analysis.domain.values import Route, Value


class Called(Event):
    """A forward pass, or a function that may name a GPU, gets its arguments, whether or not the call is followed."""

    function: Function
    arguments: dict[str, Value]


class Replayed(Event):
    """A summary stands for a call outside model code, so the function's events tell only of an earlier one."""

    function: Function
    earlier: Route


class Reason(Enum):
    """Why a call into the project was not followed."""

    STEPS = "was reached after the budget of statements had run out"
    DEPTH = "was nested too deeply"
    REPEATS = "had already run with as many other arguments as the budget allows"
    RECURSION = "is recursive"
    IRRELEVANT = "and its arguments do not concern devices or ranks"

    @property
    def is_budget(self) -> bool:
        return self in (Reason.STEPS, Reason.DEPTH, Reason.REPEATS)


class NotFollowed(Event):
    function: Function
    reason: Reason
    may_matter: bool
    """It was given, or may do, something that rules ask about."""

    @property
    def explanation(self) -> str:
        return f"`{self.function.node.name}` {self.reason.value}"


class OptionDeclared(Event):
    flags: list[str]
    call: Invocation
