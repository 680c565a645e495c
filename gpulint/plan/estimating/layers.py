"""The model's tree of layers, and what each costs."""

from collections import Counter, defaultdict
from collections.abc import Collection

from gpulint.plan.estimating.timeline import ACTIVATIONS, KINDS, WEIGHTS, Timeline, parent_of

_LISTS = ("ModuleList", "Sequential", "ModuleDict")


class Layers:
    def __init__(self, timeline: Timeline, batch: int) -> None:
        self.timeline = timeline
        self.order = {call.module: index for index, call in reversed(list(enumerate(timeline.calls)))}
        """Of the modules that are called, by their first call."""
        self.children: defaultdict[str, list[str]] = defaultdict(list)
        for child in filter(None, timeline.classes):
            self.children[parent_of(child)].append(child)
        self.costs: defaultdict[str, Counter[str]] = defaultdict(Counter)
        """With those of its parts: the state that lasts, and the activations that wait for the backward pass."""
        for block in timeline.blocks:
            moment = timeline.backward if block.kind == ACTIVATIONS else timeline.end - 1
            path = block.owner if block.born <= moment < block.died else None
            while path is not None:
                self.costs[path][block.kind] += block.size(batch)
                path = parent_of(path) if path else None

    def cost(self, path: str) -> int:
        return sum(self.costs[path][kind] for kind in KINDS)

    def has_tensors(self, path: str) -> bool:
        return bool(self.timeline.parameters.get(path)) or any(map(self.has_tensors, self.children[path]))

    def parts(self, path: str) -> list[str]:
        """The nearest modules inside that are called and hold tensors."""
        holders = filter(self.has_tensors, self.children[path])
        return [part for each in holders for part in ([each] if each in self.order else self.parts(each))]

    def leaves(self) -> list[str]:
        """The smallest modules that are called and hold tensors, dearest first."""
        found = [each for each in self.order if self.has_tensors(each) and not self.parts(each)]
        return sorted(found, key=lambda path: (-self.cost(path), path))

    def blocks(self) -> list[str]:
        """What to shard or checkpoint one by one: the entries of its lists, and any other large part."""
        limit = self.costs[""][WEIGHTS] / 16

        def within(path: str) -> list[str]:
            parts, is_entry = self.parts(path), self.timeline.classes[parent_of(path)] in _LISTS and bool(path)
            is_large = self.costs[path][WEIGHTS] > 4 * limit
            is_list = self.timeline.classes[path] in _LISTS or any(parent_of(each) != path for each in parts)
            if parts and (not path or is_large or (is_list and not is_entry)):
                return [block for part in parts for block in within(part)]
            return [path] if path and ((is_entry and parts) or self.costs[path][WEIGHTS] >= limit / 4) else []

        found = sorted(within(""), key=self.order.__getitem__)
        return [each for each in found if not self.shares_weights(each)]

    def shares_weights(self, path: str) -> bool:
        """With a module outside it, or with code outside it that reads them."""
        timeline, inside = self.timeline, self.modules_in(path)
        own = {index for each in inside for index in timeline.parameters.get(each, ())}
        elsewhere = (indices for each, indices in timeline.parameters.items() if each not in inside)
        reads = (each.tensors for each in timeline.operations if each.owner not in inside)
        return not all(own.isdisjoint(each) for each in (*elsewhere, *reads))

    def modules_in(self, path: str) -> set[str]:
        return {path}.union(*map(self.modules_in, self.children[path]))

    def holders(self, units: Collection[str]) -> dict[str | None, str]:
        """For each module in one of the units, that unit."""
        return {module: unit for unit in units for module in self.modules_in(unit)}
