"""A forward pass before the traces, for the models that show only then what they are."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from gpulint.plan.measuring.as_cuda import Running, autocasting
from gpulint.plan.measuring.recorder import Recorder, tensors_in
from gpulint.plan.measuring.values import to_meta
from gpulint.plan.measuring.workload import Workload, without_memory


def rehearse(workload: Workload) -> None:
    """Gives lazy layers their weights, and finds out whether the inputs have time along their first axis."""
    is_lazy = any(map(nn.parameter.is_lazy, (*workload.model.parameters(), *workload.model.buffers())))
    if not is_lazy and not _time_first_layers(workload.model):
        return
    model, shapes = without_memory(workload.model), set[torch.Size]()

    def note_shape(layer: nn.Module, args: Any) -> None:
        shapes.update(each.shape[:2] for each in args[:1] if torch.is_tensor(each) and each.dim() == 3)

    args, kwargs = inputs = tree_map_only(torch.Tensor, to_meta, (workload.args, workload.kwargs))
    with ExitStack() as stack:
        for layer in _time_first_layers(model):
            stack.enter_context(layer.register_forward_pre_hook(note_shape))
        with Recorder(model, 0), autocasting(workload.autocast), Running(lambda tensor: None), torch.no_grad():
            model(*args, **kwargs)
    workload.model = model if is_lazy else workload.model
    first = next((each.shape[:2] for each in tensors_in(inputs) if each.dim()), None)
    workload.axis = int(first in shapes and first[0] != first[1])


def _time_first_layers(model: nn.Module) -> list[nn.Module]:
    return [each for each in model.modules() if vars(each).get("batch_first") is False]
