"""Whether a model has weights to train, without which `prepare` does not wrap it."""

from gpulint.analysis.domain.answers import are_among, contradict
from gpulint.analysis.domain.events.models import TrainingSwitched
from gpulint.analysis.domain.models import has_own_weights, is_module, may_be_frozen
from gpulint.analysis.domain.objects import Instance, Tensor
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Const, Value, is_unknown, options_of
from gpulint.analysis.guesses import names
from gpulint.analysis.interpreter.lookup.instances import build
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries.names import last_part
from gpulint.libraries.torch import layers
from gpulint.syntax.sites import Site

_DEEPEST = 3


def thawing_tests(flow: Flow, model: Value) -> list[Site] | None:
    """The tests under which a model that may be frozen has weights switched on. None if no path here does that."""
    here = list(flow.context.conditions())
    for switch in reversed(flow.events[TrainingSwitched]):
        there = [each for each in switch.context.conditions() if not each.by_raising]
        if model not in options_of(switch.module) or switch.context.fallback or contradict(there, here):
            continue
        tests = [each.site for each in there if not are_among([each], here)]
        flag = switch.flag
        if not isinstance(flag, Const) or flag.value or flag.marked(Trait.OPTION):
            return [] if switch.picks_some else tests
        if not tests:
            return None
    return None


def has_weights(flow: Flow, model: Value, depth: int = 0) -> bool:
    """Besides those of frozen parts. A class that shows none is taken to have none."""
    if depth and may_be_frozen(model):
        return False
    if not isinstance(model, Instance) or model.generic or depth > _DEEPEST:
        return True
    if model.cls is None:
        return has_own_weights(model) or model.layer in layers.CONTAINERS or not model.library.startswith("torch.nn.")
    if any(not base.startswith("torch.nn.") or last_part(base) in layers.TRAINABLE for base in model.cls.library_bases):
        return True
    build(flow, model)
    fields = model.fields.items()
    parts = [each for name, each in fields if is_module(each) or (is_unknown(each) and names.is_model(name))]
    if model.children or any(isinstance(each, Tensor) and each.trainable for _, each in fields):
        return True
    return any(has_weights(flow, each, depth + 1) for each in parts) if parts else model.cls.has_layers
