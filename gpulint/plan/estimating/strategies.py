"""Holds a strategy's memory against the card."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from gpulint.plan.estimating.timeline import ACTIVATIONS, Peak

_MIB = 2**20
_CONTEXT = 600 * _MIB
_LARGEST_BATCH = 2**24


@dataclass(frozen=True)
class Card:
    memory: int

    @property
    def usable(self) -> int:
        """Less CUDA's context, and a twentieth for the gaps in PyTorch's cache."""
        # No real card has under 2 GiB. Such sizes are for trials with verify, and must leave some room.
        context = min(_CONTEXT, max(self.memory // 10, (self.memory - 1024 * _MIB) * 3 // 5))
        return self.memory - context - self.memory // 20

    @property
    def workspace(self) -> int:
        """cuBLAS keeps 64 MiB on the largest cards, and about 16 on others."""
        return min(64 * _MIB, self.memory // 1024)


@dataclass
class Strategy:
    name: str
    card: Card
    batch: int
    estimate: Callable[[int], list[Peak]]
    batch_step: int = 1
    """Its ranks get equal parts of the batch."""

    def peaks_at(self, batch: int) -> list[Peak]:
        return [each | {ACTIVATIONS: each[ACTIVATIONS] + self.card.workspace} for each in self.estimate(batch)]

    def fullest_at(self, batch: int) -> int:
        return max(sum(each.values()) for each in self.peaks_at(batch))

    @cached_property
    def fullest(self) -> int:
        return self.fullest_at(self.batch)

    @property
    def fits(self) -> bool:
        return self.fullest <= self.card.usable

    @cached_property
    def max_batch(self) -> int:
        def overflows(parts: int) -> bool:
            return self.fullest_at(parts * self.batch_step) > self.card.usable

        limit = 1
        while limit < _LARGEST_BATCH and not overflows(limit):
            limit *= 4
        return (bisect_left(range(limit + 1), True, limit // 4 + 1, key=overflows) - 1) * self.batch_step
