"""Where a trace stands. The parts of the interpreter reach its state, and each other, through this."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from gpulint.analysis.domain.events.base import Event, Milestone
from gpulint.analysis.domain.events.ranks import Collective, Exchanged, Exit, Waited
from gpulint.analysis.domain.frames import Frame, Namespace
from gpulint.analysis.domain.objects import Context, Invocation, Wrap
from gpulint.analysis.domain.values import Happened, Slots, Value, next_serial
from gpulint.analysis.interpreter.state.control import Control, Jump
from gpulint.analysis.interpreter.state.journal import Journal
from gpulint.analysis.interpreter.state.memory import Budget, Memory
from gpulint.analysis.interpreter.state.program import Program
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

E = TypeVar("E", bound=Event)
_CHANGE_NO_MEANING = (Milestone.TRAINED, Milestone.TESTED_RANK)


class Flow(ABC):
    frame: Frame

    def __init__(self, program: Program) -> None:
        self.program = program
        self.context = Context()
        self.process: Slots[Milestone] = Slots.made_at()
        self.control = Control()
        self.journal = Journal()
        self.memory = Memory()
        self.budget = Budget(0)
        self.events: defaultdict[type[Event], list[Any]] = defaultdict(list)
        self.backward_passes = 0
        self.next_serial = next_serial

    @abstractmethod
    def evaluate(self, node: nodes.Expr) -> Value: ...

    @abstractmethod
    def execute(self, body: list[nodes.Stmt]) -> Exit | None:
        """Runs statements, and tells how they end if every path leaves early."""

    @abstractmethod
    def call(self, callee: Value, call: Invocation) -> Value: ...

    @abstractmethod
    def call_method(self, receiver: Value, name: str, call: Invocation) -> Value: ...

    @abstractmethod
    def attribute(self, owner: Value, name: str, node: nodes.Node) -> Value: ...

    @abstractmethod
    def assign(self, target: nodes.Expr, value: Value) -> None: ...

    def note_unseen(self, call: Invocation) -> None:  # noqa: B027
        """A call leaves the code that the trace follows. Only `inspect` has a use for this."""

    @property
    def module(self) -> nodes.Module:
        return self.frame.namespace.module

    def site(self, node: nodes.Node) -> Site:
        return tuple.__new__(Site, (self.frame.namespace.module, node))  # half the time of `Site(...)`

    def emit(self, kind: type[E], site: Site, *details: Any) -> E:
        event = kind(self.next_serial(), site, self.frame, self.context, self.process, *details)
        self.events[kind].append(event)
        return event

    def happened(self, what: Milestone) -> Happened | None:
        value = self.process.get(what)
        return value if isinstance(value, Happened) else None

    def record(self, what: Milestone, site: Site, detail: Value | None = None) -> None:
        """Notes something that the process does. The first time counts, unless there is a detail to update."""
        if what not in self.process or detail is not None:
            self.journal.store(self.process, what, Happened(site, detail, self.context))
            self.memory.epoch += what not in _CHANGE_NO_MEANING

    def perform(self, operation: str, site: Site, reportable: bool = True, wrap: Wrap | None = None) -> None:
        if not self.context.fallback:
            collective = Collective(operation, site, self.context, self.frame, reportable, wrap=wrap)
            collective.no_grad = self.context.no_grad
            self.emit(Waited, site, [collective])
            self.control.collectives.append(collective)
            if collective.exchanges_values:
                self.emit(Exchanged, site)

    def jump(self, kind: Exit, node: nodes.Node) -> Exit:
        if kind != "raise" and not self.context.fallback:
            self.control.jumps.append(Jump(kind, self.site(node), self.control.region_left_by(kind)))
        return kind

    def top_frame(self, namespace: Namespace) -> Frame:
        return Frame(namespace, namespace.slots, depth=self.frame.depth + 1)

    @contextmanager
    def out_of_order(self, frame: Frame, context: Context) -> Iterator[None]:
        """Runs code that really ran earlier, so no open branch may undo it and no rank test covers it."""
        saved = (self.frame, self.context, self.journal.entries, self.control, self.process)
        self.frame, self.context, self.journal.entries = frame, context, None
        self.control, self.process = Control(), Slots.made_at()
        try:
            yield
        finally:
            self.frame, self.context, self.journal.entries, self.control, self.process = saved
