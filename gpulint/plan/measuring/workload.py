"""A model with its batch, optimizer and precision, and the trace of its training step."""

import copy
import inspect
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.autograd.graph import _engine_run_backward
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.checkpoint import checkpoint

from gpulint.plan.estimating.timeline import GRADIENTS, OPTIMIZER, WEIGHTS, Timeline
from gpulint.plan.measuring.as_cuda import Running, autocasting
from gpulint.plan.measuring.recorder import Recorder, tensors_in
from gpulint.plan.measuring.values import SMALL, known, to_meta
from gpulint.plan.request import CannotPlan

_AUTOCAST = {"bf16": torch.bfloat16, "fp16": torch.float16}
_IS_FUSED = "_gpulint_is_fused"
Optimizers = Callable[[nn.Module], Sequence[torch.optim.Optimizer]]


def _state_without_memory(tensor: Any) -> Any:
    if nn.parameter.is_lazy(tensor):
        kind: Any = type(tensor)
        return kind(tensor.requires_grad, "meta", tensor.dtype)
    return nn.Parameter(to_meta(tensor), tensor.requires_grad) if isinstance(tensor, nn.Parameter) else to_meta(tensor)


def without_memory(model: nn.Module) -> nn.Module:
    """A copy on the meta device, in which tied weights stay tied."""
    copies: dict[int, Any] = {}
    for tensor in (*model.parameters(), *model.buffers()):
        copies[id(tensor)] = _state_without_memory(tensor)
    for module in model.modules():
        for tensor in (each for each in vars(module).values() if isinstance(each, torch.Tensor)):
            copies.setdefault(id(tensor), to_meta(tensor))
    return copy.deepcopy(model, copies)


def lightning_package(model: nn.Module) -> str:
    """Empty if it is no Lightning module."""
    bases = (each for each in reversed(type(model).__mro__) if each.__name__ == "LightningModule")
    return next((each.__module__.partition(".core")[0] for each in bases), "")


def caching_configs(model: nn.Module) -> list[Any]:
    """Of transformers' models. A block that runs twice would add to their cache twice."""
    configs = (vars(each).get("config") for each in model.modules())
    return [each for each in configs if getattr(each, "use_cache", False)]


def optimizer_of(kind: Any, groups: Iterable[Any], **options: Any) -> torch.optim.Optimizer:
    """On a GPU, torch steps all the weights of a group at once, with temporaries to match."""
    kind = torch.optim.Adam if kind is torch.optim.SparseAdam else kind  # gradients are traced as dense
    accepted = inspect.signature(kind).parameters
    options = {name: value for name, value in options.items() if name in accepted and value is not None}
    if is_fused := options.pop("fused", False):  # it has no meta kernel
        options["foreach"] = False
    elif "foreach" in accepted and kind is not torch.optim.Adafactor:
        options.setdefault("foreach", True)
    made: torch.optim.Optimizer = kind(groups, **options | ({"capturable": False} if "capturable" in options else {}))
    setattr(made, _IS_FUSED, is_fused)
    return made


