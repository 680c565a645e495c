"""Gives each wrapper a watch, and notices a DataParallel that leaves GPUs idle."""

import os
from typing import Any

import torch
from torch.nn.parallel import DataParallel, DistributedDataParallel

from gpulint.verify.runtime.devices import visibility
from gpulint.verify.runtime.devices.placement import tensors_in, unobserved
from gpulint.verify.runtime.events import emit, finding, report_failure
from gpulint.verify.runtime.observers import passes
from gpulint.verify.runtime.observers.bypasses import Bypass, Watch
from gpulint.verify.runtime.observers.ddp import DistributedWatch
from gpulint.verify.runtime.patching import Function, around
from gpulint.verify.runtime.scene import history
from gpulint.verify.runtime.sites import Site, user_site


class _DataParallelWatch(Watch):
    def __init__(self, wrapper: Any) -> None:
        super().__init__(wrapper)
        self.gpus = list(wrapper.device_ids)
        self.largest_batch = 0
        self.trained_at: Site | None = None
        self.trained = False

    def after_forward(self, wrapper: Any, result: object) -> None:
        site = user_site()

        def on_backward(grads: object) -> None:
            self.trained, self.trained_at = True, site

        with unobserved():
            for tensor in () if self.trained else tensors_in([result]):
                if tensor.grad_fn:
                    tensor.grad_fn.register_prehook(on_backward)

    def end_step(self) -> None:
        if self.bypass and (self.bypass.whole_forward or not self.trained_this_step):
            self._report_bypass(self.bypass, "trained")
        super().end_step()

    def conclude(self) -> None:
        self.end_step()
        wrapped = [(self.site, "wrapped here")]
        if self.inference_bypass and not self.was_called:
            self._report_bypass(self.inference_bypass, "ran")
        if self.trained and len(set(self.gpus)) < min(len(self.gpus), len(visibility.cards())):
            message = f"`device_ids={self.gpus}` puts two replicas on one GPU while another sits idle"
            report_failure(finding("GPU301", message, "List each GPU once.", self.site))
        if 0 < self.largest_batch < len(self.gpus):
            message = (
                f"no batch held more than {self.largest_batch} sample{'s' * (self.largest_batch > 1)}, "
                f"so {self._idle(self.largest_batch)} sat idle"
            )
            help = (
                "DataParallel splits the batch, not the model: each GPU holds a whole copy. "
                f"Use a batch of at least {len(self.gpus)}, or split the model as `gpulint plan` shows."
            )
            if self.trained:
                report_failure(finding("GPU207", message, help, self.trained_at, wrapped))
            else:
                emit("note", text=f"Under DataParallel, {message}.")

    def _idle(self, used: int) -> str:
        return ", ".join(f"cuda:{gpu}" for gpu in self.gpus[used:])

    def _report_bypass(self, bypass: Bypass, verb: str) -> None:
        if bypass not in _reported:
            _reported.add(bypass)
            message = f"this call skips DataParallel, so the model {verb} on one GPU while {self._idle(1)} sat idle"
            help = "Call the wrapper itself, and do the work in `forward`."
            if bypass.trains:
                help = "This method runs backward itself. Wrap the networks inside the model, and have it call those."
            report_failure(finding("GPU201", message, help, bypass.site, [(self.site, "wrapped here")]))


_watches: dict[int, Watch] = {}
_reported: set[Bypass] = set()


def _watch_of(wrapper: object) -> Any:
    watch = _watches.get(id(wrapper))
    return watch if watch and watch.wrapper() is wrapper else None


def _construct(original: Function, wrapper: Any, *args: Any, **kwargs: Any) -> None:
    original(wrapper, *args, **kwargs)
    if not isinstance(wrapper.module, torch.nn.Module):
        return
    if id(wrapper) in _watches:
        _watches.pop(id(wrapper)).conclude()  # of a wrapper that is gone
    if isinstance(wrapper, DataParallel):
        if len(wrapper.device_ids) > 1:
            _watches[id(wrapper)] = _DataParallelWatch(wrapper)
    elif history.has_joined_job:
        _watches[id(wrapper)] = DistributedWatch(wrapper)


def _forward(original: Function, wrapper: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (watch := _watch_of(wrapper)) is None:
        return original(wrapper, *args, **kwargs)
    _note_call(watch)
    watch.calls_in_progress += 1
    try:
        result = original(wrapper, *args, **kwargs)
    finally:
        watch.calls_in_progress -= 1
    watch.after_forward(wrapper, result)
    return result


def _note_call(watch: Watch) -> None:
    watch.was_called = True
    watch.trained_this_step |= torch.is_grad_enabled()


def _replicate(original: Function, wrapper: Any, module: Any, gpus: Any) -> Any:
    """Subclasses with a `forward` of their own come through here too."""
    if watch := _watch_of(wrapper):
        _note_call(watch)
    return original(wrapper, module, gpus)


def _scatter(original: Function, wrapper: Any, inputs: Any, kwargs: Any, gpus: Any) -> Any:
    if watch := _watch_of(wrapper):
        with unobserved():
            sizes = [t.size(wrapper.dim) for t in tensors_in([inputs, kwargs]) if -t.dim() <= wrapper.dim < t.dim()]
        history.has_copied_list = not sizes and any(
            isinstance(each, list) for each in (*inputs, *(kwargs or {}).values())
        )
        watch.largest_batch = max(watch.largest_batch, min(sizes, default=len(gpus)))
    return original(wrapper, inputs, kwargs, gpus)


def distributed_watches() -> list[DistributedWatch]:
    return [each for each in _watches.values() if isinstance(each, DistributedWatch) and each.wrapper() is not None]


def _after_backward() -> None:
    for watch in distributed_watches():
        watch.after_backward()


def end_step() -> None:
    for watch in list(_watches.values()):
        watch.end_step()


def conclude() -> None:
    while _watches:
        _watches.pop(next(iter(_watches))).conclude()


def install() -> None:
    for kind in (DataParallel, DistributedDataParallel):
        around(kind, "__init__")(_construct)
        around(kind, "forward")(_forward)
    around(DataParallel, "replicate")(_replicate)
    around(DataParallel, "scatter")(_scatter)
    passes.after_backward.append(_after_backward)
    os.register_at_fork(after_in_child=_watches.clear)
