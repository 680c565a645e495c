"""Counts optimizer steps, and stops the program after `--steps` of them."""

from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from gpulint.verify.runtime.events import StepsDone, emit
from gpulint.verify.runtime.observers import usage, values, wrappers
from gpulint.verify.runtime.settings import settings
from gpulint.verify.runtime.sites import stack

steps_of: WeakKeyDictionary[torch.optim.Optimizer, int] = WeakKeyDictionary()
_steps = 0


def _after_step(optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
    global _steps
    hooked_steps = (frame for frame in stack() if frame.f_code is _STEP_WITH_HOOKS)
    if len(list(hooked_steps)) > 1:
        return  # one optimizer inside another
    _steps += 1
    steps_of[optimizer] = steps_of.get(optimizer, 0) + 1
    wrappers.end_step(optimizer)
    values.record("weights", [parameter for group in optimizer.param_groups for parameter in group["params"]])
    usage.report_now_and_then()
    limit = settings().steps
    done = limit is not None and _steps >= limit
    emit("step", number=_steps, last=done)
    if done:
        raise StepsDone(0)


_STEP_WITH_HOOKS = next(
    constant for constant in torch.optim.Optimizer.profile_hook_step.__code__.co_consts if hasattr(constant, "co_name")
)


def install() -> None:
    register_optimizer_step_post_hook(_after_step)
