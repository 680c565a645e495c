"""What a trace records."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple, TypeVar

from gpulint.migrate.tracing.domain.marks import Marks
from gpulint.migrate.tracing.domain.values import Cells, Frame, Object, Thing, Value
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


class Step(NamedTuple):
    """A statement that is running."""

    site: Site
    frame: Frame


@dataclass(eq=False)
class Condition:
    """A test whose outcome is not known."""

    site: Site
    marks: Marks
    moment: Moment
    is_length: bool = False
    """The subject of a `for` loop."""


@dataclass(eq=False)
class Loop:
    """One run of a loop, with all its rounds."""

    site: Site
    moment: Moment
    is_over_samples: bool = False
    ended: int = 0


@dataclass(eq=False)
class Moment:
    time: int
    steps: tuple[Step, ...]
    """Outermost first, through all calls."""
    loops: tuple[Loop, ...]
    arms: tuple[tuple[Condition, bool], ...]
    jumps: tuple[Condition, ...]
    """The tests under which a `break`, `continue`, `return` or exit could have skipped this."""

    @property
    def conditions(self) -> list[Condition]:
        return [*(condition for condition, _ in self.arms), *self.jumps]

    @property
    def statement(self) -> Site:
        return self.steps[-1].site

    def is_within(self, statement: nodes.Node) -> bool:
        return any(step.site.node is statement for step in self.steps)

    def excludes(self, other: Moment) -> bool:
        return any((condition, not arm) in other.arms for condition, arm in self.arms)


@dataclass(eq=False)
class Event:
    site: Site
    moment: Moment


@dataclass(eq=False)
class Called(Event):
    """A library's function that matters by its name alone."""

    name: str


@dataclass(eq=False)
class Unfollowed(Event):
    """A method of an object that is not known."""

    name: str


@dataclass(eq=False)
class Assigned(Event):
    """`site` is the target."""

    value: Value
    entries: Cells
    """What it holds just now, if it is one list or dict."""


@dataclass(eq=False)
class Caught(Event):
    """A handler that lets the program go on. `site` is the `try`."""

    is_for_memory: bool


@dataclass(eq=False)
class LoaderMade(Event):
    loader: Object


@dataclass(eq=False)
class Drawn(Event):
    """Batches are taken from a loader, by a loop or by `next`. `site` gives what is iterated."""

    loader: Object

    @property
    def is_by_loop(self) -> bool:
        return any(getattr(loop.site.node, "subject", None) is self.site.node for loop in self.moment.loops[-1:])


@dataclass(eq=False)
class Opened(Event):
    """An iterator over a loader is made."""

    loader: Object


@dataclass(eq=False)
class Run(Event):
    """A module is called, and not by another."""

    module: Object
    has_gradients: bool
    is_wrapped: bool


@dataclass(eq=False)
class Normalised(Event):
    """A layer runs that is BatchNorm, or may hold one."""


@dataclass(eq=False)
class Changed(Event):
    """A module is made, moved, frozen or given a layer, which must all come before it is wrapped."""

    module: Object


@dataclass(eq=False)
class Used(Event):
    """Any other use of a module. `member` is empty if it is handed to a library, indexed or assigned to."""

    module: Object
    member: str
    is_wrapped: bool


@dataclass(eq=False)
class StateWritten(Event):
    """A parameter, a buffer or a gradient is overwritten."""

    marks: Marks


@dataclass(eq=False)
class NormTested(Event):
    """`site` names BatchNorm's classes, to pick out such layers."""


@dataclass(eq=False)
class Backward(Event):
    marks: Marks


@dataclass(eq=False)
class OptimizerMade(Event):
    optimizer: Object
    weights: Value


@dataclass(eq=False)
class Stepped(Event):
    pass


@dataclass(eq=False)
class RateSet(Event):
    """`site` is a value that decides the learning rate."""

    marks: Marks


@dataclass(eq=False)
class Reshaped(Event):
    marks: Marks


@dataclass(eq=False)
class Squeezed(Event):
    """Without an axis, so that a batch of one loses its own."""

    marks: Marks


@dataclass(eq=False)
class Divided(Event):
    dividend: Marks
    divisor: Marks


@dataclass(eq=False)
class Tallied(Event):
    """An addition to a running sum. `site` is the statement."""

    marks: Marks


@dataclass(eq=False)
class Drew(Event):
    """Random numbers."""

    may_build: bool
    """Whether they may go into a data set, rather than into a batch, a network or a picture."""


@dataclass(eq=False)
class Seeded(Event):
    seed: Value


@dataclass(eq=False)
class Unordered(Event):
    """`site` gives something that each process has its own of: a set that is iterated, or an unseeded generator."""

    is_set: bool


class Access(Enum):
    READ = "read"
    LOAD = "load"
    """`torch.load`."""
    LIST = "list"
    """A test or a listing, whose result depends on what is there."""
    WRITE = "write"
    FOLDER = "folder"
    OPEN = "open"
    """For writing, with a result that the program goes on to use."""
    LOGGER = "logger"
    DOWNLOAD = "download"


@dataclass(eq=False)
class FileUsed(Event):
    access: Access
    path: Site | None
    marks: Marks
    """Those of the path, with its words."""


@dataclass(eq=False)
class Placed(Event):
    """`site` names a device."""

    value: Value


class Probe(NamedTuple):
    """After a statement, look at a variable or one of its fields, and perhaps wrap the modules there."""

    after: nodes.Node
    path: tuple[str, ...]
    wraps: bool


E = TypeVar("E", bound=Event)


@dataclass
class Trace:
    events: defaultdict[type[Event], list[Event]] = field(default_factory=lambda: defaultdict(list))
    visits: defaultdict[nodes.Node, list[Moment]] = field(default_factory=lambda: defaultdict(list))
    """Each run of each statement."""
    things: defaultdict[nodes.Node, dict[Thing, None]] = field(default_factory=lambda: defaultdict(dict))
    """All that each expression has been."""
    marks: dict[nodes.Node, Marks] = field(default_factory=dict)
    """The same for marks, outside networks."""
    conditions: defaultdict[nodes.Node, list[Condition]] = field(default_factory=lambda: defaultdict(list))
    defaults: dict[str, Value] = field(default_factory=dict)
    """Of the command-line options."""
    sorted_sets: set[Site] = field(default_factory=set)
    functions: set[nodes.Node] = field(default_factory=set)
    """Those that ran."""
    modules: dict[str, Frame] = field(default_factory=dict)
    probed: defaultdict[Probe, list[Value]] = field(default_factory=lambda: defaultdict(list))

    def of(self, kind: type[E]) -> list[E]:
        return self.events.get(kind, [])  # type: ignore[return-value]

    def calls(self, *names: str) -> list[Called]:
        return [each for each in self.of(Called) if each.name in names]
