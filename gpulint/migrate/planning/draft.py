"""A conversion while it is being planned."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

from gpulint.migrate.script import Script
from gpulint.migrate.tracing.domain.events import Event, Moment, Step, Trace
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

E = TypeVar("E", bound=Event)


class Remark(NamedTuple):
    site: Site | None
    message: str
    help: str


class Draft:
    def __init__(self, trace: Trace, script: Script) -> None:
        self.trace = trace
        self.script = script
        self.obstacles: list[Remark] = []
        self.notes: list[Remark] = []
        self.meetings: list[Moment] = []
        """Where the converted program needs every rank."""
        self.exchanges: list[Site] = []
        """The expressions that have become collectives."""

    def refuse(self, site: Site | None, message: str, help: str) -> None:
        self.obstacles.append(Remark(site, message, help))

    def note(self, site: Site | None, message: str, help: str) -> None:
        self.notes.append(Remark(site, message, help))

    def meet_at(self, site: Site) -> None:
        self.meetings += self.trace.visits[site.statement]

    def exchange(self, function: str, site: Site) -> None:
        """Hands an expression to one of the helper's collectives."""
        if site not in self.exchanges:
            self.exchanges.append(site)
            self.script.apply(function, site)
            self.meet_at(site)

    def meet_after(self, statement: Site, code: str, order: int = 0) -> None:
        self.script.after(statement, code, order)
        self.meet_at(statement)


def by_site(events: Iterable[E]) -> dict[Site, list[E]]:
    found: dict[Site, list[E]] = {}
    for event in events:
        found.setdefault(event.site, []).append(event)
    return found


def in_order(sites: Iterable[Site]) -> list[Site]:
    return sorted(set(sites), key=lambda site: site.order)


def statement_at(site: Site) -> Site:
    return site.at(site.statement)


def parts_of(site: Site) -> Iterator[Site]:
    """The expression and those in it, outermost first."""
    return map(site.at, sorted(nodes.walk(site.node), key=lambda node: (node.start - node.end, node.start)))


def takes_neighbours(step: Step) -> bool:
    """Whether a statement can go before or after it, as none can beside an `elif` or the body of a lambda."""
    function = step.frame.function
    is_lambda = function is not None and function.node.name == "<lambda>"
    return not is_lambda and not (isinstance(step.site.node, nodes.If) and step.site.code.startswith("elif"))


def nearest_statement(moment: Moment) -> Site:
    return next(step.site for step in reversed(moment.steps) if takes_neighbours(step))


def is_whole_statement(call: Site) -> bool:
    statement = call.statement
    return isinstance(statement, nodes.Evaluate) and statement.value is call.node
