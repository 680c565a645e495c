"""Where a trace stands, and the stores that a branch can undo."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from gpulint.migrate.sources import Sources
from gpulint.migrate.tracing.domain.events import (
    Backward,
    Condition,
    Event,
    FileUsed,
    Loop,
    Moment,
    Probe,
    Seeded,
    Step,
    Stepped,
    Trace,
)
from gpulint.migrate.tracing.domain.marks import NO_MARKS, Cause, Chance, Decided, Disk, Marks, has, only
from gpulint.migrate.tracing.domain.values import (
    NOTHING,
    REST,
    Cells,
    Frame,
    Kind,
    Object,
    Thing,
    Value,
    either,
    marks_in,
    one,
    union,
)
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

Changes = dict[tuple[int, object], tuple[Cells, Value]]


@dataclass
class Invocation:
    site: Site
    positional: list[Value] = field(default_factory=list)
    named: dict[str, Value] = field(default_factory=dict)
    others: Value = NOTHING
    """What `*` and `**` hand over without its position or name being known."""

    @property
    def values(self) -> list[Value]:
        return [*self.positional, *self.named.values(), self.others]

    @property
    def by_place(self) -> dict[int | str, Value]:
        return dict([*enumerate(self.positional), *self.named.items()])

    @property
    def marks(self) -> Marks:
        return marks_in(*self.values)

    def get(self, position: int | None, name: str = "") -> Value:
        is_given = position is not None and position < len(self.positional)
        return self.positional[position or 0] if is_given else self.named.get(name, NOTHING)

    def site_of(self, position: int | None, name: str = "") -> Site | None:
        """None for an argument that comes through `*` or `**`."""
        call = self.site.node
        if not isinstance(call, nodes.Call):
            return None
        is_starred = any(isinstance(each, nodes.Starred) for each in call.arguments)
        found = call.argument(len(call.arguments) if position is None or is_starred else position, name)
        return self.site.at(found) if found else None

    def with_arguments(self, *positional: Value) -> Invocation:
        return Invocation(self.site, list(positional))


class Jump(NamedTuple):
    kind: str
    """`break`, `continue`, `return`, `raise` or `exit`."""
    conditions: tuple[Condition, ...]
    changes: Changes


class Known(NamedTuple):
    """What an earlier trace has shown about the training loaders."""

    batch_sizes: Collection[Thing] = ()
    draws: Collection[Site] = ()


class Flow(ABC):
    def __init__(self, sources: Sources, known: Known, probes: Sequence[Probe]) -> None:
        self.sources = sources
        self.known = known
        self.probes = probes
        self.trace = Trace()
        self.frame = Frame(sources.entry, {})
        self.steps: tuple[Step, ...] = ()
        self.loops: tuple[Loop, ...] = ()
        self.arms: tuple[tuple[Condition, bool], ...] = ()
        self.jumps: list[Jump] = []
        """Those that some path has taken, and that have not landed yet."""
        self.ended = ""
        """The kind of jump that has ended the present path."""
        self.has_gradients = True
        self.networks: tuple[Object, ...] = ()
        """The modules that are being built or called."""
        self.is_running_network = False
        self.options: Cells = {}
        """What the program has assigned to its options."""
        self.results: dict[object, tuple[Value, bool]] = {}
        """Of networks' calls, and whether BatchNorm may have run."""
        self.side_effects = 0
        """Counts what a remembered call would not do again."""
        self.run_began = 0
        """When the latest call of a network did. What it makes for itself is not left behind."""
        self.time = 0
        self._journal: list[tuple[Cells, object, Value | None]] = []

    @abstractmethod
    def evaluate(self, node: nodes.Expr) -> Value: ...

    @abstractmethod
    def execute(self, body: Sequence[nodes.Stmt]) -> None: ...

    @abstractmethod
    def call(self, callee: Value, invocation: Invocation) -> Value: ...

    @abstractmethod
    def call_method(self, receiver: Value, name: str, invocation: Invocation) -> Value: ...

    @abstractmethod
    def attribute(self, owner: Value, name: str, site: Site) -> Value: ...

    @abstractmethod
    def set_attribute(self, owner: Value, name: object, value: Value, site: Site) -> None: ...

    @abstractmethod
    def element(self, iterable: Value, site: Site) -> Value:
        """What iterating would give. No batch is drawn yet."""

    @abstractmethod
    def draw(self, iterable: Value, site: Site) -> Value: ...

    @abstractmethod
    def module_named(self, name: str, importer: str) -> Value: ...

    def site(self, node: nodes.Node) -> Site:
        return Site(self.frame.module, node)

    def now(self) -> Moment:
        self.time += 1
        skipping = tuple(dict.fromkeys(condition for jump in self.jumps for condition in jump.conditions))
        return Moment(self.time, self.steps, self.loops, self.arms, skipping)

    def emit(self, kind: Callable[..., Event], site: Site, *fields: object) -> Event:
        event = kind(site, self.now(), *fields)
        self.trace.events[type(event)].append(event)
        self.side_effects += isinstance(event, Backward | FileUsed | Seeded | Stepped)
        return event

    def condition(self, site: Site, marks: Marks, is_length: bool = False) -> Condition:
        condition = Condition(site, only(marks, Cause), self.now(), is_length)
        self.trace.conditions[site.node].append(condition)
        self.side_effects += has(marks, Chance)
        return condition

    def container(self, kind: Kind, site: Site, fields: Cells, marks: Marks = NO_MARKS) -> Value:
        return one(Object(kind, site, fields=fields), marks)

    def bag(self, kind: Kind, site: Site, element: Value) -> Value:
        """A container whose length and keys are not known."""
        return self.container(kind, site, {REST: element})

    def store(self, cells: Cells, key: object, value: Value) -> None:
        self._journal.append((cells, key, cells.get(key)))
        cells[key] = value

    def add(self, cells: Cells, key: object, value: Value) -> None:
        """A store that may or may not happen."""
        self.store(cells, key, union([cells.get(key, NOTHING), value]))

    def keep(self, cells: Cells) -> None:
        """No branch undoes the stores so far: a module runs once, even if only one arm imports it."""
        self._journal = [(({}, *entry[1:]) if entry[0] is cells else entry) for entry in self._journal]

    def branch(self, condition: Condition, arms: Sequence[Callable[[], object]]) -> None:
        """Runs each arm from the same state, and joins what those leave that reach their end."""
        outer, survivors, endings = self.arms, [], []
        for number, arm in enumerate(arms):
            start, self.arms = len(self._journal), (*outer, (condition, number == 0))
            arm()
            changes = self._undo(start)
            if self.ended:
                self._note_jump(condition, changes)
                endings.append(self.ended)
            else:
                survivors.append(changes)
            self.ended = ""
        self.arms = outer
        self.ended = "" if survivors else endings[0]
        decided = [Decided(condition.site)] if condition.marks and len(survivors) > 1 else []
        for (_, key), cells in {place: cells for each in survivors for place, (cells, _) in each.items()}.items():
            values = (each.get((id(cells), key), (cells, cells.get(key, NOTHING)))[1] for each in survivors)
            self.store(cells, key, either(values).marked(decided))

    def _note_jump(self, condition: Condition, changes: Changes) -> None:
        """An error ends all ranks, so it matters only if one rank's files could cause it on another."""
        around = (*(outer for outer, _ in self.arms[:-1]), condition)
        tests = tuple(each for each in around if each.marks and (self.ended != "raise" or has(each.marks, Disk)))
        if self.ended not in ("raise", "exit") or tests:
            self.jumps.append(Jump(self.ended, tests, changes))

    def _undo(self, start: int) -> Changes:
        changes: Changes = {}
        while len(self._journal) > start:
            cells, key, old = self._journal.pop()
            if key not in cells:
                continue
            changes.setdefault((id(cells), key), (cells, cells[key]))
            if old is None:
                del cells[key]
            else:
                cells[key] = old
        return dict(reversed(changes.items()))

    def land(self, since: int, kinds: Iterable[str]) -> list[Jump]:
        """Brings in the paths that have jumped to here, out of those after the first `since`."""
        landed = [jump for jump in self.jumps[since:] if jump.kind in kinds]
        self.jumps[since:] = [jump for jump in self.jumps[since:] if jump.kind not in kinds]
        if self.ended in kinds or landed:
            self.ended = ""
        for jump in landed:
            decided = [Decided(condition.site) for condition in jump.conditions]
            for (_, key), (cells, value) in jump.changes.items():
                self.store(cells, key, either([cells.get(key, NOTHING), value]).marked(decided))
        return landed

    @contextmanager
    def entering(self, frame: Frame) -> Iterator[None]:
        outer, self.frame = self.frame, frame
        yield
        self.frame = outer
