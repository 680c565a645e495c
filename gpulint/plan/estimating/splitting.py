"""Deals the layers to the GPUs, and finds where each tensor between them must go.

A unit is a module that moves as a whole, and takes its inputs to its GPU. The code between units cannot be edited, so
all the tensors that meet there, as at a skip connection, form a group that is kept on one GPU.
"""

from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass
from itertools import accumulate, pairwise

from gpulint.plan.estimating.layers import Layers
from gpulint.plan.estimating.timeline import ACTIVATIONS, Peak, Span, is_within, peak_of

_NAMED_DEVICES = -1
"""The group of whatever reads a `device`, or is made on one."""
_UNITS_PER_GPU = 4
_MOST_MOVES = 12


@dataclass
class Split:
    stages: dict[str, int]
    """The GPU of each unit, in the order in which they run."""
    outputs: dict[str, int]
    """The units whose results go to another GPU straight away."""
    hand_offs: list[tuple[str, str, int, int]]
    """From a unit to a unit, and from a GPU to a GPU. An empty name is the model's own code."""
    places: list[int]
    """The GPU of each block."""
    copies: list[tuple[int, int]]
    """A block, and a GPU that gets a copy of it."""

    def peaks(self, layers: Layers, batch: int) -> list[Peak]:
        timeline = layers.timeline
        spans: defaultdict[int, list[Span]] = defaultdict(list)
        for block, gpu in zip(timeline.blocks, self.places, strict=True):
            spans[gpu].append(Span(block.size(batch), block.born, block.died, block.kind))
        for index, gpu in self.copies:
            block = timeline.blocks[index]
            spans[gpu].append(Span(block.size(batch), block.born, block.died, ACTIVATIONS))
        return [peak_of(spans[gpu], timeline.end) for gpu in range(max(spans) + 1)]


