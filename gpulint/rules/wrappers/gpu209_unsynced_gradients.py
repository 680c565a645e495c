"""Nothing averages a gradient, so each rank trains a copy of its own."""

from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.events.training import Backward
from gpulint.analysis.domain.events.wrappers import SyncSwitchedOff, Wrapped
from gpulint.analysis.queries.optimizers import may_average_by_hand
from gpulint.analysis.queries.ranks.processes import replicates
from gpulint.analysis.queries.trace import Trace
from gpulint.rules.support.reporting import Premise, Results
from gpulint.rules.wrappers.averaging import passes, uncalled, unfrozen, weights

PREMISE = Premise.SEVERAL_RANKS


def check(trace: Trace) -> Results:
    yield from uncalled.check(trace)
    is_job = any(
        Milestone.GROUP in each.process and Milestone.ALONE not in each.process for each in trace.events(Backward)
    )
    for switch in trace.events(SyncSwitchedOff) if is_job else ():
        yield from passes.switched_off(trace, switch)
    if not is_job or may_average_by_hand(trace):
        return
    yield from weights.outside_wrappers(trace)
    for wrapped in trace.events(Wrapped):
        if wrapped.wrap.strategy.needs_every_gradient and replicates(wrapped.wrap) and wrapped.wrap.cls is None:
            yield from passes.never_averaged(trace, wrapped)
            yield from weights.added_later(trace, wrapped)
            yield from unfrozen.check(trace, wrapped)
