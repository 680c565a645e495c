"""`torch.cuda` and `torch.accelerator`, answering for logical GPUs."""

import os
from collections import defaultdict
from types import SimpleNamespace
from typing import Any

import torch
import torch.cuda.nccl
from torch.cuda._utils import _get_device_index

from gpulint.verify.runtime.devices import machine, randomness, visibility
from gpulint.verify.runtime.devices.machine import HAS_CARD
from gpulint.verify.runtime.devices.placement import usage
from gpulint.verify.runtime.logical import batch_norm, streams
from gpulint.verify.runtime.patching import Function, around, do_nothing, replace
from gpulint.verify.runtime.settings import settings

_CUDA = torch.device("cuda")
_MEMORY = settings().gpu_memory or 80 * 2**30
_IMAGINARY_CARD = SimpleNamespace(
    name="gpulint logical GPU",
    major=8,
    minor=0,
    total_memory=_MEMORY,
    multi_processor_count=108,
    max_threads_per_multi_processor=2048,
    regs_per_multiprocessor=65536,
    warp_size=32,
    L2_cache_size=40 * 2**20,
    is_integrated=0,
    is_multi_gpu_board=0,
    gcnArchName="",
    uuid="00000000-0000-0000-0000-000000000000",
)


def _is_available() -> bool:
    if not visibility.is_asked_through_nvml():
        machine.start_driver()
    return bool(visibility.cards())


def _device_count() -> int:
    return len(visibility.cards())


def _current_device() -> int:
    return machine.require(machine.current_gpu())


def _set_device(device: Any) -> None:
    machine.exchange_gpu(_get_device_index(device))


def _properties(device: Any = None) -> Any:
    machine.create_context()
    if not 0 <= _get_device_index(device, optional=True) < _device_count():
        raise AssertionError("Invalid device id")
    if not HAS_CARD:
        return _IMAGINARY_CARD
    machine.wake_card()
    return torch.cuda._get_device_properties(0)  # type: ignore[attr-defined]


def _allocated(device: Any = None) -> int:
    return usage[machine.index_of(device)].live_bytes if machine.has_context() else 0


def _peak(device: Any = None) -> int:
    return usage[machine.index_of(device)].resettable_peak_bytes if machine.has_context() else 0


def _reset_peak(device: Any = None) -> None:
    usage[machine.index_of(device)].resettable_peak_bytes = _allocated(device)


def _memory_stats(device: Any = None) -> dict[str, int]:
    statistics: dict[str, int] = defaultdict(int)
    for kind in ("allocated", "reserved", "active", "requested"):
        statistics[f"{kind}_bytes.all.current"] = _allocated(device)
        statistics[f"{kind}_bytes.all.peak"] = _peak(device)
    return statistics


def _free_and_total(device: Any = None) -> tuple[int, int]:
    total = _properties(device).total_memory
    return total - _allocated(device), total


_MEMORY_API: dict[str, Any] = {
    **dict.fromkeys(("memory_allocated", "memory_reserved", "memory_cached", "device_memory_used"), _allocated),
    **dict.fromkeys(("max_memory_allocated", "max_memory_reserved", "max_memory_cached"), _peak),
    **dict.fromkeys(("reset_peak_memory_stats", "reset_max_memory_allocated", "reset_max_memory_cached"), _reset_peak),
    **dict.fromkeys(("mem_get_info", "get_memory_info"), _free_and_total),
    **dict.fromkeys(("reset_accumulated_memory_stats", "set_per_process_memory_fraction", "ipc_collect"), do_nothing),
    "memory_stats": _memory_stats,
    "memory_summary": lambda device=None, abbreviated=False: f"{_allocated(device)} bytes in tensors",
}
_DEVICE_API: dict[str, Any] = {
    "is_available": _is_available,
    "device_count": _device_count,
    "current_device": _current_device,
    "set_device": _set_device,
    "_exchange_device": lambda gpu: machine.exchange_gpu(gpu),
    "_maybe_exchange_device": lambda gpu: machine.exchange_gpu(gpu),
    "get_device_properties": _properties,
    "can_device_access_peer": lambda device, peer_device: True,
    "synchronize": streams.synchronize,
    "current_stream": streams.current_stream,
    "default_stream": streams.default_stream,
    "set_stream": streams.set_stream,
    "Stream": streams.Stream,
    "Event": streams.Event,
}
_WITHOUT_A_CARD_API: dict[str, Any] = {
    "_lazy_init": machine.create_context,
    "is_initialized": machine.has_context,
    "_is_in_bad_fork": lambda: False,  # or a forked process would not be seeded
    "is_current_stream_capturing": lambda: False,
    "utilization": lambda device=None: 0,
    "empty_cache": do_nothing,
    "_sleep": do_nothing,
}


def install() -> None:
    api = _DEVICE_API | _MEMORY_API | randomness.API | ({} if HAS_CARD else _WITHOUT_A_CARD_API)
    for module in (torch.cuda, torch.cuda.memory, torch.cuda.random, torch.cuda.streams, torch.cuda.graphs):
        replace(module, **{name: value for name, value in api.items() if hasattr(module, name)})
    for module in filter(None, (torch.accelerator, getattr(torch.accelerator, "memory", None))):
        replace(module, **{name: value for name, value in _MEMORY_API.items() if hasattr(module, name)})
    replace(torch, Stream=streams.Stream, Event=streams.Event)
    replace(torch.cuda.nccl, is_available=lambda tensors: False)
    replace(
        torch._C,
        _cuda_setDevice=machine.exchange_gpu,
        _cuda_getDevice=_current_device,
        _accelerator_getAccelerator=lambda: _CUDA,
        _accelerator_getDeviceIndex=_current_device,
        _accelerator_setDeviceIndex=_set_device,
        _accelerator_exchangeDevice=machine.exchange_gpu,
        _accelerator_maybeExchangeDevice=machine.exchange_gpu,
        _accelerator_getStream=streams.current_stream,
        _accelerator_setStream=streams.set_stream,
        _accelerator_synchronizeDevice=streams.synchronize,
        _get_accelerator=lambda check=False: _CUDA if visibility.cards() else machine.CPU_DEVICE,
    )
    if HAS_CARD:
        _start_card_with_its_own_mask()
    else:
        _hide_cuda_libraries()
        batch_norm.install()


def _start_card_with_its_own_mask() -> None:
    @around(torch.cuda, "_lazy_init")
    def initialise(original: Function) -> None:
        machine.create_context()
        original()


def _hide_cuda_libraries() -> None:
    os.environ.setdefault("USE_HUB_KERNELS", "0")  # or transformers downloads CUDA kernels, which could not run
    replace(torch.backends.cudnn, is_acceptable=lambda tensor: False, version=lambda: 90000)
    # The CPU lacks some of the attention kernels that a program may insist on.
    around(torch._C, "_set_sdp_use_math")(lambda original, enabled: original(True))
    replace(torch.cuda.nccl, version=lambda: (2, 28, 0))
    replace(torch.cuda.nvtx, range_push=do_nothing, range_pop=do_nothing, mark=do_nothing)
    replace(torch.cuda.nvtx, range_start=do_nothing, range_end=do_nothing)
    replace(torch.cuda.profiler, start=do_nothing, stop=do_nothing)
    replace(torch._C, _accelerator_isAllocatorInitialized=lambda: False, _cuda_clearCublasWorkspaces=do_nothing)
