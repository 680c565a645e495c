"""Questions about what differs between ranks, once the whole trace is known."""

from collections.abc import Sequence

from gpulint.analysis.domain.events.base import Event
from gpulint.analysis.domain.events.data import Constructed
from gpulint.analysis.domain.events.ranks import Exchanged
from gpulint.analysis.domain.events.training import Seeded
from gpulint.analysis.domain.traits import Marks, Trait
from gpulint.analysis.domain.values import Condition, Const, Likely, RankTest, Route
from gpulint.analysis.domain.variation import cause_in
from gpulint.analysis.guesses.conditions import may_single_out_a_rank
from gpulint.analysis.queries.trace import Trace, between
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import uses_in, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def exchanges_between(trace: Trace, after: int, before: int | None = None) -> Sequence[Exchanged]:
    return between(trace.events(Exchanged), after, before)


def may_share_rates(trace: Trace) -> bool:
    """One rank's learning rate may be handed to the others."""
    senders = (each for each in trace.modules if any("broadcast" in word for word in uses_in(each).called))
    return any(
        isinstance(each, nodes.Subscript) and nodes.last_name(each) == "lr" and found.assignment_to(each)
        for found in map(occurrences_in, senders)
        for each in found.parents
    )


def shares_in(trace: Trace, marks: Marks) -> set[Site]:
    """Where the loaders were made or prepared whose share of the data a value was computed from."""
    own = {mark.site for mark in marks if mark.trait is Trait.OWN_DATA}
    prepared = {mark.site for mark in marks if mark.trait is Trait.PREPARED}
    return own & (prepared | trace.once(_sharded_loaders))


def _sharded_loaders(trace: Trace) -> set[Site]:
    return {mark.site for each in trace.events(Constructed) for mark in each.instance.marked(Trait.OWN_DATA)}


def seed_before(trace: Trace, serial: int, event: Event) -> Seeded | None:
    """The last time that the event's process seeded PyTorch before that moment."""
    earlier = reversed(between(trace.events(Seeded), -1, serial))
    return next((each for each in earlier if each.process is event.process and not each.context.fallback), None)


def may_part_ranks(route: Route) -> bool:
    """Whether a test on the way lets only some ranks through, or may."""
    return any(map(_may_differ, route.conditions()))


def _may_differ(condition: Condition) -> bool:
    test = condition.value
    if isinstance(test, (Const, Likely, RankTest)):
        return isinstance(test, RankTest)
    return bool(test.marked(Trait.RANKED) or cause_in(test.marks)) or may_single_out_a_rank(uses_of(condition.site))