@dataclass
class Workload:
    name: str
    model: nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    optimizers: Optimizers
    optimizer_name: str
    precision: str
    checkpointed: Sequence[str] = ()
    notes: list[str] = field(default_factory=list)
    axis: int = 0
    """Of the first input, along which its samples lie."""

    @property
    def lightning(self) -> str:
        return lightning_package(self.model)

    @property
    def autocast(self) -> torch.dtype | None:
        return _AUTOCAST.get(self.precision)

    @property
    def batch(self) -> int:
        tensors = (each for each in tree_leaves((self.args, self.kwargs)) if isinstance(each, torch.Tensor))
        return next((each.size(self.axis) for each in tensors if each.dim()), 1)

    def _resized(self, tensor: torch.Tensor, batch: int) -> torch.Tensor:
        axis = next((each for each in (self.axis, 0) if tensor.shape[each : each + 1] == (self.batch,)), None)
        if axis is None:
            return to_meta(tensor).requires_grad_(tensor.requires_grad)
        real = known(tensor) if tensor.numel() <= SMALL and not tensor.is_floating_point() else None
        rows = real.index_select(axis, torch.arange(batch) * self.batch // batch) if real is not None else None
        dtype = torch.bfloat16 if self.precision == "bf16-true" and tensor.is_floating_point() else tensor.dtype
        shape = (*tensor.shape[:axis], batch, *tensor.shape[axis + 1 :])
        made = torch.empty(shape, dtype=dtype, device="meta") if rows is None else to_meta(rows)
        return made.requires_grad_(tensor.requires_grad)

    def trace(self, batch: int) -> Timeline:
        """The second step, by which the optimizer has its state."""
        model = without_memory(self.model)
        model = model.to(torch.bfloat16) if self.precision == "bf16-true" else model
        for path in self.checkpointed:
            block = model.get_submodule(path)
            block.forward = partial(checkpoint, block.forward, use_reentrant=False, preserve_rng_state=False)
        for config in caching_configs(model) if self.checkpointed else ():
            config.use_cache = False
        inputs = tree_map_only(torch.Tensor, lambda each: self._resized(each, batch), (self.args, self.kwargs))
        optimizers, recorder = self.optimizers(model), Recorder(model, batch)
        _warm_up(model, optimizers)
        _note_state(recorder, model, optimizers)
        for tensor in tensors_in(inputs):
            recorder.note(tensor)
        mode = Running(recorder.note_device_read)
        with ExitStack() as stack:
            for module in model.modules():
                stack.enter_context(module.register_forward_pre_hook(recorder.enter, with_kwargs=True))
                stack.enter_context(module.register_forward_hook(recorder.leave, always_call=True))
            with recorder, autocasting(self.autocast), mode:
                result = model(*inputs[0], **inputs[1])
                loss = _loss_of(result)
                mode.casts.clear()
                recorder.phase, recorder.timeline.backward = "backward", recorder.time
                _engine_run_backward((loss,), (torch.ones_like(loss),), False, False, (), True, accumulate_grad=True)
        _step(recorder, model, optimizers)
        recorder.timeline.has_sparse_gradients = mode.has_sparse_gradients
        return recorder.finish()


def _loss_of(result: Any) -> torch.Tensor:
    """The model's own if it returns one, or else the mean square of its first output."""
    outputs = [each for each in tensors_in(result) if each.requires_grad]
    if not outputs:
        raise CannotPlan("nothing that the model returns has a gradient. Name a model whose weights are trained")
    scalars = [each for each in outputs if not each.dim()]
    return scalars[0] if scalars else outputs[0].square().mean()


def _warm_up(model: nn.Module, optimizers: Sequence[torch.optim.Optimizer]) -> None:
    """An optimizer makes its state in its first step."""
    for optimizer in optimizers:
        for weight in (each for group in optimizer.param_groups for each in group["params"] if each.requires_grad):
            weight.grad = torch.empty_like(weight)
        with Recorder(model, 0):  # which answers an optimizer that reads values
            optimizer.step()
        optimizer.zero_grad()


def _note_state(recorder: Recorder, model: nn.Module, optimizers: Sequence[torch.optim.Optimizer]) -> None:
    timeline = recorder.timeline
    for path, module in model.named_modules():
        tensors = [*module.parameters(recurse=False), *module.buffers(recurse=False)]
        timeline.classes[path] = type(module).__name__
        timeline.parameters[path] = [recorder.note(each, WEIGHTS, path) for each in tensors]
    for buffer in model.buffers():
        timeline.blocks[recorder.note(buffer)].is_buffer = True
    for weight, state in (pair for optimizer in optimizers for pair in optimizer.state.items()):
        for tensor in tensors_in(state):
            recorder.note(tensor, OPTIMIZER, timeline.blocks[recorder.note(weight)].owner)


def _step(recorder: Recorder, model: nn.Module, optimizers: Sequence[torch.optim.Optimizer]) -> None:
    blocks = recorder.timeline.blocks
    for weight in model.parameters():
        if weight.grad is not None:
            block = blocks[recorder.note(weight.grad)]
            block.kind, block.owner = GRADIENTS, blocks[recorder.note(weight)].owner
    recorder.timeline.has_unused_weights = any(each.requires_grad and each.grad is None for each in model.parameters())
    recorder.time += 2
    recorder.phase, recorder.timeline.step = "step", recorder.time
    with recorder:
        for optimizer in optimizers:
            if not getattr(optimizer, _IS_FUSED):  # a fused step makes no temporaries
                optimizer.step()