class Splitter:
    def __init__(self, layers: Layers, units: list[str]) -> None:
        self.units, self._layers, self._timeline = units, layers, layers.timeline
        self._holders = layers.holders(units)
        self._calls = [each for each in self._timeline.calls if each.module in units]
        self._leaders: dict[int, int] = {}
        self._pins: list[tuple[int, str]] = []
        """A tensor that must be on a unit's GPU, or with an empty name on the first."""
        self._group_tensors()

    def _group(self, tensor: int) -> int:
        while (leader := self._leaders.get(tensor, tensor)) != tensor:
            self._leaders[tensor] = self._leaders.get(leader, leader)
            tensor = leader
        return tensor

    def _join(self, tensors: tuple[int, ...]) -> None:
        for one, other in pairwise(tensors):
            self._leaders[self._group(one)] = self._group(other)

    def _group_tensors(self) -> None:
        timeline, blocks = self._timeline, self._timeline.blocks
        handed = {(call.module, each) for call in self._calls for each in call.inputs}
        returned = {each for call in self._calls for each in call.outputs}
        for call in self._calls:
            self._join(call.outputs)
        for operation in timeline.operations:
            unit = self._holders.get(operation.owner, "")
            if not unit:
                self._join(operation.tensors + (_NAMED_DEVICES,) * operation.names_device)
            for tensor in operation.tensors:
                maker = self._holders.get(blocks[tensor].owner, "")
                # Tensors that cross a unit's edge unseen, such as tied weights, cannot be moved on the way.
                if unit and maker != unit and (unit, tensor) not in handed:
                    self._pins += [(tensor, unit)] + [(tensor, maker)] * bool(maker)
                elif not unit and maker and tensor not in returned:
                    self._pins.append((tensor, maker))
        given = (index for index, each in enumerate(blocks) if not each.born and each.owner not in self._holders)
        self._pins += [(index, "") for index in given]

    def place(self, cuts: list[int]) -> Split | None:
        """`cuts` has the first unit of each GPU but the first. None if a tensor would have to be on two GPUs."""
        stages = {unit: bisect_left(cuts, index + 1) for index, unit in enumerate(self.units)}
        pinned: defaultdict[int, list[str]] = defaultdict(list)
        for tensor, unit in self._pins:
            pinned[self._group(tensor)].append(unit)
        for units in pinned.values():
            stages.update(dict.fromkeys(filter(None, units), min(stages.get(each, 0) for each in units)))
        if any(len({stages.get(each, 0) for each in units}) > 1 for units in pinned.values()):
            return None
        gpus = {self._group(each): stages[call.module] for call in self._calls for each in call.outputs}
        gpus |= {group: stages.get(units[0], 0) for group, units in pinned.items()}
        return self._with_hand_offs(stages, defaultdict(int, gpus))

    def _with_hand_offs(self, stages: dict[str, int], gpus: defaultdict[int, int]) -> Split:
        blocks, split = self._timeline.blocks, Split(stages, {}, [], [], [])
        makers = {each: call.module for call in reversed(self._calls) for each in call.outputs}
        for call in self._calls:
            unit, stage = call.module, stages[call.module]
            for tensor in (each for each in call.inputs if gpus[self._group(each)] != stage):
                split.hand_offs.append((makers.get(tensor, ""), unit, gpus[self._group(tensor)], stage))
                split.copies.append((tensor, stage))
            for tensor in (each for each in call.outputs if gpus[self._group(each)] != stage):
                split.outputs[unit] = gpus[self._group(tensor)]
                split.hand_offs.append((unit, "", stage, split.outputs[unit]))
                split.copies.append((tensor, split.outputs[unit]))
        results = (each for call in self._timeline.calls if not call.module for each in call.outputs)
        split.copies += [(each, 0) for each in results if gpus[self._group(each)]]
        for index, block in enumerate(blocks):
            if block.owner in self._holders:
                split.places.append(stages[self._holders[block.owner]])
            elif block.owner is not None and block.born < self._timeline.backward:
                split.places.append(gpus[self._group(index)])
            else:  # the backward pass of the code between units works where that of its neighbour did
                split.places.append(split.places[-1] if block.owner is not None and block.kind == ACTIVATIONS else 0)
        split.hand_offs, split.copies = list(dict.fromkeys(split.hand_offs)), list(dict.fromkeys(split.copies))
        return split

    def balanced(self, batch: int, gpus: int) -> Split | None:
        """Starts from equal costs, and moves cuts away from the fullest GPU while that helps."""
        totals = list(accumulate(map(self._layers.cost, self.units)))
        count = min(gpus, len(self.units))
        cuts: list[int] = []
        for number in range(1, count):
            nearest = min(range(1, len(totals)), key=lambda at: abs(totals[at - 1] - totals[-1] * number / count))
            cuts.append(min(max(nearest, (cuts[-1] if cuts else 0) + 1), len(totals) - count + number))
        best = self._trial(cuts, batch)
        for _ in range(_MOST_MOVES):
            fullest = best[2]
            moves = [(fullest - 1, 1), (fullest, -1)]
            moved = ([each + step * (at == index) for index, each in enumerate(cuts)] for at, step in moves)
            sound = (each for each in moved if all(a < b for a, b in pairwise([0, *each, len(totals)])))
            trials = [(self._trial(each, batch), each) for each in sound if each != cuts]
            trial, tried = min(trials, key=lambda pair: pair[0][0], default=(best, cuts))
            if trial[0] >= best[0]:
                break
            best, cuts = trial, tried
        return best[1]

    def _trial(self, cuts: list[int], batch: int) -> tuple[float, Split | None, int]:
        split = self.place(cuts)
        if split is None:
            return float("inf"), None, 0
        totals = [sum(each.values()) for each in split.peaks(self._layers, batch)]
        return max(totals), split, totals.index(max(totals))


def _units(layers: Layers, gpus: int) -> list[list[str]]:
    """The model's own parts, and the finer ones that result from opening up those that are large."""
    coarse = layers.parts("") or [""]
    fine, limit = list(coarse), layers.cost("") / (_UNITS_PER_GPU * gpus)

    def is_large(path: str) -> bool:
        """Tied weights count only for their first holder."""
        return bool(layers.parts(path)) and (layers.cost(path) > limit or layers.shares_weights(path))

    while large := list(filter(is_large, fine)):
        fine = [part for each in fine for part in (layers.parts(each) if each in large else [each])]
    blocks = layers.blocks()
    between = [each for each in fine if not any(is_within(each, b) or is_within(b, each) for b in blocks)]
    around = [each for each in fine if any(b != each and is_within(b, each) for b in blocks)]
    middle = [*(b for b in blocks if not any(is_within(b, each) for each in around)), *between, *around]
    choices = (sorted(each, key=layers.order.__getitem__) for each in (coarse, middle, fine))
    return [list(each) for each in dict.fromkeys(map(tuple, choices))]


def best_split(layers: Layers, batch: int, gpus: int) -> Split | None:
    """The coarsest that is about as well balanced as any. None for a model that is one layer."""
    choices = [each for each in _units(layers, gpus) if len(each) > 1]
    splits = list(filter(None, (Splitter(layers, each).balanced(batch, gpus) for each in choices)))
    fullest = [max(sum(peak.values()) for peak in each.peaks(layers, batch)) for each in splits]
    return next((split for split, size in zip(splits, fullest, strict=True) if size <= 1.03 * min(fullest)), None)
