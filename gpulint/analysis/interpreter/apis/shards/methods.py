"""Methods that mean something else, or exist only, where weights are sharded. None lets the call go its usual way."""

from gpulint.analysis.domain.marks import PER_RANK, history, without
from gpulint.analysis.domain.objects import Instance, Invocation, Wrap, Wrapper, bare
from gpulint.analysis.domain.sharding import Emptied, Shards, ShardsUsed, Use, flag_of, is_optimizer, owners_of
from gpulint.analysis.domain.values import Either, Library, Status, Thing, Value, contents_of, is_none, options_of
from gpulint.analysis.guesses.frameworks import asks_how_it_runs
from gpulint.analysis.interpreter.apis.shards.checkpoints import save_or_load
from gpulint.analysis.interpreter.apis.table import MethodModel
from gpulint.analysis.interpreter.pytorch import modules, shards
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries import fsdp, transformers
from gpulint.semantic.scopes import uses_of


def _is_overridden(receiver: Value, name: str) -> bool:
    return isinstance(receiver, Instance) and receiver.cls is not None and receiver.cls.defines(name)


def _ungathered(flow: Flow, model: Value, name: str, call: Invocation) -> Wrap | None:
    """What shards a model, if this method would find the shards. FSDP1's own methods gather."""
    made = None if isinstance(model, Either) else shards.sharding_of(flow, model)
    if made is None or _is_overridden(bare(model), name) or shards.may_be_gathered(flow, call.site):
        return None
    return None if isinstance(model, Wrapper) and not made.strategy.hooks_model else made


def _sharding_behind(flow: Flow, optimizer: Value) -> Wrap | None:
    """An optimizer keeps state only for this rank's shards, whatever the model gathers."""
    if not is_optimizer(optimizer) or not isinstance(optimizer, Instance) or optimizer.built_with is None:
        return None
    found = (shards.sharding_of(flow, each) for each in owners_of(optimizer.built_with.get(0, "params")))
    return next((each for each in found if each is not None and each.strategy in (fsdp.FSDP, fsdp.FSDP2)), None)


def _state_dict(flow: Flow, model: Value, name: str, call: Invocation) -> Value | None:
    made = _sharding_behind(flow, model) or _ungathered(flow, model, name, call)
    return Shards(model, call.site, made, flow.context) if made is not None else None


def _load_state_dict(flow: Flow, model: Value, name: str, call: Invocation) -> Value | None:
    if isinstance(model, Library) and model.name.startswith(fsdp.PACKAGE + "checkpoint"):
        return save_or_load(flow, name, call)
    if (made := _ungathered(flow, model, name, call)) is not None:
        flow.emit(ShardsUsed, call.site, made, Use.LOAD, call)
    return None


def _save_pretrained(flow: Flow, model: Value, name: str, call: Invocation) -> None:
    is_given_state = call.open or call.get(2, "state_dict") is not None
    if is_given_state or _is_overridden(bare(model), name):
        return
    if (made := _ungathered(flow, model, name, call)) is not None:
        flow.emit(ShardsUsed, call.site, made, Use.SAVE_PRETRAINED, call)
    if _has_sharded_layers(flow, model, made) and not shards.may_be_gathered(flow, call.site):
        flow.perform("all_gather", call.site)
        flow.control.collectives[-1].only_under = "FSDP"


def _has_sharded_layers(flow: Flow, model: Value, made: Wrap | None) -> bool:
    """Under FSDP1, unless the code tells the set-ups apart itself."""
    if flow.context.fallback or any(asks_how_it_runs(uses_of(each.site)) for each in flow.context.conditions()):
        return False
    if made is not None:
        return made.strategy is fsdp.FSDP and not is_none(made.call.get(4, fsdp.WRAP_POLICY))
    return any(isinstance(each, Thing) and each.status(Status.LAYERS_SHARDED) for each in options_of(model))


def _gather_tensor(flow: Flow, tensor: Value, name: str, call: Invocation) -> Value | None:
    """DTensor's `full_tensor` and `redistribute`. The latter may only drop a part, unless it replicates."""
    if isinstance(tensor, (Instance, Library)):
        return None
    layouts = contents_of(call.get(1, "placements") or Thing())
    replicates = bool(layouts) and all(getattr(each, "library", "") == fsdp.PACKAGE + "Replicate" for each in layouts)
    is_whole = name == "full_tensor" or replicates
    flow.perform("all_gather", call.site, is_whole and not shards.may_be_whole_mesh(flow))
    return Thing(marks=without(history([tensor]), PER_RANK))


def _to_empty(flow: Flow, model: Value, name: str, call: Invocation) -> None:
    if isinstance(model, Instance) and model.is_module and flag_of(call, "recurse", True):
        flow.emit(Emptied, call.site, model, modules.modules_inside(flow, model))


SHARDED_METHODS: dict[str, MethodModel] = {
    "state_dict": _state_dict,
    "load_state_dict": _load_state_dict,
    transformers.SAVER: _save_pretrained,
    "full_tensor": _gather_tensor,
    "redistribute": _gather_tensor,
    "to_empty": _to_empty,
}
