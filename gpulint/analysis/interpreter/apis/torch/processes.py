"""`torch.distributed` and `torch.multiprocessing`."""

from msgspec.structs import replace

from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.events.ranks import Exchanged, GatherApplied, GroupCall, GroupStarted, HostCollective
from gpulint.analysis.domain.marks import PER_RANK, history, without
from gpulint.analysis.domain.objects import ClassValue, Invocation, Tensor
from gpulint.analysis.domain.values import (
    Condition,
    Const,
    Count,
    Items,
    Kind,
    Library,
    Likely,
    Rank,
    Thing,
    Value,
    contents_of,
    integer_of,
    is_none,
    text_of,
)
from gpulint.analysis.interpreter.access import environment
from gpulint.analysis.interpreter.access.opaque import opaque_call
from gpulint.analysis.interpreter.apis.table import ANY_CLASS, function, method
from gpulint.analysis.interpreter.pytorch import devices
from gpulint.analysis.interpreter.pytorch.gathering import GATHERING_APPLY, REDUCING_APPLY, fill_with_copies
from gpulint.analysis.interpreter.state.agreeing import reduced_in_place, synchronized
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries import deepspeed
from gpulint.libraries.names import last_part
from gpulint.libraries.torch import distributed
from gpulint.libraries.torch.distributed import RankScope
from gpulint.libraries.words import words
from gpulint.semantic.everywhere.mentions import attributes_named
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import names_bound_by, uses_in, uses_of

_PACKAGE = "torch.distributed."


@function(_PACKAGE + "init_process_group", *deepspeed.GROUP_STARTERS)
def _join(flow: Flow, name: str, call: Invocation) -> Value:
    rank, backend = call.get(4, "rank"), call.get(0, "backend")
    size = call.get(3, "world_size")
    if (isinstance(size, Const) and size.sure and size.value == 1) or Milestone.ALONE in flow.process:
        if flow.context.condition is None:
            flow.record(Milestone.ALONE, call.site)
        return Thing()
    is_one_machine = isinstance(rank, Rank) and rank.scope in (RankScope.SPAWNED, RankScope.LOCAL)
    if is_one_machine:
        rank = Rank(RankScope.SPAWNED, call.site)
    elif Milestone.ONE_MACHINE in flow.process or (
        rank and not (isinstance(rank, Rank) and rank.scope is RankScope.GLOBAL)
    ):
        rank = Rank(RankScope.UNKNOWN, call.site)
    flow.record(Milestone.GROUP, call.site, rank or Thing())
    if all(_is_precaution(each) for each in flow.context.conditions()):
        flow.record(Milestone.GROUP_REQUIRED, call.site)
    is_nccl = text_of(backend) == "nccl" or (isinstance(backend, Library) and backend.name.endswith(".NCCL"))
    flow.emit(GroupStarted, call.site, is_nccl, call)
    if is_nccl:
        flow.record(Milestone.NCCL, call.site, Const("device_id" in call.keywords))
    if not name.endswith("init_process_group"):
        flow.record(Milestone.FRAMEWORK, call.site)
    return Thing()


def _is_precaution(condition: Condition) -> bool:
    return condition.by_raising or not uses_of(condition.site).called.isdisjoint(("is_initialized", "is_available"))


@function(_PACKAGE + "get_rank")
def _rank(flow: Flow, name: str, call: Invocation) -> Value:
    _use_group(flow, name, call, not call.values)
    return Rank(environment.job_scope(flow) if not call.values else RankScope.UNKNOWN, call.site)


@function(*words("get_local_rank get_node_local_rank", _PACKAGE))
def _local_rank(flow: Flow, name: str, call: Invocation) -> Value:
    return Rank(RankScope.LOCAL, call.site)


@function(_PACKAGE + "get_world_size")
def _size(flow: Flow, name: str, call: Invocation) -> Value:
    _use_group(flow, name, call, not call.values)
    return Count()


@function(*words("is_initialized is_available is_torchelastic_launched", _PACKAGE))
def _is_running(flow: Flow, name: str, call: Invocation) -> Value:
    return Likely(True)


@function(*(_PACKAGE + name for name in distributed.COLLECTIVES))
def _collective(flow: Flow, name: str, call: Invocation) -> Value:
    operation = name.removeprefix(_PACKAGE)
    group = call.get(distributed.COLLECTIVES[operation], "group")
    is_world = _is_world(flow, group)
    flow.perform(
        distributed.SAME_COLLECTIVE.get(operation, operation), call.site, reportable=is_world and not call.open
    )
    if is_world and operation in distributed.TENSOR_COLLECTIVES:
        check_on_gpu(flow, call, framework=False)
    elif is_world and "device_ids" not in call.keywords and "device" not in call.keywords:
        devices.use_current_device(flow, call.site)
    _use_group(flow, name, call, is_world)
    if operation in ("all_reduce", "broadcast"):
        reduced_in_place(flow, call)
    else:
        synchronized(flow, call)
    if operation in distributed.PLAIN_GATHERS and is_world:
        fill_with_copies(flow, call)
    return Thing()


