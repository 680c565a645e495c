"""Notes each allocation on the meta device, when it is freed, and which module it belongs to."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from gpulint.plan.estimating.timeline import ACTIVATIONS, OPTIMIZER, Block, Call, Operation, Timeline
from gpulint.plan.measuring import kernels
from gpulint.plan.measuring.values import Values

aten = torch.ops.aten
_LABEL = "_gpulint_block"
_ALIVE = -1


class _Label:
    """Lives and dies with a storage."""

    def __init__(self, recorder: "Recorder", index: int) -> None:
        self.recorder, self.index = recorder, index

    def __del__(self) -> None:
        block = self.recorder.timeline.blocks[self.index]
        block.died = self.recorder.time + 1 if block.died == _ALIVE else block.died


def tensors_in(value: object) -> list[torch.Tensor]:
    """Also those in the fields of a result's class."""
    leaves = tree_leaves(value)
    inner = (each for leaf in leaves if hasattr(leaf, "__dataclass_fields__") for each in tensors_in(vars(leaf)))
    return [*(each for each in leaves if isinstance(each, torch.Tensor) and each.is_meta), *inner]


class Recorder(TorchDispatchMode):
    def __init__(self, model: nn.Module, batch: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.timeline, self.time, self.values = Timeline(batch), 0, Values()
        self.phase = "forward"
        self._paths = {id(module): path for path, module in model.named_modules()}
        self._stack: list[tuple[str, int]] = []
        self._sequence: list[int] = [-1]
        self._owners: list[str | None] = [None]
        """Of the autograd nodes from each number of `_sequence` on."""
        self._views: defaultdict[int, set[str]] = defaultdict(set)
        """For a block, the modules that returned a view of it."""

    def note(self, tensor: torch.Tensor, kind: str = ACTIVATIONS, owner: str | None = None) -> int:
        storage = tensor.untyped_storage()
        label = getattr(storage, _LABEL, None)
        if label is None or label.recorder is not self:
            label = _Label(self, len(self.timeline.blocks))
            self.timeline.blocks.append(Block(storage.nbytes(), self.time, _ALIVE, kind, owner))
            setattr(storage, _LABEL, label)
        return int(label.index)

    def _indices(self, tensors: Iterable[torch.Tensor]) -> tuple[int, ...]:
        return tuple(self.note(each, owner=self._owner()) for each in tensors)

    def _owner(self) -> str | None:
        if self._stack:
            return self._stack[-1][0]
        node = torch._C._current_autograd_node()
        if node is None:
            return None
        if hasattr(node, "variable"):
            return self.timeline.blocks[self.note(node.variable)].owner
        return self._owners[bisect_right(self._sequence, node._sequence_nr()) - 1]

    def _changed_owner(self) -> None:
        if self.phase == "forward":
            self._sequence.append(torch._C._autograd._get_sequence_nr())
            self._owners.append(self._owner())

    def enter(self, module: nn.Module, args: Any, kwargs: Any) -> None:
        path, calls = self._paths[id(module)], self.timeline.calls
        if self.phase == "forward":
            calls.append(Call(path, self._indices(tensors_in((args, kwargs))), ()))
        self._stack.append((path, len(calls) - 1))
        self._changed_owner()

    def leave(self, module: nn.Module, args: Any, result: Any) -> None:
        calls = self.timeline.calls
        if self.phase == "forward":
            position = self._stack[-1][1]
            calls[position] = calls[position]._replace(outputs=self._indices(tensors_in(result)))
            for view in (each for each in tensors_in(result) if each._is_view() and each.requires_grad):
                self._views[self.note(view)].add(self._stack[-1][0])
        self._stack.pop()
        self._changed_owner()

    def note_device_read(self, tensor: torch.Tensor) -> None:
        if self.phase == "forward" and self._stack and tensor.is_meta:
            self.timeline.operations.append(Operation(self._stack[-1][0], self._indices([tensor]), True))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None) -> Any:
        result = self.values.run(func, args, kwargs or {})
        made, given = tensors_in(result), tensors_in((args, kwargs))
        self.time += 1
        if self.phase == "step":
            self._note_step(made, args[0] if args and isinstance(args[0], list | tuple) else given[:1] * len(made))
        elif made:
            indices = self._indices([*given, *made])
            if self.phase == "forward" and self._stack:
                self.timeline.operations.append(Operation(self._stack[-1][0], indices, not given))
                if func._schema.is_mutable:
                    self.timeline.rewritten_views.update(self._views.get(indices[0], ()))
            self._note_workspace(func, args, made)
        return result

    def _note_step(self, made: list[torch.Tensor], sources: Any) -> None:
        """An optimizer's temporary lies with the weight that it is for."""
        owners = [self.timeline.blocks[self.note(each, OPTIMIZER)].owner for each in tensors_in(sources)]
        for position, tensor in enumerate(made):
            self.note(tensor, OPTIMIZER, owners[position] if position < len(owners) else None)

    def _note_workspace(self, func: Any, args: Any, made: list[torch.Tensor]) -> None:
        if func is aten.convolution.default:
            size = kernels.convolution_workspace(args[0], args[1], made[0], args[8])
        elif func is aten.convolution_backward.default:
            size = kernels.convolution_workspace(args[1], args[2], args[0], args[9])
        else:
            return
        self.timeline.blocks.append(Block(size, self.time, self.time + 1, owner=self._owner()))

    def finish(self) -> Timeline:
        timeline = self.timeline
        timeline.end, timeline.has_guessed = self.time + 1, self.values.has_guessed
        for block in timeline.blocks:
            block.died = timeline.end if block.died == _ALIVE else block.died
        return timeline
