"""Loaders and samplers, and the loops over them."""

from gpulint.analysis.domain.events.base import Event
from gpulint.analysis.domain.events.ranks import Collective
from gpulint.analysis.domain.objects import Instance, Invocation
from gpulint.analysis.domain.values import Happened, Value


class Constructed(Event):
    """A library object that a rule cares about: a sampler or a trainer."""

    instance: Instance
    call: Invocation


class OwnSamplerMade(Constructed):
    """An iterable of the project's own that can be told the epoch."""


class EpochSet(Event):
    receiver: Value
    is_constant: bool


class Iteration(Event):
    """A loop over a data loader."""

    loader: Value
    collectives: list[Collective]
    trains: bool


class PreparedIteration(Iteration):
    """A loop over a loader that a framework has divided among the ranks."""


class ShareTaken(Event):
    """One of `count` parts of a data set is chosen."""

    count: Value
    index: Value


class Shuffled(Event):
    """Data is put in a random order, or split at random, by NumPy's or Python's global stream."""

    seeder: str
    """The function that seeds this stream."""
    seeded: Happened | None
    splits: bool
    data: Value


class LoaderSharded(Event):
    """A framework divides a loader's batches, whatever its sampler has done."""

    loader: Instance


class LoaderSetUp(Event):
    """Fabric gives a loader a `DistributedSampler`, unless it has one."""

    loader: Instance