def _use_group(flow: Flow, name: str, call: Invocation, is_world: bool) -> None:
    flow.emit(GroupCall, call.site, last_part(name), call, is_world, flow.happened(Milestone.GROUP_ENDED))


@function(REDUCING_APPLY)
def _apply_reduce(flow: Flow, name: str, call: Invocation) -> Value:
    return opaque_call(flow, "all_reduce", None, call)


@function(GATHERING_APPLY)
def _apply_gather(flow: Flow, name: str, call: Invocation) -> Value:
    cls = call.first
    assert isinstance(cls, ClassValue)
    flow.emit(GatherApplied, call.site, cls.cls)
    return opaque_call(flow, "all_gather", None, replace(call, arguments=call.arguments[1:]))


@function(*(f"{_PACKAGE}nn.{name}" for name in distributed.DIFFERENTIABLE_COLLECTIVES))
def _differentiable(flow: Flow, name: str, call: Invocation) -> Value:
    operation = last_part(name)
    group, given = distributed.DIFFERENTIABLE_COLLECTIVES[operation]
    is_world = _is_world(flow, call.get(group, "group"))
    flow.perform(operation, call.site, reportable=is_world and not call.open)
    if is_world:
        check_on_gpu(flow, replace(call, arguments=call.arguments[given : given + 1]), framework=False)
    return Thing(marks=without(history(call.values), PER_RANK))


def _is_world(flow: Flow, group: Value | None) -> bool:
    if isinstance(group, Library):
        return group.name.endswith(".WORLD")
    return is_none(group) and not (isinstance(group, Const) and _is_made_later(flow, group))


def _is_made_later(flow: Flow, none: Const) -> bool:
    """It is a global's first value, and code that the trace may not have run gives it another."""
    if none.sure or none.site is None or none.site.function is not None:
        return False
    names = names_bound_by(none.site.statement)
    fields = (each for name in names for each in attributes_named(flow.program.project, name) or ())
    is_set_from_outside = any(occurrences_in(each.module).assignment_to(each.node) for each in fields)
    own = uses_in(none.site.module)
    return is_set_from_outside or "globals" in own.called or not own.rebinds.isdisjoint(names)


def check_on_gpu(flow: Flow, call: Invocation, framework: bool) -> None:
    for value in (call.get(0, "tensor") or Thing(), call.get(1, "tensor") or Thing()):
        for each in contents_of(value) or [value]:
            if isinstance(each, Tensor) and each.device is not None and each.device.kind is Kind.CPU:
                flow.emit(HostCollective, call.site, each, flow.happened(Milestone.NCCL), framework)


@function(*words("send recv isend irecv", _PACKAGE))
def _point_to_point(flow: Flow, name: str, call: Invocation) -> Value:
    _use_group(flow, name, call, _is_world(flow, call.get(2, "group")))
    flow.emit(Exchanged, call.site)
    synchronized(flow, call)
    return Thing()


@function(_PACKAGE + "destroy_process_group")
def _leave(flow: Flow, name: str, call: Invocation) -> Value:
    if _is_world(flow, call.get(0, "group")):
        _use_group(flow, name, call, is_world=True)
        flow.record(Milestone.GROUP_ENDED, call.site)
    return Thing()


@function("torch.multiprocessing.spawn", "torch.multiprocessing.start_processes")
def _spawn(flow: Flow, name: str, call: Invocation) -> Value:
    given = call.get(1, "args") or Items([])
    is_known = isinstance(given, Items) and given.exact
    arguments = [Rank(RankScope.SPAWNED, call.site), *(contents_of(given) if is_known else ())]
    environment.start_child(flow, call.site)
    parent, outer = flow.process, flow.context
    flow.process, flow.context = flow.journal.new_slots(), replace(outer, guard=None)
    if Milestone.MASK in parent:
        flow.process[Milestone.MASK] = parent[Milestone.MASK]
    flow.record(Milestone.SPAWNED, call.site)
    if (processes := call.get(2, "nprocs")) is not None and processes.sure and integer_of(processes) == 1:
        flow.record(Milestone.ALONE, call.site)
    flow.call(call.get(0, "fn") or Thing(), Invocation(call.site, arguments, open=not is_known))
    flow.process, flow.context = parent, outer
    return Thing()


@function(_PACKAGE + "new_group")
def _new_group(flow: Flow, name: str, call: Invocation) -> Value:
    flow.perform("new_group", call.site, reportable="use_local_synchronization" not in call.keywords and not call.open)
    return Thing()


@method(ANY_CLASS, "consolidate_state_dict")
def _consolidate(flow: Flow, optimizer: Value, name: str, call: Invocation) -> Value:
    flow.perform("broadcast_object_list", call.site)
    return Thing()
