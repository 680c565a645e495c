"""A collective in a function that remembers its results."""

from gpulint.analysis.domain.events.ranks import Collective, Split, Waited
from gpulint.analysis.queries.trace import Trace, between
from gpulint.libraries.python import MEMOISERS
from gpulint.semantic.scopes import qualified_name
from gpulint.syntax.sites import Site


def may_be_remembered(trace: Trace, split: Split, collective: Collective) -> bool:
    """All ranks have called the function before they part, so this call may not run it."""
    inside = (*collective.through[1:], collective.site) if collective.through else ()
    cached = {each.function for each in inside if _is_memoised(each)}
    return bool(cached) and any(
        each.frame.function_or_module in cached
        and each.context.guard is None
        and all(test.site != split.site for test in each.context.conditions())
        for each in between(trace.events(Waited), -1, split.serial)
    )


def _is_memoised(place: Site) -> bool:
    decorators = place.function.decorators if place.function else []
    return any(qualified_name(place.at(each)) in MEMOISERS for each in decorators)
