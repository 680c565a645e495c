"""Ranks communicate, or part ways."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from gpulint.analysis.domain.events.base import Event
from gpulint.analysis.domain.frames import Frame
from gpulint.analysis.domain.objects import Context, Invocation, Wrap
from gpulint.analysis.domain.values import Either, Happened, RankTest, Value
from gpulint.semantic.hierarchy import Class
from gpulint.syntax.sites import Site


class Collective(Struct, eq=False):
    operation: str
    site: Site
    context: Context
    """That of the first call in `through`, if there is one; likewise `frame`."""
    frame: Frame
    reportable: bool = True
    """False for a subgroup's, or one known by its name alone: it can match another but is never reported."""
    through: tuple[Site, ...] = ()
    """The calls that lead to it, outermost first."""
    wrap: Wrap | None = None
    optional: bool = False
    """A function on the way performs it only under a test whose answer is unknown."""
    only_under: str = ""
    """The way of sharding, used or offered by the project, without which it does not communicate."""
    no_grad: bool = False
    """Gradients are off at `site`."""

    @property
    def is_by_wrapper(self) -> bool:
        return self.wrap is not None or self.operation == "backward"

    @property
    def exchanges_values(self) -> bool:
        return not self.is_by_wrapper and self.operation not in ("barrier", "new_group", SHUFFLE)


UNNAMED_COLLECTIVE = "some collective"
SHUFFLE = "shuffle"
"""The broadcast with which a prepared loader begins a pass. Only another loader's can answer it."""


Exit = Literal["return", "break", "continue", "raise"]


class Split(Event):
    """Ranks part ways at a test."""

    test: RankTest
    passing: list[Collective]
    """Performed only where the test holds."""
    failing: list[Collective]
    exit: Exit | None = None
    """How one side leaves early."""
    exit_site: Site | None = None
    is_possible: bool = False
    """That side leaves only if a further test says so."""
    is_loop: bool = False
    """The test is whether a loop has items left."""


class Exchanged(Event):
    """Ranks exchange values, or may. Barriers and what wrappers do by themselves do not count."""


class Waited(Event):
    """A collective, or a call that performs one, or anything else by which a rank may wait for another."""

    collectives: Sequence[Collective] = ()


class Picked(Event):
    """A process reads its clock, or picks a name or a number, for itself. The result's mark has the same site."""


class PortSet(Event):
    """`MASTER_PORT` is assigned."""

    port: Value


class GroupStarted(Event):
    is_nccl: bool
    call: Invocation


class GroupCall(Event):
    """A call of `torch.distributed` that needs the process group."""

    operation: str
    call: Invocation
    is_world: bool
    group_ended: Happened | None


class HostCollective(Event):
    """A collective is handed a tensor that is on the CPU."""

    tensor: Value
    group: Happened | None
    framework: bool


class CopiesGathered(Event):
    """All ranks' tensors are gathered in a way that autograd does not see."""

    given: Value
    buffers: Site | None
    """The argument that receives them, unless they are returned."""


class GatherApplied(Event):
    """An autograd function that gathers from all ranks is applied."""

    cls: Class


class FrameworkGather(Event):
    """A framework joins all ranks' tensors, which must be of one size."""

    given: Value


class AbsentUsed(Event):
    """What some ranks lack is read, or what they hold None in is used as an object."""

    value: Either
