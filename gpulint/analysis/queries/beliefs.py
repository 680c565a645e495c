"""What the analysis believes at one line, for `gpulint inspect` and for the analysis's own tests."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from gpulint.analysis.domain.events.calls import NotFollowed, Reason
from gpulint.analysis.domain.events.ranks import Exit
from gpulint.analysis.domain.models import is_module, place_of
from gpulint.analysis.domain.objects import Context, Invocation, bare
from gpulint.analysis.domain.values import Certainty, Device, Library, Likely, Package, RankTest, Value
from gpulint.analysis.interpreter.machine import Interpreter
from gpulint.analysis.interpreter.starting import Starter
from gpulint.analysis.interpreter.state.program import Program
from gpulint.analysis.queries.describing import Belief, belief_about, ranks_passing
from gpulint.diagnostics import Related, Span
from gpulint.semantic.project import Project
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_SHOWN = (nodes.Name, nodes.Attribute, nodes.Call, nodes.Subscript)
EVERY_RANK = "all ranks"
_UNSEEN = "its code is outside the project, or what it calls is not known"


class Arrival(NamedTuple):
    """Which ranks reach the line, on one way to it."""

    ranks: str
    certainty: Certainty
    origins: tuple[Related, ...]


class Skipped(NamedTuple):
    span: Span
    call: str
    reason: str


class Beliefs(Struct):
    values: dict[Belief, None] = {}
    arrivals: dict[Arrival, None] = {}
    skipped: dict[Span, Skipped] = {}


class _Observer(Interpreter):
    def __init__(self, program: Program, line: Span) -> None:
        super().__init__(program)
        self._line = line
        self.seen: list[tuple[Site, Value, Device | None]] = []
        self.contexts: list[Context] = []
        self.unseen: list[Site] = []

    def _is_watched(self, node: nodes.Node) -> bool:
        is_inside = self._line.start <= node.start < self._line.end and self.module.path == self._line.path
        return is_inside and not self.budget.for_collectives

    def evaluate(self, node: nodes.Expr) -> Value:
        value = super().evaluate(node)
        self._note(node, value)
        return value

    def assign(self, target: nodes.Expr, value: Value) -> None:
        super().assign(target, value)
        self._note(target, value)

    def execute(self, body: list[nodes.Stmt]) -> Exit | None:
        for statement in body:
            if self._is_watched(statement):
                self.contexts.append(self.context)
            if (exit := super().execute([statement])) is not None:
                return exit
        return None

    def note_unseen(self, call: Invocation) -> None:
        if self._is_watched(call.site.node):
            self.unseen.append(call.site)

    def _note(self, node: nodes.Expr, value: Value) -> None:
        if self._is_watched(node) and isinstance(node, _SHOWN):
            self.seen.append((self.site(node), value, place_of(bare(value)) if is_module(value) else None))
            self.contexts += [self.context] if not self.contexts else []


def beliefs_at(line: Span, roots: Iterable[nodes.Module], project: Project) -> Beliefs:
    """Gathered from the traces of all `roots`, each of which may reach the line with other values."""
    beliefs = Beliefs()
    for root in roots:
        observer = _Observer(Program(project, root), line)
        Starter(observer).run()
        shown = [each for each in observer.seen if not isinstance(each[1], (Library, Package))]
        beliefs.values.update(dict.fromkeys(belief_about(*each) for each in shown))
        beliefs.arrivals.update(dict.fromkeys(map(_arrival, observer.contexts)))
        for event in observer.events[NotFollowed]:
            if _bears_on(event, line):
                beliefs.skipped[event.site.span] = Skipped(event.site.span, event.site.quote, event.explanation)
        for site in observer.unseen:
            beliefs.skipped.setdefault(site.span, Skipped(site.span, site.quote, _UNSEEN))
    return beliefs


def _bears_on(event: NotFollowed, line: Span) -> bool:
    """A call on the line, an earlier one in its function, or one of its function."""
    callee, caller = event.function.site, event.frame.function
    if event.reason.is_budget and callee.module.path == line.path and callee.node.start <= line.start < callee.node.end:
        return True
    if event.site.module.path != line.path or event.site.node.start >= line.end:
        return False
    if event.reason is Reason.REPEATS and not event.may_matter and event.site.node.start < line.start:
        return False
    if caller is not None:
        return line.start < caller.node.end
    around = nodes.enclosing_statements(event.site.module, line.end - 1)
    return not any(isinstance(each, nodes.FunctionDef) for each in around)


def _arrival(context: Context) -> Arrival:
    guard = context.guard
    if context.fallback:
        tests = [
            each
            for each in context.conditions()
            if isinstance(each.value, Likely) and each.value.holds is not each.holds
        ]
        origins = tuple(Related(each.site.span, "goes the other way on several GPUs") for each in tests)
        return Arrival(
            "none in a multi-GPU run", min((each.value.certainty for each in tests), default=Certainty.PROVED), origins
        )
    if guard is not None:
        certainty = guard.certainty if guard.always_splits else min(guard.certainty, Certainty.DEFAULT)
        return Arrival(ranks_passing(guard), certainty, (Related(guard.site.span, "tests the rank"),))
    for each in context.conditions():
        if isinstance(each.value, RankTest) and each.value.cause is not None:
            origin = Related(each.site.span, "depends on each rank's own data or clock")
            return Arrival("some ranks", each.value.certainty, (origin,))
    return Arrival(EVERY_RANK, Certainty.PROVED, ())
