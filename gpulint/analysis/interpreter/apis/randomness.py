"""Seeds and random numbers."""

from gpulint.analysis.domain.events import Milestone
from gpulint.analysis.domain.marks import history
from gpulint.analysis.domain.objects import Invocation
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Thing, Value
from gpulint.analysis.interpreter.apis.table import function
from gpulint.analysis.interpreter.state.flow import Flow


@function("torch.manual_seed", "torch.random.manual_seed", "lightning.seed_everything", "accelerate.set_seed")
def _seed(flow: Flow, name: str, call: Invocation) -> Value:
    if any(mark.trait is Trait.RANKED for mark in history(call.values)):
        flow.record(Milestone.SEEDED_BY_RANK, call.site)
    return Thing()
