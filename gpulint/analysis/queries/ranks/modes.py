"""Branches that a program takes in place of training, and whether its launches on several ranks select them."""

from collections.abc import Sequence

from gpulint.analysis.domain.answers import answer_of, contradict
from gpulint.analysis.domain.events.training import Backward
from gpulint.analysis.domain.values import Condition, Likely, RankTest, Route
from gpulint.analysis.queries.ranks.commands import may_give
from gpulint.analysis.queries.ranks.offers import always_has_ranks
from gpulint.analysis.queries.repeats import repeated_on_main_way
from gpulint.analysis.queries.trace import Trace
from gpulint.source.launches import Settings
from gpulint.source.shell import UNKNOWN
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def is_only_in_other_mode(trace: Trace, routes: Sequence[Route], site: Site) -> bool:
    if not any(_is_other_mode(trace, each) for each in routes):
        return False
    return site.function not in trace.once(_repeated_in_main_mode)


def _repeated_in_main_mode(trace: Trace) -> set[nodes.Node]:
    return repeated_on_main_way(trace, _is_other_mode)


def _is_other_mode(trace: Trace, route: Route) -> bool:
    """The program trains on several ranks, but this branch does something else, and no such launch selects it."""
    passes = trace.once(routes_to_training)
    if route.is_assumed or not passes or always_has_ranks(trace):
        return False
    choices = [each for each in route.conditions() if _is_choice(each)]
    if not all(contradict(choices, each.conditions()) for each in passes):
        return False
    training = {answer_of(test) for each in passes for test in each.conditions()}
    own = [each for each in choices if answer_of(each) not in training]
    return not any(_selects(each, own) for each in trace.launched.settings)


def routes_to_training(trace: Trace) -> list[Route]:
    return [each.context for each in trace.events(Backward) if not each.context.is_assumed]


def _is_choice(condition: Condition) -> bool:
    """One that holds for the whole run, unlike a test in a loop."""
    is_steady = not any(isinstance(each, nodes.Loop) for each in condition.site.around)
    return is_steady and not condition.by_raising and not isinstance(condition.value, (Likely, RankTest))


def _selects(settings: Settings, choices: list[Condition]) -> bool:
    if ("", UNKNOWN) in settings:
        return True  # it hands on whatever it is given
    verdicts = [may_give(settings, each.site, each.holds) for each in choices]
    return True in verdicts and False not in verdicts
