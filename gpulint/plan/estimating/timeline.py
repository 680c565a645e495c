"""The life of every allocation in one training step, at any batch size."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

WEIGHTS, GRADIENTS, OPTIMIZER, ACTIVATIONS = KINDS = ("weights", "gradients", "optimizer", "activations")
_ROUNDING = 512
"""Of CUDA's caching allocator."""


@dataclass
class Block:
    fixed: float
    born: int
    died: int
    kind: str = ACTIVATIONS
    owner: str | None = None
    """The module that made it or holds it. None for the batch and the loss."""
    per_sample: float = 0.0
    is_buffer: bool = False

    def size(self, batch: int) -> int:
        return math.ceil(max(0.0, self.fixed + self.per_sample * batch) / _ROUNDING) * _ROUNDING


class Operation(NamedTuple):
    """Of the forward pass. Tensors are named by the index of their block."""

    owner: str
    tensors: tuple[int, ...]
    names_device: bool = False
    """It reads a tensor's device, or makes a tensor on a device that it was told."""


class Call(NamedTuple):
    module: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


@dataclass
class Timeline:
    batch: int
    blocks: list[Block] = field(default_factory=list)
    operations: list[Operation] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    """In the order in which they start."""
    backward: int = 0
    """When it starts, likewise `step` and `end`. The forward pass starts at 0."""
    step: int = 0
    end: int = 0
    classes: dict[str, str] = field(default_factory=dict)
    """Of each module."""
    parameters: dict[str, list[int]] = field(default_factory=dict)
    """The blocks of each module's own parameters and buffers."""
    rewritten_views: set[str] = field(default_factory=set)
    """The modules that return a view which is then changed in place."""
    has_unused_weights: bool = False
    has_guessed: bool = False
    has_sparse_gradients: bool = False

    def scale_with(self, larger: "Timeline | None") -> None:
        """Sizes are linear in the batch. Without a matching second trace, all activations are taken to grow with it."""
        alike = larger if larger and [each.born for each in larger.blocks] == [e.born for e in self.blocks] else None
        for index, block in enumerate(self.blocks):
            if alike is not None:
                block.per_sample = (alike.blocks[index].fixed - block.fixed) / (alike.batch - self.batch)
            elif block.kind == ACTIVATIONS:
                block.per_sample = block.fixed / self.batch
            block.fixed -= block.per_sample * self.batch


class Span(NamedTuple):
    """Bytes that one GPU holds from `born` up to, but not at, `died`."""

    size: int
    born: int
    died: int
    kind: str


Peak = dict[str, int]
"""By kind, what a GPU holds at its fullest."""


def peak_of(spans: Iterable[Span], end: int) -> Peak:
    spans, changes = list(spans), [0] * (end + 2)
    for span in spans:
        changes[span.born] += span.size
        changes[span.died] -= span.size
    totals = list(accumulate(changes))
    moment, peak = totals.index(max(totals)), dict.fromkeys(KINDS, 0)
    for span in spans:
        if span.born <= moment < span.died:
            peak[span.kind] += span.size
    return peak


def is_within(path: str | None, module: str) -> bool:
    return path is not None and (not module or path == module or path.startswith(f"{module}."))


def parent_of(path: str) -> str:
    return path.rpartition(".")[0]
