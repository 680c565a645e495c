"""Finds each optimizer step, has it watched, and stops the program after `--steps` of them."""

from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from gpulint.verify.runtime.devices.machine import HOST
from gpulint.verify.runtime.devices.placement import gpu_of
from gpulint.verify.runtime.devices.sketches import local_part, looking
from gpulint.verify.runtime.events import StepsDone, emit
from gpulint.verify.runtime.observers import collectives, passes, usage, values, wrappers
from gpulint.verify.runtime.patching import Function, after_import, around
from gpulint.verify.runtime.settings import settings
from gpulint.verify.runtime.sites import stack
from gpulint.verify.runtime.training import optimizers, updates
from gpulint.verify.runtime.training.optimizers import Ledger, ledger_of, parameters_of
from gpulint.verify.runtime.training.sharding import ranks_of
from gpulint.verify.runtime.training.updates import Update

before_step: list[Callable[[Ledger, list[torch.Tensor]], None]] = []
"""Each is called once the gradients are ready."""
after_step: list[Callable[[Ledger, list[torch.Tensor]], None]] = []

_STEP_WITH_HOOKS = next(
    constant for constant in torch.optim.Optimizer.profile_hook_step.__code__.co_consts if hasattr(constant, "co_name")
)

_steps = 0
_update: Update | None = None
_has_used_gpu = False


def _is_inner() -> bool:
    """One optimizer may step inside another, or inside an engine."""
    return sum(frame.f_code in (_STEP_WITH_HOOKS, _step_engine.__code__) for frame in stack()) > 1


def _begin(optimizer: Any, parameters: list[torch.Tensor], engine_ranks: list[int] | None = None) -> None:
    global _update
    for listener in before_step:
        listener(ledger_of(optimizer), parameters)
    with looking():
        _update = Update(ledger_of(optimizer), parameters, engine_ranks)
        _note_devices(parameters)


def _end(optimizer: Any, parameters: list[torch.Tensor]) -> None:
    global _steps, _update
    _steps += 1
    update, _update = _update, None
    with looking():
        has_changed = update is not None and update.finish()
    for listener in after_step:
        listener(ledger_of(optimizer), parameters)
    wrappers.end_step()
    values.record("weights", parameters)
    usage.report_now_and_then()
    limit = settings().steps
    done = limit is not None and _steps >= limit
    ledger = ledger_of(optimizer)
    facts = {
        "has_used_gpu": _has_used_gpu,
        "has_flat_loss": ledger.has_flat_loss,
        "has_overflowed": ledger.has_overflowed,
    }
    emit("step", number=_steps, last=done, has_changed=has_changed, **facts)
    if done:
        raise StepsDone(0)


def _note_devices(tensors: list[torch.Tensor]) -> None:
    global _has_used_gpu
    with looking():
        _has_used_gpu = _has_used_gpu or any(gpu_of(local_part(each)) != HOST for each in tensors)


def _before_optimizer(optimizer: Any, args: Any, kwargs: Any) -> Any:
    global _update
    if _is_inner():
        return None
    _update = None
    closure = kwargs.get("closure", args[1] if len(args) > 1 else None)
    if not callable(closure):
        _begin(optimizer, parameters_of(optimizer))
        return None

    def compute_gradients(*given: Any, **named: Any) -> Any:
        loss = closure(*given, **named)
        if _update is None:
            _begin(optimizer, parameters_of(optimizer))
        return loss

    if "closure" in kwargs:
        return args, kwargs | {"closure": compute_gradients}
    return (args[0], compute_gradients, *args[2:]), kwargs


def _after_optimizer(optimizer: Any, args: Any, kwargs: Any) -> None:
    if not _is_inner():
        _end(optimizer, parameters_of(optimizer))


def _step_engine(original: Function, engine: Any, /, *args: Any, **kwargs: Any) -> Any:
    """DeepSpeed's optimizer steps on flat partitions, so the model's weights are watched around the engine's step."""
    parameters = [each for each in engine.module.parameters() if each.requires_grad]
    _begin(engine.optimizer, parameters, ranks_of(engine.data_parallel_group))
    ledger_of(engine.optimizer).is_settled = True  # it hides its gradients, and skips steps that overflow
    ledger_of(engine.basic_optimizer).is_settled = True
    result = original(engine, *args, **kwargs)
    _end(engine.optimizer, parameters)
    return result


def _report_final_weights() -> None:
    with looking():
        updates.report_final_weights()


def conclude() -> None:
    _report_final_weights()
    optimizers.conclude()


def install() -> None:
    register_optimizer_step_pre_hook(_before_optimizer)
    register_optimizer_step_post_hook(_after_optimizer)
    passes.before_backward.append(_note_devices)
    collectives.on_leaving.append(_report_final_weights)
    after_import(
        "deepspeed.runtime.engine", lambda module: around(module.DeepSpeedEngine, "_take_model_step")(_step_engine)
    )
