"""FSDP1's functions, FSDP2 and tensor parallelism."""

from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.objects import Invocation, Wrapper, bare
from gpulint.analysis.domain.sharding import Block, ShardsUsed, Use, owners_of
from gpulint.analysis.domain.values import ELSEWHERE, Status, Thing, Value, contents_of, options_of, text_of
from gpulint.analysis.interpreter.access.opaque import opaque_call
from gpulint.analysis.interpreter.apis.table import ANY_CLASS, function, method
from gpulint.analysis.interpreter.pytorch import shards, wrappers
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries import fsdp
from gpulint.libraries.names import last_part


@function(*fsdp.IN_PLACE)
def _shard_in_place(flow: Flow, name: str, call: Invocation) -> Value:
    given = call.get(0, "module") or Thing()
    mesh = call.get(1, "device_mesh") or call.keywords.get("mesh")
    if mesh is None and Milestone.CUDA_STARTED not in flow.process:
        flow.record(Milestone.DEVICE_SELECTED, call.site)  # by the default mesh
    for module in contents_of(given) or [given]:
        arguments = [bare(module), *filter(None, [mesh]), *call.arguments[2:]]
        wrappers.wrap(flow, fsdp.IN_PLACE[name], Invocation(call.site, arguments, call.keywords, call.open))
        for each in options_of(bare(module)):
            if isinstance(each, Thing):
                flow.journal.set_status(each, Status.PLACE, ELSEWHERE)
    return given


@function(fsdp.PACKAGE + "register_fsdp_forward_method")
def _register_method(flow: Flow, name: str, call: Invocation) -> Value:
    made = shards.sharding_of(flow, call.get(0, "module") or Thing())
    registered = text_of(call.get(1, "method_name"))
    if made is not None and registered is not None:
        made.fields[registered] = Thing()
        flow.memory.epoch += 1
    else:
        shards.open_block(flow, Block.GATHERS, call)  # any method of any model may gather from now on
    return Thing()


@method(ANY_CLASS, "unshard")
def _unshard(flow: Flow, model: Value, name: str, call: Invocation) -> Value:
    made = shards.sharding_of(flow, model)
    flow.perform("all_gather", call.site, made is not None and wrappers.needs_other_ranks(flow, Wrapper(made)), made)
    return shards.open_block(flow, Block.GATHERS, call)


@method(ANY_CLASS, *fsdp.FSDP2_SETTINGS)
def _setting(flow: Flow, model: Value, name: str, call: Invocation) -> Value | None:
    return Thing() if name.startswith("set_") or shards.sharding_of(flow, model) else None


@function(*(fsdp.PACKAGE + name for name in fsdp.COLLECTIVE_METHODS))
def _static_collective(flow: Flow, name: str, call: Invocation) -> Value:
    model = call.get(0, "module") or call.keywords.get("model")
    flow.perform("all_gather", call.site, not (isinstance(model, Wrapper) and model.wrap.strategy is fsdp.NO_SHARD))
    return shards.open_block(flow, Block.GATHERS, call) if last_part(name) == fsdp.GATHERER else Thing()


@function(*(fsdp.PACKAGE + name for name in fsdp.STATE_TYPE_SETTERS))
def _set_state_type(flow: Flow, name: str, call: Invocation) -> Value:
    return shards.open_block(flow, Block.SETS_STATE_TYPE, call)


@function(*fsdp.CLIPPERS)
def _clip(flow: Flow, name: str, call: Invocation) -> Value:
    for owner in owners_of(call.get(0, "parameters")):
        made = shards.sharding_of(flow, owner)
        if made is not None and made.strategy is fsdp.FSDP and not shards.may_have_whole_gradients(flow, call.site):
            flow.emit(ShardsUsed, call.site, made, Use.CLIP, call)
    return opaque_call(flow, last_part(name), None, call)
