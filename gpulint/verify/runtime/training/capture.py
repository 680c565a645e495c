"""Takes the models, their inputs and the optimizers from a program's first step, and ends the program there."""

import importlib
import threading
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.optim import Optimizer
from torch.utils._pytree import tree_map_only

from gpulint.verify.runtime.observers import passes
from gpulint.verify.runtime.patching import Function, after_import, around
from gpulint.verify.runtime.settings import settings
from gpulint.verify.runtime.training import steps


class ModuleCall(NamedTuple):
    module: nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    has_gradients: bool
    autocast: torch.dtype | None
    is_training_step: bool = False
    """Of a Lightning module. The arguments are then the batch."""


@dataclass
class Capture:
    calls: list[ModuleCall] = field(default_factory=list)
    """Of the modules with weights that the step itself calls."""
    firsts: dict[type, tuple[ModuleCall, bool]] = field(default_factory=dict)
    """The first call of each class, and whether no other module made it."""
    optimizers: list[Optimizer] = field(default_factory=list)
    has_run_backward: bool = False


_capture = Capture()
_is_over = False


def _finish(*ignored: object) -> None:
    global _is_over
    if not _is_over and any(each.has_gradients for each in _capture.calls):
        _is_over = True
        module, _, name = settings().on_capture.partition(":")
        getattr(importlib.import_module(module), name)(_capture)


def _noted(module: nn.Module, args: Any, kwargs: Any, is_training_step: bool = False) -> ModuleCall:
    args, kwargs = tree_map_only(
        torch.Tensor, lambda each: each.detach().requires_grad_(each.requires_grad), (args, kwargs)
    )
    autocast = torch.get_autocast_dtype("cuda") if torch.is_autocast_enabled("cuda") else None
    return ModuleCall(module, args, kwargs, torch.is_grad_enabled(), autocast, is_training_step)


def _is_the_whole_step(module: nn.Module) -> bool:
    trained = {id(weight) for each in _capture.optimizers for group in each.param_groups for weight in group["params"]}
    return bool(trained) and trained <= set(map(id, module.parameters())) and len(_capture.calls) == 1


def _call_module(original: Function, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    if _is_over or threading.current_thread() is not threading.main_thread():
        return original(module, *args, **kwargs)
    is_outermost = not passes.is_in_model()
    if is_outermost and _capture.has_run_backward and not _capture.optimizers:
        _finish()
    if torch.is_grad_enabled() or type(module) not in _capture.firsts:
        known = _capture.firsts.get(type(module))
        if known is None or not known[0].has_gradients:
            _capture.firsts[type(module)] = _noted(module, args, kwargs), is_outermost
    if is_outermost and next(module.parameters(), None) is not None:
        if not any(each.has_gradients for each in _capture.calls):  # a validation may have come first
            _capture.calls[:] = [each for each in _capture.calls if each.module is not module]
        _capture.calls.append(_noted(module, args, kwargs))
        # A model that does not fit may be too much for this machine as well.
        if not settings().captures_layers and _is_the_whole_step(module):
            _finish()
    return original(module, *args, **kwargs)


def _training_step(original: Function, strategy: Any, batch: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not _is_over and not settings().captures_layers:
        with strategy.precision_plugin.train_step_context():
            _capture.calls[:] = [_noted(strategy.lightning_module, (batch,), {}, is_training_step=True)]
        _finish()
    return original(strategy, batch, *args, **kwargs)


def _construct(original: Function, optimizer: Optimizer, /, *args: Any, **kwargs: Any) -> None:
    original(optimizer, *args, **kwargs)
    if not _is_over:
        if not _capture.optimizers:  # the calls so far were trial runs
            _capture.calls.clear()
            _capture.firsts.clear()
        _capture.optimizers.append(optimizer)


def _after_backward() -> None:
    """A program that updates its weights by hand has no optimizer's step to wait for."""
    _capture.has_run_backward = True
    # Logical GPUs are off inside `backward`, so checks that need them wait for the next forward pass.
    if not _capture.optimizers and not settings().captures_layers:
        _finish()


def install() -> None:
    around(nn.Module, "_call_impl")(_call_module)
    around(Optimizer, "__init__")(_construct)
    steps.before_step.append(_finish)
    passes.after_backward.append(_after_backward)
    for package in ("lightning.pytorch", "pytorch_lightning"):
        after_import(
            f"{package}.strategies.strategy", lambda each: around(each.Strategy, "training_step")(_training_step)
        )
