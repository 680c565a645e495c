"""Notices a wrapped model that trains without its wrapper, or with GPUs left idle."""

import os
import weakref
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DataParallel, DistributedDataParallel

from gpulint.verify.runtime import visibility
from gpulint.verify.runtime.events import emit, finding, report_failure
from gpulint.verify.runtime.observers import collectives
from gpulint.verify.runtime.operations import watched_parameters
from gpulint.verify.runtime.patching import Function, around
from gpulint.verify.runtime.placement import in_backward, tensors_in, unobserved
from gpulint.verify.runtime.scene import history
from gpulint.verify.runtime.sites import Site, owner_of, site_of, source_at, stack, user_site


@dataclass(frozen=True)
class _Bypass:
    site: Site | None
    whole_forward: bool
    """Whether it ran the model's own `forward`, rather than one layer or method."""


class _Watch:
    def __init__(self, wrapper: Any) -> None:
        self.wrapper = weakref.ref(wrapper)
        self.site = user_site()
        self.calls_in_progress = 0
        self.was_called = False
        self.trained_this_step = False
        self.bypass: _Bypass | None = None
        """One whose result has reached `backward` since the last optimizer step."""
        self.inference_bypass: _Bypass | None = None
        self._modules = {id(module) for module in wrapper.module.modules()}
        self._parameters = [id(parameter) for parameter in wrapper.module.parameters()]
        watched_parameters.update(dict.fromkeys(self._parameters, self._on_parameter_use))
        weakref.finalize(wrapper, self._forget).atexit = False

    def _forget(self) -> None:
        for key in self._parameters:
            if watched_parameters.get(key) == self._on_parameter_use:
                del watched_parameters[key]

    def _on_parameter_use(self, result: object) -> None:
        if self.calls_in_progress or in_backward():
            return
        node = next((tensor.grad_fn for tensor in tensors_in([result]) if tensor.grad_fn), None)
        if node is None and (self.was_called or self.inference_bypass):
            return
        if (bypass := self._find_bypass()) is None:
            return
        if node is not None:
            node.register_prehook(lambda grads: self._on_backward(bypass))
        # Code that loads a checkpoint through a wrapper, then runs the bare model under its own name, means to.
        if bypass.whole_forward and ".module" in source_at(bypass.site):
            self.inference_bypass = self.inference_bypass or bypass

    def _on_backward(self, bypass: _Bypass) -> None:
        if self.bypass is None or bypass.whole_forward:
            self.bypass = bypass

    def _find_bypass(self) -> _Bypass | None:
        """The line that entered the model, if the model's own code is running and the wrapper's is not."""
        wrapper, site, inside, whole = self.wrapper(), None, False, False
        for frame in stack():
            owner, name = owner_of(frame), frame.f_code.co_name
            if owner is wrapper and name == "forward":
                return None
            if id(owner) in self._modules and not name.startswith("_apply"):
                inside, site = True, None
                whole |= name == "forward" and wrapper is not None and owner is wrapper.module
            elif site is None:
                site = site_of(frame)
        return _Bypass(site, whole) if inside else None

    def end_step(self) -> None:
        self.bypass, self.trained_this_step = None, False

    def conclude(self) -> None:
        pass


class _DataParallelWatch(_Watch):
    def __init__(self, wrapper: Any) -> None:
        super().__init__(wrapper)
        self.gpus = list(wrapper.device_ids)
        self.largest_batch = 0
        self.trained_at: Site | None = None
        self.trained = False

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
                f"Use a batch of at least {len(self.gpus)}, or split the model."
            )
            if self.trained:
                report_failure(finding("GPU207", message, help, self.trained_at, wrapped))
            else:
                emit("note", text=f"Under DataParallel, {message}.")

    def _idle(self, used: int) -> str:
        return ", ".join(f"cuda:{gpu}" for gpu in self.gpus[used:])

    def _report_bypass(self, bypass: _Bypass, verb: str) -> None:
        if bypass not in _reported:
            _reported.add(bypass)
            message = f"this call skips DataParallel, so the model {verb} on one GPU while {self._idle(1)} sat idle"
            help = "Call the wrapper itself, and do the work in `forward`."
            report_failure(finding("GPU201", message, help, bypass.site, [(self.site, "wrapped here")]))


