"""Models whose weights are divided among the ranks, and their checkpoints."""

from gpulint.analysis.domain.objects import Invocation
from gpulint.analysis.domain.values import Thing, Value
from gpulint.analysis.interpreter.apis.table import function
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries import fsdp


@function(*fsdp.DISTRIBUTED_CHECKPOINTING, *(f"torch.distributed.{name}" for name in fsdp.COLLECTIVE_METHODS))
def _sharded_state(flow: Flow, name: str, call: Invocation) -> Value:
    flow.perform("all_gather", call.site, reportable=name not in fsdp.DISTRIBUTED_CHECKPOINTING)
    return Thing()
