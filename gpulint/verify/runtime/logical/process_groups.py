"""Gloo in place of NCCL, under NCCL's name."""

from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from gpulint.verify.runtime import machine, visibility
from gpulint.verify.runtime.machine import HAS_CARD
from gpulint.verify.runtime.patching import Function, around, replace
from gpulint.verify.runtime.placement import unobserved

_stand_ins: dict[str, str] = {}
"""By group name, the backend that the program asked for, where gloo has taken its place."""


def _is_gpu_only(group: Any) -> bool:
    asked = _stand_ins.get((group or c10d._get_default_group()).group_name)
    return asked is not None and "gloo" not in asked


def _create_group(
    original: Function, size: int, rank: int, ranks: Any, backend: str, store: Any, name: str, **options: Any
) -> Any:
    _stand_ins.pop(name, None)
    asked = "nccl" if backend == dist.Backend.UNDEFINED and visibility.cards() else str(backend)
    if "nccl" not in asked:
        return original(size, rank, ranks, backend, store, name, **options | {"device_id": None})
    machine.start_driver()
    if not visibility.cards():
        raise ValueError("ProcessGroupNCCL is only supported with GPUs, no GPUs found!")
    options |= {"device_id": None, "backend_options": None}
    group, prefixed = original(size, rank, ranks, dist.Backend("gloo"), store, name, **options)
    if group in c10d._world.pg_map:
        _stand_ins[name] = asked
        c10d._world.pg_map[group] = (backend, prefixed)
    return group, prefixed


def _object_device(original: Function, group: Any = None) -> Any:
    return "cuda" if _is_gpu_only(group) else original(group)


def _barrier(original: Function, group: Any, opts: Any = None, **kwargs: Any) -> Any:
    if not isinstance(opts, dist.BarrierOptions):
        opts = dist.BarrierOptions()
    opts.device, opts.device_ids = machine.CPU_DEVICE, []
    return original(group, opts)


class _Receipt(dist.Work):
    """Gloo sends and receives CPU memory only."""

    def __init__(self, work: Any, staged: list[torch.Tensor], targets: list[torch.Tensor]) -> None:
        super().__init__()
        self._work, self._staged, self._targets = work, staged, targets

    def wait(self, *args: Any, **kwargs: Any) -> bool:
        self._work.wait()
        with unobserved(), torch.no_grad():
            for target, staged in zip(self._targets, self._staged, strict=False):
                target.copy_(staged)
        self._targets = []
        return True

    def is_completed(self) -> bool:
        return bool(self._work.is_completed())

    def _source_rank(self) -> int:
        return int(self._work._source_rank())


def _through_host(receives: bool) -> Function:
    def advice(original: Function, group: Any, tensors: list[torch.Tensor], *args: Any) -> Any:
        with unobserved():
            if not any(tensor.is_cuda for tensor in tensors):
                return original(group, tensors, *args)
            staged = [tensor.detach().cpu() for tensor in tensors]
        return _Receipt(original(group, staged, *args), staged, tensors if receives else [])

    return advice


def adapt_arguments(operation: str, args: list[Any]) -> None:
    """NCCL asks only for the right number of elements, where gloo also compares shapes."""
    if operation in ("_allgather_base_", "_reduce_scatter_base_") and all(t.is_contiguous() for t in args[:2]):
        args[:2] = [tensor.detach().view(-1) for tensor in args[:2]]
    elif operation == "allgather_":
        source = args[1][0]
        args[0] = [[t.detach().view(source.shape) if _is_reshaped(t, source) else t for t in args[0][0]]]


def _is_reshaped(tensor: torch.Tensor, source: torch.Tensor) -> bool:
    return tensor.shape != source.shape and tensor.numel() == source.numel() and tensor.is_contiguous()


def install() -> None:
    around(c10d, "_new_process_group_helper")(_create_group)
    around(c10d, "_get_object_coll_device")(_object_device)
    around(dist.ProcessGroup, "barrier")(_barrier)
    replace(dist, is_nccl_available=lambda: True)
    replace(c10d, is_nccl_available=lambda: True)
    if HAS_CARD:
        for name in ("send", "recv", "recv_anysource"):
            around(dist.ProcessGroup, name)(_through_host(receives=name != "send"))