class _DistributedWatch(_Watch):
    def __init__(self, wrapper: Any) -> None:
        super().__init__(wrapper)
        group = collectives.group_key(wrapper.process_group)
        _wrappers_in_group[group] = _wrappers_in_group.get(group, 0) + 1
        self.name = f"{group}/{_wrappers_in_group[group]}"
        self.steps = 0
        self.skipped_sync = False

    def report_gradients(self, optimizer: torch.optim.Optimizer) -> None:
        wrapper = self.wrapper()
        # Communication hooks, Join and no_sync are all ways to let the ranks differ on purpose.
        if wrapper is None or wrapper._comm_hooks or wrapper._join_config.enable or self.skipped_sync:
            return
        stepped = {id(parameter) for group in optimizer.param_groups for parameter in group["params"]}
        with unobserved(), torch.no_grad():
            grads = {
                index: parameter.grad
                for index, (name, parameter) in enumerate(wrapper.module.named_parameters())
                if id(parameter) in stepped and parameter.grad is not None and name not in wrapper.parameters_to_ignore
            }
            plain = [grad for grad in grads.values() if type(grad) is torch.Tensor and not grad.is_sparse]
            size = sum(float(torch.linalg.vector_norm(grad, 1)) for grad in plain)
            idle = (name for name, p in wrapper.module.named_parameters() if p.requires_grad and p.grad is None)
            unused = None if wrapper.find_unused_parameters or self.bypass else next(idle, None)
        if plain:
            self.steps += 1
            emit(
                "gradients",
                key=f"{self.name}/{self.steps}/{hash(tuple(grads))}",
                rank=dist.get_rank(),
                step=self.steps,
                size=repr(size),
                site=user_site(),
                bypassed_at=self.bypass and self.bypass.site,
                wrapped_at=self.site,
                unused=unused,
            )


_watches: dict[int, _Watch] = {}
_reported: set[_Bypass] = set()
_wrappers_in_group: dict[str, int] = {}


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
        _watches[id(wrapper)] = _DistributedWatch(wrapper)


def _forward(original: Function, wrapper: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (watch := _watch_of(wrapper)) is None:
        return original(wrapper, *args, **kwargs)
    _note_call(watch)
    watch.calls_in_progress += 1
    try:
        result = original(wrapper, *args, **kwargs)
    finally:
        watch.calls_in_progress -= 1
    if isinstance(watch, _DistributedWatch) and torch.is_grad_enabled():
        watch.skipped_sync = not wrapper.require_backward_grad_sync
    elif isinstance(watch, _DataParallelWatch) and not watch.trained:
        _await_backward(watch, result)
    return result


def _note_call(watch: _Watch) -> None:
    watch.was_called = True
    watch.trained_this_step |= torch.is_grad_enabled()


def _await_backward(watch: _DataParallelWatch, result: object) -> None:
    site = user_site()

    def on_backward(grads: object) -> None:
        watch.trained, watch.trained_at = True, site

    with unobserved():
        for tensor in tensors_in([result]):
            if tensor.grad_fn:
                tensor.grad_fn.register_prehook(on_backward)


def _replicate(original: Function, wrapper: Any, module: Any, gpus: Any) -> Any:
    """Subclasses with a `forward` of their own come through here too."""
    if watch := _watch_of(wrapper):
        _note_call(watch)
    return original(wrapper, module, gpus)


def _scatter(original: Function, wrapper: Any, inputs: Any, kwargs: Any, gpus: Any) -> Any:
    if watch := _watch_of(wrapper):
        with unobserved():
            sizes = [t.size(wrapper.dim) for t in tensors_in([inputs, kwargs]) if -t.dim() <= wrapper.dim < t.dim()]
        watch.largest_batch = max(watch.largest_batch, min(sizes, default=len(gpus)))
    return original(wrapper, inputs, kwargs, gpus)


def end_step(optimizer: torch.optim.Optimizer) -> None:
    for watch in list(_watches.values()):
        if isinstance(watch, _DistributedWatch):
            watch.report_gradients(optimizer)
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
    os.register_at_fork(after_in_child=_watches.clear)
