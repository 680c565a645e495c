"""Whether a line runs with a model that is sharded, where tests decide both."""

from gpulint.analysis.domain.answers import contradict
from gpulint.analysis.domain.events.base import Event, Milestone
from gpulint.analysis.domain.objects import Wrap
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Condition, Likely, RankTest, Route
from gpulint.analysis.guesses import names
from gpulint.analysis.guesses.conditions import chooses_other_strategy
from gpulint.analysis.guesses.sharding import may_choose_sharding
from gpulint.libraries.python import TYPE_TESTS
from gpulint.semantic.occurrences import shape_of
from gpulint.semantic.scopes import uses_of
from gpulint.syntax import nodes


def meets_shards(wrap: Wrap, use: Event) -> bool:
    """False if a test on the way to the use may tell the sharded model from another."""
    return Milestone.ALONE not in use.process and leads_to_shards(wrap, use.context)


def leads_to_shards(wrap: Wrap, route: Route) -> bool:
    if route.fallback or wrap.context.fallback:
        return False
    chosen_by = list(wrap.context.conditions())
    if contradict(route.conditions(), chosen_by):
        return False
    own = _apart_from(route, chosen_by)
    if any(each.value.marked(Trait.TYPE_TEST) for each in own):
        return False
    deciding = {word for each in _apart_from(wrap.context, own) for word in uses_of(each.site).words}
    deciding = {word for word in deciding if word != "self" and not names.holds_options(word)}
    tests = [uses_of(each.site) for each in own if _is_open(each)]
    if any(chooses_other_strategy(each) or not each.words.isdisjoint(TYPE_TESTS) for each in tests):
        return False
    return not deciding or not any(may_choose_sharding(each) or each.words & deciding for each in tests)


def is_always_sharded(wrap: Wrap, use: Event) -> bool:
    return not any(map(_is_open, _apart_from(wrap.context, list(use.context.conditions()))))


def _apart_from(route: Route, others: list[Condition]) -> list[Condition]:
    answers = {(shape_of(each.site.node), each.holds) for each in others}
    own = (each for each in route.conditions() if not each.by_raising)
    return [each for each in own if (shape_of(each.site.node), each.holds) not in answers]


def _is_open(condition: Condition) -> bool:
    """A known test may be joined with an unknown one, as in `rank == 0 and not fsdp`."""
    return not isinstance(condition.value, (Likely, RankTest)) or isinstance(condition.site.node, nodes.Logical)
