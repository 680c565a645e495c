"""Whether a model has weights to train, without which `prepare` does not wrap it."""

from gpulint.analysis.domain.answers import are_among, contradict
from gpulint.analysis.domain.events.models import TrainingSwitched
from gpulint.analysis.domain.models import has_own_weights, is_module, may_be_frozen
from gpulint.analysis.domain.objects import Instance, Tensor
from gpulint.analysis.domain.sharding import is_optimizer, is_within
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Const, Entries, Items, Thing, Value, is_unknown, options_of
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


def trains_only_others(optimizer: Value, model: Value) -> bool:
    """Whether it is an optimizer whose weights are all seen to lie outside the model, as a soft prompt does."""
    built = optimizer.built_with if isinstance(optimizer, Instance) and is_optimizer(optimizer) else None
    return built is not None and _lies_outside(built.get(0, "params"), model)


def _lies_outside(weights: Value | None, model: Value, depth: int = 0) -> bool:
    if depth > _DEEPEST:
        return False
    if isinstance(weights, Entries):
        return _lies_outside(weights.slots.get("params"), model, depth + 1)
    if isinstance(weights, Items):
        return bool(weights.items) and all(_lies_outside(each, model, depth + 1) for each in weights.items)
    if not isinstance(weights, Tensor):
        return False
    owner = weights.parameter_of
    if owner is None:
        return weights.stored is None and not _holds(model, weights)
    # An adapter that unseen code has made, or been given, may be in the model.
    is_apart = isinstance(owner, Instance) and not (owner.escaped or owner.generic or owner.parent)
    return is_apart and not (is_within(owner, model) or is_within(model, owner) or _holds(model, owner))


def _holds(model: Value, part: Value, depth: int = 0) -> bool:
    fields = [field for each in options_of(model) if isinstance(each, Thing) for field in each.fields.values()]
    return any(each is part or (depth < _DEEPEST and _holds(each, part, depth + 1)) for each in fields)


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
