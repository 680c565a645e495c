"""Whether a project trains on one GPU or on several, for the advice that closes a clean check."""

from gpulint.analysis.domain.events.training import Backward
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.others import LOOP_OWNERS
from gpulint.libraries.transformers import TRAINERS
from gpulint.semantic.effects import Effect, own_effects
from gpulint.semantic.scopes import uses_in


def trains_on_a_gpu(trace: Trace) -> bool:
    if not trace.is_program or not trace.events(Backward):
        return False
    return any(uses.names_cuda or "accelerator" in uses.words for uses in map(uses_in, trace.modules))


def may_use_several_gpus(trace: Trace) -> bool:
    uses = trace.uses
    is_spread = not own_effects(uses).isdisjoint((Effect.WRAPS, Effect.JOINS_GROUP))
    return is_spread or not uses.packages.isdisjoint((*LOOP_OWNERS, "horovod")) or not uses.calls.isdisjoint(TRAINERS)
