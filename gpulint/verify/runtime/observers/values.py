"""Fingerprints what the program computes, so that a run with a fix can be compared with one without."""

import threading
from collections import Counter
from typing import Any

import torch

from gpulint.verify.runtime.events import emit
from gpulint.verify.runtime.patching import Function, around
from gpulint.verify.runtime.placement import in_backward, tensors_in, unobserved
from gpulint.verify.runtime.settings import settings

_MOST_PER_SERIES = 200

Fingerprint = tuple[str, list[str]]
"""A shape and dtype, and three sums. The sums are text because JSON has no NaN."""

_recorded: Counter[str] = Counter()
_depth = 0
is_enabled = settings().seed is not None


def fingerprints(value: object) -> list[Fingerprint]:
    with unobserved(), torch.no_grad():
        return [_fingerprint(tensor) for tensor in tensors_in([value])]


def _fingerprint(tensor: torch.Tensor) -> Fingerprint:
    layout = f"{list(tensor.shape)} {tensor.dtype}"
    try:
        flat = getattr(tensor, "_local_tensor", tensor).detach().to_dense().flatten().cpu()
        flat = (flat.abs() if flat.is_complex() else flat).double()
        by_position = flat @ torch.arange(len(flat), dtype=torch.float64, device="cpu").cos()
        return layout, [repr(float(total)) for total in (flat.abs().sum(), flat.sum(), by_position)]
    except (RuntimeError, ValueError):  # meta, quantized, or inside vmap
        return layout, []


def record(series: str, value: object) -> None:
    if is_enabled and _recorded[series] < _MOST_PER_SERIES:
        _recorded[series] += 1
        rank = torch.distributed.get_rank() if _in_process_group() else 0
        emit("values", series=f"{series} of rank {rank}" if rank else series, values=fingerprints(value))


def _in_process_group() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def _call_module(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    global _depth
    if threading.current_thread() is not threading.main_thread() or in_backward():
        return original(*args, **kwargs)
    _depth += 1
    try:
        output = original(*args, **kwargs)
    finally:
        _depth -= 1
    if not _depth and torch.utils.data.get_worker_info() is None:
        record("outputs", output)
    return output


def _backward(original: Function, tensors: Any, *args: Any, **kwargs: Any) -> Any:
    if not in_backward():
        record("losses", tensors)
    return original(tensors, *args, **kwargs)


def install() -> None:
    if is_enabled:
        torch.backends.cudnn.deterministic = True
        around(torch.nn.Module, "_call_impl")(_call_module)
        around(torch.autograd, "_engine_run_backward")(_backward)
