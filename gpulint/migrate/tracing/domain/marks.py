"""What a value was computed from. Marks pass to whatever is computed from it in turn."""

from dataclasses import dataclass
from typing import TypeVar

from gpulint.syntax.sites import Site


class Mark:
    pass


M = TypeVar("M", bound=Mark)
Marks = frozenset[Mark]
NO_MARKS: Marks = frozenset()


def of_kind(marks: Marks, kind: type[M]) -> list[M]:
    return [mark for mark in marks if isinstance(mark, kind)]


def has(marks: Marks, *kinds: type[Mark]) -> bool:
    return any(isinstance(mark, kinds) for mark in marks)


def only(marks: Marks, *kinds: type[Mark]) -> Marks:
    return frozenset(mark for mark in marks if isinstance(mark, kinds))


def without(marks: Marks, *kinds: type[Mark]) -> Marks:
    return marks - only(marks, *kinds)  # hashes only those that go


class Cause(Mark):
    """A reason why a value may differ between ranks."""


@dataclass(frozen=True)
class Batch(Cause):
    loader: object
    drawn_at: Site | None
    """None inside an iterator, from which it is yet to be drawn."""


@dataclass(frozen=True)
class Output(Cause):
    """Of a network. Dropout and GPU kernels need not give two ranks the same."""


@dataclass(frozen=True)
class Chance(Cause):
    site: Site
    has_own_generator: bool = False
    is_initial: bool = False
    """Drawn by a module's constructor, where all ranks draw the same."""


@dataclass(frozen=True)
class Clock(Cause):
    """The time, or anything else that each process has its own of."""

    site: Site


@dataclass(frozen=True)
class Disk(Cause):
    site: Site


@dataclass(frozen=True)
class Decided(Cause):
    """It depends on how a test came out."""

    test: Site


@dataclass(frozen=True)
class SetOrder(Mark):
    site: Site


@dataclass(frozen=True)
class Word(Mark):
    """A part of a path. Two paths are compared by their words."""

    text: str


class Gradient(Mark):
    """Lost by `detach`, and under `no_grad`."""


@dataclass(frozen=True)
class Weights(Gradient):
    """Of a layer or a network, used other than within a call of the network as a whole."""

    owner: object


@dataclass(frozen=True)
class Forward(Gradient):
    """The result of one call of a network, and the layers that took part."""

    run: object
    layers: frozenset[object]


@dataclass(frozen=True)
class SomeLayers(Gradient):
    """Which layers took part depends on a test."""


@dataclass(frozen=True)
class BatchSize(Mark):
    """The configured size, with the places that it was read at on its way here."""

    trail: tuple[Site, ...]


@dataclass(frozen=True)
class Sized(Mark):
    """A tensor whose shape comes from the configured batch size."""

    trail: tuple[Site, ...]


@dataclass(frozen=True)
class Tally(Mark):
    """Summed over a loop's rounds by this statement."""

    update: Site


class Scale(Mark):
    """How a value grows with the batch: in proportion to its size to the power `degree`."""

    degree: float


@dataclass(frozen=True)
class Rows(Scale):
    """One value for each sample."""

    axis: int | None = 0
    degree: float = 0
    reduced_by: str = ""
    """`sum` or `mean`, if one went over an axis that may have been the batch's."""


@dataclass(frozen=True)
class Total(Scale):
    """One value for the batch: a mean has degree 0, and a sum 1."""

    degree: float
    site: Site
    is_count: bool = False
    is_guess: bool = False
    """The length of a second axis, which counts samples only if it divides a sum over them."""


@dataclass(frozen=True)
class Unsure(Mark):
    """The degree rests on an assumption made here."""

    site: Site


@dataclass(frozen=True)
class Statistic(Mark):
    """Computed from a total in such a way that the mean of the ranks' results is only close to that of one batch."""

    site: Site


@dataclass(frozen=True)
class Pairs(Mark):
    """Each sample is held against the others of its batch."""

    site: Site


@dataclass(frozen=True)
class Sliced(Mark):
    """Samples are picked by their place in the batch."""

    site: Site


@dataclass(frozen=True)
class IsTensor(Mark):
    """It has answered a tensor's method, so it is no tuple of them."""


@dataclass(frozen=True)
class OneSample(Mark):
    """Taken from a batch by a loop over it."""


@dataclass(frozen=True)
class Compared(Mark):
    """The outcome of comparing numbers there, or of `min` or `max`."""

    site: Site


@dataclass(frozen=True)
class Stored(Mark):
    """A tensor that is no part of the batch had some of its rows set from the batch."""

    site: Site


ONE_SAMPLE = OneSample()
ABOUT_SCALE = (Scale, Unsure, Statistic, Pairs, Sliced)
