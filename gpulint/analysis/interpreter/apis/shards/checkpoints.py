"""`torch.distributed.checkpoint`."""

from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.objects import Instance, Invocation, Wrapper
from gpulint.analysis.domain.sharding import Shards, flag_of
from gpulint.analysis.domain.values import Items, Thing, Value, is_none, is_unknown
from gpulint.analysis.interpreter.apis.table import function
from gpulint.analysis.interpreter.lookup.instances import library_object
from gpulint.analysis.interpreter.pytorch import shards, wrappers
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries import fsdp
from gpulint.libraries.names import last_part


@function(*fsdp.CHECKPOINTERS)
def save_or_load(flow: Flow, name: str, call: Invocation) -> Value:
    no_dist, uses_collectives = flag_of(call, "no_dist", False, 4), flag_of(call, "use_collectives", True)
    # Without a group, it works alone.
    if not no_dist and uses_collectives is not False and Milestone.GROUP_ENDED not in flow.process:
        is_world = is_none(call.get(2, "process_group"))
        flow.perform("gather_object", call.site, is_world and no_dist is False and uses_collectives is True)
    return Thing()


function(fsdp.STATE_OPTIONS)(library_object)


def _option(call: Invocation, name: str, position: int | None = None) -> bool | None:
    options = call.keywords.get("options")
    if isinstance(options, Instance) and options.library == fsdp.STATE_OPTIONS and options.built_with is not None:
        return flag_of(options.built_with, name, False, position)
    return False if is_none(options) and not call.open else None


@function(*fsdp.STATE_GETTERS)
def _get_state(flow: Flow, name: str, call: Invocation) -> Value:
    """FSDP1 gathers for any kind of state, and DTensors only for a full one."""
    model, is_full = call.get(0, "model") or Thing(), _option(call, "full_state_dict", 0)
    made = shards.sharding_of(flow, model)
    if made is None:
        waits = is_full is True and is_unknown(model) and not shards.may_be_whole_mesh(flow)
    else:
        wrapper = model if isinstance(model, Wrapper) else Wrapper(made)
        waits = (is_full is True or made.strategy is fsdp.FSDP) and wrappers.needs_other_ranks(flow, wrapper)
    flow.perform("all_gather", call.site, waits, made)
    is_partial = made is not None and is_full is False and "optimizer" not in name
    state = Shards(Thing(), call.site, made, flow.context) if made is not None and is_partial else Thing()
    return Items([state, Thing()]) if last_part(name) == "get_state_dict" else state


@function(*fsdp.STATE_SETTERS)
def _set_state(flow: Flow, name: str, call: Invocation) -> Value:
    flow.perform("broadcast", call.site, _option(call, "broadcast_from_rank0") is True)
    return Thing()
