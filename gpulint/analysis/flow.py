"""The state of one trace: what the modules of the analysis share while they follow a program."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from msgspec import Struct

from gpulint.analysis.events import Collective, Event, Process, Split
from gpulint.analysis.project import Project
from gpulint.analysis.searching import occurs
from gpulint.analysis.sites import Site
from gpulint.analysis.state import Context, Frame, Invocation, Namespace
from gpulint.analysis.values import Happened, Items, Slots, Thing, Value, new_slots
from gpulint.syntax import nodes

if TYPE_CHECKING:
    from gpulint.analysis.classes import Class
    from gpulint.analysis.functions import Summary

E = TypeVar("E", bound=Event)
Write = tuple[Slots, str, Value | None]


class Region(Struct, eq=False):
    """A function body or loop body: what `return`, or `break` and `continue`, jump to the end of."""

    first_collective: int
    writes: list[tuple[Write, bool]] = []
    """Stores made on paths that jumped, and whether each path was a fallback."""
    splits: list[tuple[Split, list[Collective], int]] = []
    """Early exits of some ranks: the side that stays, and the first collective that it alone performs."""


class Jump(NamedTuple):
    kind: str
    site: Site
    region: Region


class Flow(ABC):
    frame: Frame

    def __init__(self, project: Project, root: nodes.Module) -> None:
        self.project = project
        self.root = root
        self.main_process_tests = {name.rpartition(".")[2] for name in project.main_process_tests}
        self.wrapper_classes = {name.rpartition(".")[2] for name in project.wrapper_classes}
        self.events: defaultdict[type[Event], list[Any]] = defaultdict(list)
        self.namespaces: dict[str, Namespace | None] = {}
        self.imports: dict[tuple[str, str], Value] = {}
        self.classes: dict[nodes.ClassDef, Class] = {}
        self.summaries: dict[object, Summary] = {}
        self.runs: defaultdict[nodes.FunctionDef, int] = defaultdict(int)
        self.no_tensors: defaultdict[nodes.FunctionDef, set[str]] = defaultdict(set)
        self.partly_run: set[nodes.FunctionDef] = set()
        """Functions with a branch that their caller's arguments ruled out."""
        self.definitions: dict[nodes.Node, Value] = {}
        """The functions and classes of the root module, nested ones included once their parent has run."""

        self.context = Context()
        self.process = new_slots()
        self.imported: list[tuple[str, str]] = []
        """The imports that the process has run, with their importers."""
        self.collectives: list[Collective] = []
        self.regions: list[Region] = [Region(0)]
        self.function_region = 0
        self.jumps: list[Jump] = []
        self.grown: dict[Items, int] = {}
        """The lists that the current arm has added to, with their lengths before."""
        self.backward_passes = 0
        self.epoch = 0
        """Counts the changes of state that make earlier summaries stale."""
        self.follows_all = False
        """Whether the code being traced drives a run, so that every call is worth following."""
        self.steps_left = 0
        self.discarding: Sequence[nodes.Node] = ()
        """The expressions whose values the current statement throws away."""
        self.top_level_running = False

        self.journal: list[Write] | None = None
        self.branch_serial = 0
        self.serial = 0

    @abstractmethod
    def evaluate(self, node: nodes.Expr) -> Value: ...

    @abstractmethod
    def execute(self, body: list[nodes.Stmt]) -> str | None:
        """Runs statements, and returns `return`, `break`, `continue` or `raise` if every path leaves early."""

    @abstractmethod
    def call(self, callee: Value, call: Invocation) -> Value: ...

    @abstractmethod
    def call_method(self, receiver: Value, name: str, call: Invocation) -> Value: ...

    @abstractmethod
    def attribute(self, owner: Value, name: str, node: nodes.Node) -> Value: ...

    @abstractmethod
    def assign(self, target: nodes.Expr, value: Value) -> None: ...

    def site(self, node: nodes.Node) -> Site:
        return Site(self.frame.namespace.module, node)

    def emit(self, kind: type[E], site: Site, *details: Any) -> E:
        event = kind(site, self.frame, self.context, self.process, *details)
        self.events[kind].append(event)
        return event

    def slots(self) -> Slots:
        return new_slots(self.serial)

    def store(self, slots: Slots, name: str, value: Value) -> None:
        if self.journal is not None and slots.born < self.branch_serial:
            self.journal.append((slots, name, slots.get(name)))
        slots[name] = value

    def store_on(self, owner: Thing, name: str, value: Value) -> None:
        if owner.slots is None:
            owner.slots = new_slots()
        self.store(owner.slots, name, value)

    def happened(self, what: str) -> Happened | None:
        value = self.process.get(what)
        return value if isinstance(value, Happened) else None

    def record(self, what: str, site: Site, detail: Value | None = None) -> None:
        """Notes something that the process does. The first time counts, unless there is a detail to update."""
        if what not in self.process or detail is not None:
            self.store(self.process, what, Happened(site, detail))
            self.epoch += what not in (Process.TRAINED, Process.TESTED_RANK)

    def perform(self, operation: str, site: Site, **details: Any) -> None:
        if not self.context.fallback:
            self.collectives.append(Collective(operation, site, self.context, self.frame, **details))

    def region_left_by(self, exit: str) -> Region:
        return self.regions[self.function_region if exit == "return" else -1]

    def jump(self, kind: str, node: nodes.Node) -> str:
        if kind != "raise" and not self.context.fallback:
            self.jumps.append(Jump(kind, self.site(node), self.region_left_by(kind)))
        return kind

    def mentions(self, module: nodes.Module, node: nodes.Node, pattern: re.Pattern[str]) -> bool:
        return occurs(pattern, module.text, node.start, node.end)

    @contextmanager
    def out_of_order(self, frame: Frame, context: Context) -> Iterator[None]:
        """Runs code that really ran earlier, so no open branch may undo it and no rank test covers it."""
        saved = (self.frame, self.context, self.journal, self.collectives, self.regions, self.function_region)
        process = self.process
        self.frame, self.context, self.journal, self.collectives = frame, context, None, []
        self.regions, self.function_region, self.process = [Region(0)], 0, new_slots()
        try:
            yield
        finally:
            self.frame, self.context, self.journal, self.collectives, self.regions, self.function_region = saved
            self.process = process
