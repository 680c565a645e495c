"""Ranks that leave a branch early, and on their way out meet those that never entered it."""

from gpulint.analysis.domain.events.ranks import Collective, Split, Waited
from gpulint.analysis.domain.values import RankTest
from gpulint.analysis.queries.trace import Trace, between
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def meets_on_way_out(trace: Trace, split: Split, collective: Collective) -> bool:
    """As in `if rank == 0: if failed: barrier(); return`, where the others wait at a barrier further down."""
    branch = split.site.at(split.site.statement)
    if split.is_possible and split.exit_site is not None and not branch.holds(_place(collective)):
        return any(_way_out(branch, each) is split.exit_site.node for each in _like(trace, split, collective))
    if _way_out(branch, collective) is None:
        return False
    later = _like(trace, split, collective, after=split.serial)
    return any(_place(each).node.start >= branch.node.end and not _is_for_main(each) for each in later)


def _is_for_main(collective: Collective) -> bool:
    tests = (each for each in collective.context.conditions() if each.frame is collective.frame)
    return any(isinstance(each.value, RankTest) and each.value.main is each.holds for each in tests)


def _place(collective: Collective) -> Site:
    return (collective.through or (collective.site,))[0]


def _like(trace: Trace, split: Split, collective: Collective, after: int = -1) -> list[Collective]:
    """The same operation, wherever this run of the function performs it."""
    waits = (each for each in between(trace.events(Waited), after) if each.frame is split.frame)
    return [each for wait in waits for each in wait.collectives if each.operation == collective.operation]


def _way_out(branch: Site, collective: Collective) -> nodes.Stmt | None:
    """The jump that ends the collective's own block, if that lies deeper than the branch's arms."""
    place = _place(collective)
    if not branch.holds(place) or len(place.around) < 2 or place.around[-2] is branch.node:
        return None
    last = next((each[-1] for each in nodes.blocks_of(place.around[-2]) if place.statement in each), None)
    is_for_loop_inside = getattr(last, "kind", "raise") != "raise" and any(
        isinstance(each, nodes.Loop) and each.start > branch.node.start for each in place.around
    )
    return last if isinstance(last, (nodes.Return, nodes.Jump)) and not is_for_loop_inside else None
