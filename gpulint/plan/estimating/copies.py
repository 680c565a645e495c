"""The strategies in which every GPU runs the whole model: one GPU, DataParallel, DDP and FSDP."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import groupby

from gpulint.plan.estimating.layers import Layers
from gpulint.plan.estimating.timeline import (
    ACTIVATIONS,
    GRADIENTS,
    OPTIMIZER,
    WEIGHTS,
    Peak,
    Span,
    Timeline,
    parent_of,
    peak_of,
)

_COALESCED = 10 * 2**20
"""DataParallel sums gradients in flat buffers of this size."""


def _spans(timeline: Timeline, batch: int) -> Iterator[Span]:
    return (Span(each.size(batch), each.born, each.died, each.kind) for each in timeline.blocks)


def _total(timeline: Timeline, kind: str) -> int:
    return sum(each.size(1) for each in timeline.blocks if each.kind == kind and each.died >= timeline.end)


def single(timeline: Timeline, batch: int) -> list[Peak]:
    return [peak_of(_spans(timeline, batch), timeline.end)]


def ddp(timeline: Timeline, batch: int, gpus: int) -> list[Peak]:
    """Its buckets are a second copy of the gradients."""
    buckets = Span(_total(timeline, GRADIENTS), 0, timeline.end, GRADIENTS)
    return [peak_of([*_spans(timeline, math.ceil(batch / gpus)), buckets], timeline.end)] * gpus


def data_parallel(timeline: Timeline, batch: int, gpus: int) -> list[Peak]:
    """The first GPU has the whole batch, the outputs and the loss, the optimizer, and the sum of the gradients."""
    part = math.ceil(batch / gpus)
    outputs = {index for call in timeline.calls if not call.module for index in call.outputs}
    inputs = {index for call in timeline.calls if not call.module for index in call.inputs}
    gradients = _total(timeline, GRADIENTS) * (batch > part)
    first = [Span(gradients + 2 * min(gradients, _COALESCED), timeline.step - 1, timeline.step, GRADIENTS)]
    # A replica's weights last only as long as its graph needs them. Small ones share a buffer, and go together.
    others = []
    spent = {each.owner: each.born + 1 for each in timeline.blocks if each.kind == GRADIENTS}
    for index, block in enumerate(timeline.blocks):
        is_whole = block.owner is None or index in outputs
        first.append(Span(block.size(batch if is_whole else part), block.born, block.died, block.kind))
        if block.kind != OPTIMIZER and (block.owner is not None or index in inputs):
            freed = min(spent.get(block.owner, timeline.step), timeline.step - 1)
            died = freed if block.kind == WEIGHTS and block.size(1) >= _COALESCED else block.died
            others.append(Span(block.size(part), block.born, died, block.kind))
    busy = math.ceil(batch / part)
    return [peak_of(first, timeline.end), *[peak_of(others, timeline.end)] * (busy - 1)]


class Sharding:
    """`fully_shard` on each block, and then on the model, whose other weights stay whole during a step."""

    def __init__(self, layers: Layers, is_list: bool) -> None:
        """In a list of networks, each is a model of its own."""
        timeline = layers.timeline
        blocks = (each for each in layers.blocks() if not is_list or parent_of(each))
        weighted = {each.owner for each in timeline.blocks if each.kind == WEIGHTS and not each.is_buffer}
        self.units = [each for each in blocks if not weighted.isdisjoint(layers.modules_in(each))]
        self._timeline, self._holders = timeline, layers.holders(self.units)
        self._weights, self._gradients = Counter[str](), Counter[str]()
        for block in self._timeline.blocks:
            if block.kind in (WEIGHTS, GRADIENTS) and not block.is_buffer:
                sizes = self._weights if block.kind == WEIGHTS else self._gradients
                sizes[self._holders.get(block.owner, "")] += block.size(1)

    def peaks(self, batch: int, gpus: int) -> list[Peak]:
        timeline, part = self._timeline, math.ceil(batch / gpus)
        spans = list(self._gathered())
        for block in timeline.blocks:
            size = block.size(part)
            if block.kind == GRADIENTS and block.owner not in self._holders:
                spans.append(Span(size, min(block.born, timeline.step - 1), timeline.step, GRADIENTS))
            is_whole = block.kind == ACTIVATIONS or block.is_buffer
            spans.append(Span(size if is_whole else size // gpus, block.born, block.died, block.kind))
        return [peak_of(spans, timeline.end)] * gpus

    def _gathered(self) -> Iterator[Span]:
        """A running block is whole, while its neighbours' weights and gradients are on their way."""
        timeline, weights, gradients = self._timeline, self._weights, self._gradients
        yield Span(weights[""], 0, timeline.step, WEIGHTS)
        yield Span(weights[""], 0, 1, WEIGHTS)
        made = (each for each in timeline.blocks if each.owner in self._holders and 0 < each.born < timeline.step)
        turns = groupby(made, lambda each: (self._holders[each.owner], each.born >= timeline.backward))
        runs = [(unit, is_backward, [each.born for each in blocks]) for (unit, is_backward), blocks in turns]
        for index, (unit, is_backward, times) in enumerate(runs):
            start, end = min(times), max(times) + 1
            before = runs[index - 1][0] if index and runs[index - 1][1] == is_backward else None
            after = runs[index + 1][0] if index + 1 < len(runs) else None
            if is_backward:
                yield Span(weights[unit] + (weights[after] if after else 0), start, end, WEIGHTS)
                yield Span(gradients[unit] + (gradients[before] if before else 0), start, end, GRADIENTS)
            else:
                yield Span(2 * weights[unit], start, end, WEIGHTS)
                yield Span(weights[before] if before else 0, start, start + 1, WEIGHTS)
