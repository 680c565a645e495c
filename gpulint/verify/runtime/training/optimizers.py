"""Keeps a ledger for each optimizer, and reports one whose weights never change."""

import os
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.optim import Optimizer

from gpulint.verify.runtime.devices.placement import unobserved
from gpulint.verify.runtime.devices.sketches import Sketch, looking, sketch
from gpulint.verify.runtime.events import Finding, emit, finding, report_failure
from gpulint.verify.runtime.observers import passes
from gpulint.verify.runtime.observers.collectives import job
from gpulint.verify.runtime.patching import Function, around
from gpulint.verify.runtime.settings import settings
from gpulint.verify.runtime.sites import Site, user_site
from gpulint.verify.runtime.training.models import homes
from gpulint.verify.runtime.training.sharding import is_dtensor


@dataclass
class Ledger:
    optimizer: "weakref.ref[Any]"
    number: int
    site: Site | None = field(default_factory=user_site)
    steps: int = 0
    stepped_at: Site | None = None
    scheduled_at: Site | None = None
    passes: int = 0
    """Backward passes that left gradients on its parameters, until a weight changed."""
    backward_at: Site | None = None
    discards: int = 0
    """Calls of `zero_grad` after such a pass."""
    is_pending: bool = False
    has_had_gradients: bool = False
    """Whether a backward pass has left one that is not zero."""
    has_stepped_on_gradients: bool = False
    has_overflowed: bool = False
    has_rate: bool = False
    is_settled: bool = False
    """Whether to stop asking if it trains: a weight has changed, none can be read, or its fault is reported."""
    shapes: str = ""
    names: dict[int, str] = field(default_factory=dict)
    """By id, what the models called its parameters when it was built."""
    witness: tuple[int, Sketch | None] | None = None
    """A parameter and its first values. Code other than `step` may be what changes it."""

    @property
    def has_flat_loss(self) -> bool:
        """As in a demonstration whose loss is a constant. That has nothing to do with GPUs."""
        return self.passes > 0 and not self.has_had_gradients and not self.has_stepped_on_gradients


_ledgers: list[Ledger] = []
_by_id: dict[int, Ledger] = {}
_has_run_backward = False
_has_scaler = False


def ledgers() -> list[Ledger]:
    return _ledgers


def ledger_of(optimizer: Any) -> Ledger:
    ledger = _by_id.get(id(optimizer))
    if ledger is None or ledger.optimizer() is not optimizer:
        ledger = _by_id[id(optimizer)] = Ledger(weakref.ref(optimizer), len(_ledgers))
        _ledgers.append(ledger)
    return ledger


def parameters_of(optimizer: Any) -> list[torch.Tensor]:
    return [parameter for group in getattr(optimizer, "param_groups", ()) for parameter in group["params"]]


def shapes_of(parameters: Sequence[torch.Tensor]) -> str:
    """The same on every rank that trains the same model."""
    is_flat = any(hasattr(each, "_fsdp_flattened") or hasattr(each, "_is_flat_param") for each in parameters)
    return f"{len(parameters) if is_flat else hash(tuple(tuple(each.shape) for each in parameters)):x}"


def _after_backward() -> None:
    global _has_run_backward
    _has_run_backward = True
    with looking():
        for ledger in _ledgers:
            parameters = [] if ledger.is_settled else parameters_of(ledger.optimizer())
            reached = next((at for at, each in enumerate(parameters) if each.is_leaf and each.grad is not None), None)
            if reached is not None:
                ledger.passes, ledger.is_pending, ledger.backward_at = ledger.passes + 1, True, user_site()
                ledger.shapes = shapes_of(parameters)
                gradients = (sketch(each.grad) for each in parameters if each.is_leaf)
                ledger.has_had_gradients = ledger.has_had_gradients or any(each and each[1] for each in gradients)
                position, first = ledger.witness = ledger.witness or (reached, sketch(parameters[reached]))
                ledger.is_settled = position >= len(parameters) or sketch(parameters[position]) != first


def _zero_grad(original: Function, optimizer: Optimizer, /, *args: Any, **kwargs: Any) -> Any:
    ledger = ledger_of(optimizer)
    ledger.discards, ledger.is_pending = ledger.discards + ledger.is_pending, False
    return original(optimizer, *args, **kwargs)


