"""Logs each collective as it is issued, for the supervisor to compare across ranks.

The hook sits in torch's dispatcher, where the collectives of DDP's and FSDP's C++ code pass too.
"""

import functools
import os
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from gpulint.verify.runtime.devices import visibility
from gpulint.verify.runtime.devices.machine import HOST, IS_LOGICAL
from gpulint.verify.runtime.devices.placement import (
    Placement,
    in_backward,
    label_of,
    placement_of,
    storage_of,
    tensors_in,
    unobserved,
    usage,
)
from gpulint.verify.runtime.events import emit
from gpulint.verify.runtime.failures.crashes import describe
from gpulint.verify.runtime.observers import files
from gpulint.verify.runtime.observers import usage as usage_report
from gpulint.verify.runtime.patching import Function, around, replace
from gpulint.verify.runtime.scene import HOST_OPERAND, history
from gpulint.verify.runtime.sites import Backward, current_test, site_of, stack, user_site

# The dispatcher's name, the name that users know, and the argument whose size all ranks must agree on.
_COLLECTIVES = {
    "allreduce_": ("all_reduce", 0),
    "allreduce_coalesced_": ("all_reduce", 0),
    "broadcast_": ("broadcast", 0),
    "reduce_": ("reduce", 0),
    "allgather_": ("all_gather", 0),
    "_allgather_base_": ("all_gather", 0),
    "allgather_coalesced_": ("all_gather", 0),
    "allgather_into_tensor_coalesced_": ("all_gather", 0),
    "reduce_scatter_": ("reduce_scatter", 1),
    "_reduce_scatter_base_": ("reduce_scatter", 1),
    "reduce_scatter_tensor_coalesced_": ("reduce_scatter", 1),
    "gather_": ("gather", 1),
    "scatter_": ("scatter", 0),
    "alltoall_": ("all_to_all", None),
    "alltoall_base_": ("all_to_all", None),
    "barrier": ("barrier", None),
    "monitored_barrier_": ("monitored_barrier", None),
    "send": ("send", None),
    "recv_": ("recv", None),
    "recv_any_source_": ("recv", None),
}
_STRATEGIES = (
    *("torch.nn.parallel", "torch.nn.modules._functions", "torch.distributed.fsdp", "torch.distributed.tensor"),
    *("torch.distributed.checkpoint", "torch.distributed.algorithms", "torch.distributed.optim"),
    *("torch.distributed._composable", "deepspeed.runtime.zero", "deepspeed.runtime.engine"),
)
_PULSE_SECONDS = 1.0


@dataclass
class Job:
    name: str = ""
    """Empty outside a job."""
    rank: int = 0
    size: int = 0


class Issued(NamedTuple):
    operation: str
    members: list[int]
    arguments: list[Any]
    is_by_hand: bool


job = Job()
listeners: list[Callable[[Issued], None]] = []
on_joining: list[Callable[[], None]] = []
on_leaving: list[Callable[[], None]] = []

_libraries: list[Any] = []  # a library that is collected takes its kernels with it
_backends: dict[str, str] = {}
_module_placement: Placement | None = None


def _log(group_name: str, members: list[int], operation: str, **details: Any) -> None:
    unwinding = sys.exc_info()[1]
    emit(
        "collective",
        job=job.name,
        group=group_name,
        members=members,
        rank=job.rank,
        operation=operation,
        site=user_site() or (Backward.called_at if in_backward() else None),
        unwinding=describe(unwinding) if isinstance(unwinding, Exception) else None,
        test=current_test(),
        **details,
    )
    usage_report.report_now_and_then()


def _placement(args: list[Any], caller: str) -> Placement | None:
    """Only tensors that come from Python are sure to be labelled."""
    tensors = tensors_in(args)
    if tensors and (not IS_LOGICAL or (caller == "torch.distributed.distributed_c10d" and not in_backward())):
        placements = [placement for placement in map(placement_of, tensors) if placement and placement.certain]
        return min(placements, key=lambda placement: placement.gpu, default=None)
    label = label_of(storage_of(tensors[0])) if tensors else None
    return _module_placement or (label if label and label.certain else None)


def _is_by_hand() -> bool:
    """As opposed to one that DDP, FSDP or the like issues."""
    frames = takewhile(lambda frame: not site_of(frame), stack())
    names = [frame.f_globals.get("__name__", "") for frame in frames]
    if any(name.startswith(_STRATEGIES) for name in names):
        return False
    return any(name.startswith("torch.distributed") for name in names)  # DDP's reducer calls from C++


