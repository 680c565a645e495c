"""Calls that left no events, because a summary of an earlier call stood for them."""

from collections.abc import Callable

from gpulint.analysis.domain.events.calls import Replayed
from gpulint.analysis.domain.values import Route
from gpulint.analysis.queries.trace import Trace
from gpulint.syntax import nodes


def repeated_on_main_way(trace: Trace, is_aside: Callable[[Trace, Route], object]) -> set[nodes.Node]:
    """The functions that first ran on a way that lies aside, and then on one that does not."""
    repeats = (each for each in trace.events(Replayed) if is_aside(trace, each.earlier))
    callees = [each.function.callee for each in repeats if not is_aside(trace, each.context)]
    return {each.site.node for each in trace.reached_from(callees)}