def look_for_stale_parameters(ledger: Ledger, parameters: list[torch.Tensor]) -> None:
    """Those that no model holds any more, while the ones that took their place get the gradients."""
    live = homes()
    held = {id(each) for other in _ledgers for each in parameters_of(other.optimizer())}
    idle = [each for each in parameters if isinstance(each, torch.nn.Parameter) and each.grad is None]
    stale = {ledger.names[key] for key in map(id, idle) if key not in live and key in ledger.names}
    for parameter, name, _ in live.values() if stale else ():
        if id(parameter) in held or not parameter.is_leaf or parameter.grad is None:
            continue
        is_flat = hasattr(parameter, "_is_flat_param")
        if is_flat or any(f".{name}".endswith(f".{old}") for old in stale):
            cause = "sharded" if is_flat or is_dtensor(parameter) else "finished"
            message = f"this optimizer holds parameters that have since been replaced, so `{name}` is never updated"
            help = f"Build the optimizer after the model is {cause}."
            report_failure(finding("GPU601", message, help, ledger.site, [(user_site(), "the step")]))
            ledger.is_settled = True  # or the same fault would be reported again
            return


def _why_stalled(ledger: Ledger) -> tuple[Finding, bool] | None:
    """With whether that is wrong whatever the other ranks do."""
    built = [(ledger.site, "the optimizer")]
    if ledger.has_flat_loss:
        return finding(None, "the loss gives its weights no gradient but zero, so they never change", "", None), False
    if not ledger.steps and ledger.passes > 1:
        message = "the gradients of this backward pass are never used, since their optimizer never steps"
        help = "Call `optimizer.step()` on every rank that holds parameters."
        return finding(None, message, help, ledger.backward_at, built), ledger.discards > 1 and not _has_scaler
    if ledger.steps and not ledger.has_stepped_on_gradients and ledger.passes:
        message = "every step finds the gradients cleared, so the weights never change"
        help = "Clear the gradients after the step or before the backward pass, not between the two."
        return finding(None, message, help, ledger.stepped_at, built), ledger.steps > 1
    if ledger.steps and not ledger.has_stepped_on_gradients:
        message = "no gradient reaches this optimizer's parameters, so the weights never change"
        help = "Build it from the model that runs, and see that backward reaches that model on this rank."
        return finding(None, message, help, ledger.site, [(ledger.stepped_at, "the step")]), _has_run_backward
    if ledger.steps:
        cause = "the updates are too small for their dtype" if ledger.has_rate else "the learning rate is 0"
        help = "Check the learning rate and its schedule."
        message = f"no step changes a weight: {cause}"
        may_come_later = _has_scaler or settings().steps is not None
        return finding(None, message, help, ledger.stepped_at, built), ledger.steps > 1 and not may_come_later
    return None


def conclude() -> None:
    is_any_settled = any(each.is_settled for each in _ledgers)
    for ledger in _ledgers:
        if not ledger.is_settled and (stalled := _why_stalled(ledger)):
            emit(
                "stalled",
                job=job.name,
                shapes="" if ledger.steps else ledger.shapes,
                finding=stalled[0],
                is_wrong_alone=stalled[1],
                trains_nothing=not is_any_settled,
            )
    _forget()


def _forget() -> None:
    _ledgers.clear()
    _by_id.clear()


def _construct(original: Function, optimizer: Optimizer, /, *args: Any, **kwargs: Any) -> None:
    original(optimizer, *args, **kwargs)
    live = homes()
    ledger_of(optimizer).names = {key: live[key].name for key in map(id, parameters_of(optimizer)) if key in live}


def _scaled_step(original: Function, scaler: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A scaler skips the first steps until it has found its scale."""
    global _has_scaler
    with unobserved():
        _has_scaler |= scaler.is_enabled()
    return original(scaler, *args, **kwargs)


def install() -> None:
    around(Optimizer, "__init__")(_construct)
    around(Optimizer, "zero_grad")(_zero_grad)
    around(torch.amp.GradScaler, "step")(_scaled_step)
    passes.after_backward.append(_after_backward)
    os.register_at_fork(after_in_child=_forget)
