"""All ranks draw the same numbers while they build data and models, and their own while they train."""

from gpulint.migrate.planning.draft import Draft, by_site, in_order, nearest_statement, takes_neighbours
from gpulint.migrate.planning.training import Training
from gpulint.migrate.tracing.domain.events import (
    Drew,
    LoaderMade,
    Loop,
    Moment,
    OptimizerMade,
    Seeded,
    StateWritten,
    Unordered,
)
from gpulint.migrate.tracing.domain.marks import Chance, Clock, has, of_kind
from gpulint.migrate.tracing.domain.values import NONE, NOTHING, Option, Value
from gpulint.semantic.occurrences import occurrences_in
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def plan(draft: Draft, training: Training) -> int:
    """Returns the time from which the ranks' numbers differ."""
    trace = draft.trace
    built = [each.moment for each in trace.of(LoaderMade) if each.loader in training.loaders]
    built += [each.moment for each in trace.of(OptimizerMade)]
    draws = [each.moment for each in trace.of(Drew) if each.may_build]
    draws += [each.moment for each in trace.of(StateWritten) if has(each.marks, Chance)]
    built += [each for each in draws if not training.is_per_batch(each)]
    building = {loop for each in built for loop in each.loops}
    loops: dict[Loop, None] = {}
    for backward in training.backwards:
        around = [each for each in backward.moment.loops if isinstance(each.site.node, nodes.Loop)]
        loops.update(dict.fromkeys([each for each in around if each not in building][:1] or around[-1:]))
    for loop in loops:
        draft.script.before(loop.site, "@seed_by_rank()")
        if any(each.time > loop.ended and not each.excludes(loop.moment) for each in built):
            draft.meet_after(loop.site, "@share_seed()", order=1)
    _follow_seeding(draft, list(loops))
    start = min((each.moment.time for each in loops), default=0)
    for site, events in by_site(trace.of(Unordered)).items():
        if site not in trace.sorted_sets and all(each.moment.time < start for each in events):
            call = occurrences_in(site.module).call_taking(site.node)
            if events[0].is_set and call is not None and nodes.last_name(call) == "list":
                draft.exchange("agree", site.at(call))  # strings hash differently in each process
            elif events[0].is_set:
                draft.script.surround(site, "@agree(list(", "))")
                draft.meet_at(site)
            else:
                draft.exchange("agree", site)
    return start


def _follow_seeding(draft: Draft, loops: list[Loop]) -> None:
    inside: dict[Site, None] = {}
    for event in draft.trace.of(Seeded):
        if any(each in loops for each in event.moment.loops):
            inside[_statement_of_training(draft, event.moment, loops)] = None
        elif _may_be_missing(draft, event.seed, event.moment):
            draft.meet_after(nearest_statement(event.moment), "@share_seed()")
        for clock in in_order(each.site for each in of_kind(event.seed.marks, Clock)):
            draft.exchange("agree", clock)
    for site in inside:
        follower = site.module.text[site.node.end :].lstrip()
        if not any(other.module is site.module and follower.startswith(other.code) for other in inside):
            draft.script.after(site, "@seed_by_rank()")


def _statement_of_training(draft: Draft, moment: Moment, loops: list[Loop]) -> Site:
    """A helper that seeds may also run before training, when the ranks must still agree."""
    steps = [each for each in moment.steps if takes_neighbours(each)]
    visits = draft.trace.visits
    own = (each for each in reversed(steps) if all(set(visit.loops) & set(loops) for visit in visits[each.site.node]))
    return next(own, steps[-1]).site


def _may_be_missing(draft: Draft, seed: Value, moment: Moment) -> bool:
    """Without a seed, each process takes its own from the system."""
    defaults = [draft.trace.defaults.get(each.path[-1]) for each in seed.all_of(Option) if each.path]
    tests = [condition.site for condition in moment.conditions]
    tested = (part for site in tests for part in nodes.walk(site.node))
    is_tested = any(thing in seed.things for part in tested for thing in draft.trace.things.get(part, ()))
    return seed in (NOTHING, NONE) or (NONE in defaults and len(seed.things) == 1 and not is_tested)
