"""A tensor reaches the loss through a gather that loses its gradient."""

from gpulint.analysis.domain.events.ranks import CopiesGathered, GatherApplied
from gpulint.analysis.queries.trace import Trace
from gpulint.rules.ranks.gathers import copies, custom
from gpulint.rules.support.reporting import Premise, Results

PREMISE = Premise.SEVERAL_RANKS


def check(trace: Trace) -> Results:
    if trace.events(CopiesGathered):
        yield from copies.check(trace)
    for applied in trace.events(GatherApplied):
        yield from custom.check(applied)
