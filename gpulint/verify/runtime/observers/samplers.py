"""Notices a shuffling `DistributedSampler` that feeds one optimizer the same order twice."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakSet, finalize

from torch.optim import Optimizer
from torch.utils.data import DistributedSampler

from gpulint.verify.runtime.events import finding, report_failure
from gpulint.verify.runtime.observers.steps import steps_of
from gpulint.verify.runtime.patching import Function, around
from gpulint.verify.runtime.sites import Site, user_site


@dataclass
class _History:
    made_at: Site | None
    fed: dict[tuple[int, int], WeakSet[Optimizer]] = field(default_factory=dict)
    """By the seed and the epoch, which decide the order."""


_histories: dict[int, _History] = {}
"""By id, for the samplers whose `set_epoch` has not been called."""


def _construct(original: Function, sampler: Any, /, *args: Any, **kwargs: Any) -> None:
    original(sampler, *args, **kwargs)
    if sampler.shuffle:
        _histories[id(sampler)] = _History(user_site())
        finalize(sampler, _histories.pop, id(sampler), None)


def _set_epoch(original: Function, sampler: Any, epoch: int) -> None:
    _histories.pop(id(sampler), None)
    original(sampler, epoch)


def _iterate(original: Function, sampler: Any) -> Any:
    indices, history = original(sampler), _histories.get(id(sampler))
    return _watching(indices, history, (sampler.seed, sampler.epoch)) if history else indices


def _watching(indices: Iterable[int], history: _History, order: tuple[int, int]) -> Iterator[int]:
    """A pass feeds an optimizer that takes exactly one step between two draws. Validation sees none, or many."""
    fed = history.fed.setdefault(order, WeakSet())
    fed_before = set(fed)
    for index in indices:
        steps = dict(steps_of)
        yield index
        stepped = {optimizer for optimizer, number in steps_of.items() if number == steps.get(optimizer, 0) + 1}
        fed.update(stepped)
        if stepped & fed_before:
            message = "this epoch repeats an earlier one's order, because the sampler's `set_epoch` is never called"
            help = "Call `sampler.set_epoch(epoch)` at the start of each epoch."
            report_failure(finding("GPU402", message, help, user_site(), [(history.made_at, "the sampler")]))


def install() -> None:
    around(DistributedSampler, "__init__")(_construct)
    around(DistributedSampler, "set_epoch")(_set_epoch)
    around(DistributedSampler, "__iter__")(_iterate)