def _observe(name: str, arguments: dict[str, Any], caller: str) -> None:
    group = dist.ProcessGroup.unbox(arguments["process_group"])
    if not job.name or group not in dist.distributed_c10d._world.pg_group_ranks:
        return
    operation, sized = _COLLECTIVES[name]
    args, members = list(arguments.values()), dist.get_process_group_ranks(group)
    backend = _backends.get(group.group_name, "")
    placement = _placement(args, caller) if "nccl" in backend and "barrier" not in operation else None
    if placement and placement.gpu == HOST and "gloo" not in backend and IS_LOGICAL:
        error = RuntimeError("No backend type associated with device type cpu")
        setattr(error, HOST_OPERAND, placement)
        raise error
    details: dict[str, Any] = {"is_by_hand": _is_by_hand()}
    if placement and placement.gpu != HOST:
        details |= {"card": visibility.card_name(placement.gpu), "placed_at": placement.site}
    if sized is not None and (tensors := tensors_in([args[sized]])) and not tensors[0].is_sparse:
        details["payload"] = f"{sum(map(torch.Tensor.numel, tensors))} {str(tensors[0].dtype).removeprefix('torch.')}"
    peer = next((arguments[key] for key in ("root_rank", "dst", "src") if key in arguments), None)
    _log(group.group_name, members, operation, peer=None if peer is None else members[peer], **details)
    for listener in listeners:
        listener(Issued(operation, members, args, details["is_by_hand"]))


def _hook(name: str, keys: Any, *values: Any, **kwargs: Any) -> Any:
    operator, args = getattr(torch.ops.c10d, name).default, list(values)
    with unobserved():
        names = (argument.name for argument in operator._schema.arguments)
        caller = sys._getframe().f_back
        _observe(name, dict(zip(names, args, strict=False)), caller.f_globals.get("__name__", "") if caller else "")
        below = keys.remove(torch._C.DispatchKey.BackendSelect)
        if not IS_LOGICAL:
            return operator.redispatch(below, *args, **kwargs)
        from gpulint.verify.runtime.logical.process_groups import run_on_gloo

        return run_on_gloo(name, args, below, functools.partial(operator.redispatch, **kwargs))


def _create_group(
    original: Function, size: int, rank: int, ranks: Any, backend: str, store: Any, name: str, **options: Any
) -> Any:
    if not ranks:
        is_real = backend not in ("fake", "mpi")
        job.name, job.rank, job.size = (_identify_job(store, size), rank, size) if is_real else ("", 0, 0)
        history.has_joined_job, history.rank = is_real, rank
        for notify in on_joining:
            notify()
        files.watch()
        _hook_dispatcher()
        _start_pulse(os.getpid())
    _backends[name] = "nccl" if backend == "undefined" and visibility.cards() else str(backend)
    members = list(ranks or range(size))
    if job.name and job.rank in members:
        _log(name, members, "new_group" if ranks else "init_process_group", claims_a_gpu=backend == "nccl")
    return original(size, rank, ranks, backend, store, name, **options)


def _identify_job(store: Any, size: int) -> str:
    """One command may run many jobs, even through one store."""
    generation = (store.add("gpulint/ranks", 1) - 1) // size
    return str(store.compare_set(f"gpulint/job/{generation}", "", os.urandom(6).hex()).decode())


@functools.cache
def _hook_dispatcher() -> None:
    _libraries.append(torch.library.Library("c10d", "IMPL"))  # type: ignore[no-untyped-call]
    for name in _COLLECTIVES:
        _libraries[-1].impl(name, functools.partial(_hook, name), "BackendSelect", with_keyset=True)


@functools.cache
def _start_pulse(pid: int) -> None:
    """Tells a rank that computes from one that waits."""

    def beat() -> None:
        before = -1
        while True:
            time.sleep(_PULSE_SECONDS)
            operations = sum(counters.operations for counters in list(usage.values()))
            if operations != before:
                emit("pulse")
            before = operations

    threading.Thread(target=beat, name="gpulint pulse", daemon=True).start()


def _destroy_group(original: Function, group: Any = None) -> None:
    if job.name and group in (None, dist.GroupMember.WORLD):
        for notify in on_leaving:
            notify()
        emit("left", site=user_site(), well=sys.exc_info()[1] is None)
        job.size = 0
    original(group)


def _verify_parameters(original: Function, group: Any, parameters: list[torch.Tensor], *args: Any) -> Any:
    """DDP's first collective runs on the module's device, with tensors made in C++."""
    global _module_placement
    with unobserved():
        _module_placement = placement_of(parameters[0]) if parameters else None
    try:
        return original(group, parameters, *args)
    finally:
        _module_placement = None


def install() -> None:
    if dist.is_available():
        c10d = dist.distributed_c10d
        around(c10d, "_new_process_group_helper")(_create_group)
        around(c10d, "destroy_process_group")(_destroy_group)
        around(dist, "_verify_params_across_processes")(_verify_parameters)
        replace(dist, destroy_process_group=c10d.destroy_process_group)
