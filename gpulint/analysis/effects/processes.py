"""`torch.distributed` and `torch.multiprocessing`."""

from msgspec.structs import replace

from gpulint.analysis import devices, environment
from gpulint.analysis.effects.registry import ANY_CLASS, function, method
from gpulint.analysis.events import GroupStarted, HostCollective, Process
from gpulint.analysis.flow import Flow
from gpulint.analysis.opaque import synchronized
from gpulint.analysis.state import Invocation
from gpulint.analysis.values import (
    Const,
    Count,
    Items,
    Kind,
    Library,
    Likely,
    Rank,
    Tensor,
    Thing,
    Value,
    contents_of,
    is_none,
    text_of,
)
from gpulint.knowledge import distributed
from gpulint.knowledge.distributed import Scope
from gpulint.knowledge.words import words

_PACKAGE = "torch.distributed."


@function(_PACKAGE + "init_process_group", "deepspeed.init_distributed", _PACKAGE + "init_distributed")
def _join(flow: Flow, name: str, call: Invocation) -> Value:
    rank, backend = call.get(4, "rank"), call.get(0, "backend")
    size = call.get(3, "world_size")
    if isinstance(size, Const) and size.sure and size.value == 1:
        if flow.context.condition is None or flow.context.condition.site.text.startswith("__name__"):
            flow.record(Process.ALONE, call.site)
        return Thing()
    is_one_machine = isinstance(rank, Rank) and rank.scope in (Scope.SPAWNED, Scope.LOCAL)
    if is_one_machine:
        rank = Rank(Scope.SPAWNED, call.site)
    elif rank is not None and not (isinstance(rank, Rank) and rank.scope is Scope.GLOBAL):
        rank = Rank(Scope.UNKNOWN, call.site)
    flow.record(Process.GROUP, call.site, rank or Thing())
    is_nccl = text_of(backend) == "nccl" or (isinstance(backend, Library) and backend.name.endswith(".NCCL"))
    flow.emit(GroupStarted, call.site, is_nccl)
    if is_nccl:
        flow.record(Process.NCCL, call.site, Const("device_id" in call.keywords))
    if not name.endswith("init_process_group"):
        flow.record(Process.FRAMEWORK, call.site)
    return Thing()


@function(_PACKAGE + "get_rank")
def _rank(flow: Flow, name: str, call: Invocation) -> Value:
    return Rank(environment.job_scope(flow) if not call.values else Scope.UNKNOWN, call.site)


@function(*words("get_local_rank get_node_local_rank", _PACKAGE))
def _local_rank(flow: Flow, name: str, call: Invocation) -> Value:
    return Rank(Scope.LOCAL, call.site)


@function(_PACKAGE + "get_world_size")
def _size(flow: Flow, name: str, call: Invocation) -> Value:
    return Count()


@function(*words("is_initialized is_available is_torchelastic_launched", _PACKAGE))
def _is_running(flow: Flow, name: str, call: Invocation) -> Value:
    return Likely(True)


@function(*(_PACKAGE + name for name in distributed.COLLECTIVES))
def _collective(flow: Flow, name: str, call: Invocation) -> Value:
    operation = name.removeprefix(_PACKAGE)
    group = call.get(distributed.COLLECTIVES[operation], "group")
    is_world = (isinstance(group, Library) and group.name.endswith(".WORLD")) or is_none(group)
    flow.perform(operation.removeprefix("monitored_"), call.site, sure=is_world and not call.open)
    if is_world and operation in distributed.TENSOR_COLLECTIVES:
        check_on_gpu(flow, call, framework=False)
    elif is_world and "device_ids" not in call.keywords and "device" not in call.keywords:
        devices.use_current_device(flow, call.site)
    synchronized(flow, call)
    return Thing()


def check_on_gpu(flow: Flow, call: Invocation, framework: bool) -> None:
    for value in call.arguments[:2]:
        for each in contents_of(value) or [value]:
            if isinstance(each, Tensor) and each.device is not None and each.device.kind is Kind.CPU:
                flow.emit(HostCollective, call.site, each, flow.happened(Process.NCCL), framework)


@function(*distributed.DISTRIBUTED_CHECKPOINTING, *(_PACKAGE + name for name in distributed.FSDP_COLLECTIVES))
def _sharded_state(flow: Flow, name: str, call: Invocation) -> Value:
    flow.perform("all_gather", call.site, sure=name not in distributed.DISTRIBUTED_CHECKPOINTING)
    return Thing()


@function(*words("send recv isend irecv destroy_process_group", _PACKAGE))
def _not_collective(flow: Flow, name: str, call: Invocation) -> Value:
    synchronized(flow, call)
    return Thing()


@function("torch.multiprocessing.spawn", "torch.multiprocessing.start_processes")
def _spawn(flow: Flow, name: str, call: Invocation) -> Value:
    given = call.get(1, "args") or Items([])
    is_known = isinstance(given, Items) and given.exact
    arguments = [Rank(Scope.SPAWNED, call.site), *(contents_of(given) if is_known else ())]
    environment.start_child(flow, call.site)
    parent, outer = flow.process, flow.context
    flow.process, flow.context = flow.slots(), replace(outer, guard=None)
    if Process.MASK in parent:
        flow.process[Process.MASK] = parent[Process.MASK]
    flow.record(Process.SPAWNED, call.site)
    flow.call(call.get(0, "fn") or Thing(), Invocation(call.site, arguments, open=not is_known))
    flow.process, flow.context = parent, outer
    return Thing()


@function(_PACKAGE + "new_group")
def _new_group(flow: Flow, name: str, call: Invocation) -> Value:
    flow.perform("new_group", call.site, sure="use_local_synchronization" not in call.keywords and not call.open)
    return Thing()


@method(ANY_CLASS, "consolidate_state_dict")
def _consolidate(flow: Flow, optimizer: Value, name: str, call: Invocation) -> Value:
    flow.perform("broadcast_object_list", call.site)
    return Thing()
