"""What happens in and below one module."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TypeVar, cast

from msgspec.structs import replace

from gpulint.analysis.domain.events.base import Event
from gpulint.analysis.domain.objects import Context, Instance, Invocation
from gpulint.analysis.interpreter.lookup.instances import build
from gpulint.analysis.interpreter.machine import Interpreter
from gpulint.analysis.interpreter.starting import Starter
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.analysis.interpreter.state.memory import Budget, Memory
from gpulint.analysis.interpreter.state.program import Program
from gpulint.semantic.effects import Callee, Effect, Effects, own_effects
from gpulint.semantic.hierarchy import Class
from gpulint.semantic.project import Launched, Project
from gpulint.semantic.scopes import uses_in
from gpulint.semantic.uses import Uses
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

E = TypeVar("E", bound=Event)
T = TypeVar("T")
_CONSTRUCTOR_STEPS = 1_000


class Trace:
    def __init__(
        self, module: nodes.Module, project: Project, machine: Callable[[Program], Flow] = Interpreter
    ) -> None:
        self.module = module
        self.project = project
        self._answers: dict[object, object] = {}
        self._flow = machine(Program(project, module))
        starter = Starter(self._flow)
        starter.run()
        self.faults = starter.faults
        self.is_program = starter.is_program

    def events(self, kind: type[E]) -> list[E]:
        return self._flow.events.get(kind, [])

    def once(self, question: Callable[["Trace"], T]) -> T:
        """For what goes through all events, and each finding would otherwise ask anew."""
        if question not in self._answers:
            self._answers[question] = question(self)
        return cast("T", self._answers[question])

    @property
    def uses(self) -> Uses:
        return uses_in(self.module)

    @property
    def launched(self) -> Launched:
        return self.project.launched(self.module.path)

    @cached_property
    def modules(self) -> list[nodes.Module]:
        """Every module that the trace has looked into."""
        return [each.module for each in self._flow.program.namespaces.values()]

    def mentions(self, *wanted: str) -> bool:
        """Whether any of those modules has one of these words or strings in its code."""
        return any(
            not (each.words.isdisjoint(wanted) and each.strings.isdisjoint(wanted))
            for each in map(uses_in, self.modules)
        )

    def mentions_together(self, *wanted: str) -> bool:
        """Whether one of those modules has all of these words in its code."""
        return any(uses_in(each).words.issuperset(wanted) for each in self.modules)

    def may(self, effect: Effect) -> bool:
        """Whether any of those modules has code with this effect."""
        return any(effect in own_effects(uses_in(module)) for module in self.modules)

    def built_afresh(self, module: Instance) -> Instance:
        """A copy whose constructor has run, which leaves the events as they are."""
        flow = self._flow
        copy = replace(module, slots=flow.journal.new_slots(), children=[], assigned={}, unbuilt=Context())
        saved = flow.events, flow.memory, flow.budget
        flow.events, flow.memory, flow.budget = defaultdict(list), Memory(), Budget(_CONSTRUCTOR_STEPS, True)
        try:
            build(flow, copy)
        finally:
            flow.events, flow.memory, flow.budget = saved
        return copy

    def stand_in(self, cls: Class) -> Instance:
        """An instance built with unknown arguments."""
        blank = Instance(site=cls.site, cls=cls, is_module=cls.is_module, generic=True)
        return self.built_afresh(replace(blank, built_with=Invocation(cls.site, open=True)))

    def effects_of(self, function: Callee) -> Effects:
        return self._flow.program.call_graph.effects(function)

    def reached_from(self, callers: Sequence[Callee]) -> set[Callee]:
        """These, and the project's functions that they call at any depth."""
        found, pending = set(callers), list(callers)
        while pending:
            new = set(self._flow.program.call_graph.callees(pending.pop())) - found
            found |= new
            pending += new
        return found

    def definition_of(self, name: Site) -> Site | None:
        """The statement of the project that defines a global, through imports."""
        found = self._flow.program.names.resolve(name.module, nodes.dotted(name.node) or "?")
        return found if isinstance(found, Site) else None

    def class_at(self, site: Site) -> Class:
        return self._flow.program.hierarchy.class_at(site)


def between(events: Sequence[E], after: int, before: int | None = None) -> Sequence[E]:
    """The events of one kind that lie between two serial numbers."""
    start = bisect_left(events, after + 1, key=lambda each: each.serial)
    return events[start : None if before is None else bisect_left(events, before, key=lambda each: each.serial)]
