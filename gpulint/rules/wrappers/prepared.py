"""Whether a project runs `prepare` in the way that gives DDP."""

from gpulint.analysis.domain.objects import Wrap
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.accelerate import SEVERAL_RANK_MEMBERS


def may_stay_unwrapped(trace: Trace, wrap: Wrap) -> bool:
    """Accelerate also serves programs for one GPU, and a file of its settings may choose another wrapper."""
    if not wrap.strategy.by_framework or trace.project.is_snippet or trace.launched.on_several_ranks:
        return False
    if trace.launched.on_one_rank or trace.project.offered.unclaimed_for(trace.module.path).is_on:
        return True
    return not trace.mentions(*SEVERAL_RANK_MEMBERS)
