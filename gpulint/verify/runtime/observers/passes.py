"""Tells other observers when a model is called, and when a backward pass runs."""

import threading
from collections.abc import Callable
from typing import Any

import torch

from gpulint.verify.runtime.devices.placement import in_backward, tensors_in
from gpulint.verify.runtime.patching import Function, around

before_model: list[Callable[[torch.nn.Module, list[torch.Tensor]], None]] = []
"""Each gets a module that no other module is calling, and the tensors that it is given."""
after_model: list[Callable[[object], None]] = []
before_backward: list[Callable[[list[torch.Tensor]], None]] = []
"""Each gets the losses. `torch.autograd.grad` leaves no gradients on weights, and does not count."""
after_backward: list[Callable[[], None]] = []

_depth = 0


def is_in_model() -> bool:
    return _depth > 0


def stop_watching() -> None:
    global _depth
    _depth += 1


def _call_module(original: Function, module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    global _depth
    if _depth or threading.current_thread() is not threading.main_thread() or in_backward():
        return original(module, *args, **kwargs)
    if torch.utils.data.get_worker_info() is not None:
        return original(module, *args, **kwargs)
    inputs = tensors_in((args, kwargs))
    for listener in before_model:
        listener(module, inputs)
    _depth += 1
    try:
        output = original(module, *args, **kwargs)
    finally:
        _depth -= 1
    for notify in after_model:
        notify(output)
    return output


def _run_backward(original: Function, losses: Any, *args: Any, **kwargs: Any) -> Any:
    if in_backward() or not kwargs.get("accumulate_grad"):
        return original(losses, *args, **kwargs)
    for listener in before_backward:
        listener(tensors_in(losses))
    result = original(losses, *args, **kwargs)
    for notify in after_backward:
        notify()
    return result


def install() -> None:
    around(torch.nn.Module, "_call_impl")(_call_module)
    around(torch.autograd, "_engine_run_backward")(_run_backward)
