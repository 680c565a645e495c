"""What a value remembers of its past."""

from enum import Enum, auto
from typing import NamedTuple

from gpulint.syntax.sites import Site


class Trait(Enum):
    BYPASSED = auto()
    """Computed by a wrapped model without its wrapper."""
    FORWARDED = auto()
    """Computed through a wrapper."""
    OWN_DATA = auto()
    CLOCK = auto()
    OWN_CHANCE = auto()
    """Drawn from a random stream that is not the same on all ranks."""
    ONE_SIDED = auto()
    """A flag or number that only some ranks have updated."""
    SHARED_NOISE = auto()
    """Drawn from a random stream that is the same on all ranks."""
    CUT = auto()
    """Gathered from the ranks in a way that autograd cannot follow."""
    TIMESTAMP = auto()
    """Holds the time as text, as a run's name does. It decides nothing. It is about the format, if that is known."""
    PICKED = auto()
    """A free port, or a whole number from a stream that has not been seeded."""
    RANKED = auto()
    """Built from the rank or another per-process name."""
    OPTION = auto()
    TYPE_TEST = auto()
    """Decided by `isinstance` or `hasattr`."""
    LOADED = auto()
    PREPARED = auto()
    """From a loader that a framework has prepared."""
    PREPARED_BATCH = auto()
    """From one loop over such a loader. It tells apart the loaders that were prepared together."""
    SHARD_LENGTH = auto()
    """Computed from the length of such a loader."""
    MAPPED = auto()
    """From a model that was loaded with a `device_map`."""

    # These describe a shape or type, so only operations that keep it pass them on.
    GATHERED = auto()
    """One scalar for each DataParallel replica."""
    SCATTERED = auto()
    """Laid out as DataParallel split it."""
    PADDED = auto()
    SQUEEZED = auto()
    """Has lost every dimension of size 1, the batch's included."""
    RNN_STATE = auto()
    """Has the batch as dimension 1."""
    BATCH = auto()
    UNPACKED = auto()
    """One of the parts of a batch."""
    OWN_MASK = auto()
    """The result of comparing what differs between ranks."""
    UNEVEN = auto()
    """Its length differs between ranks."""
    EMPTY_ELSEWHERE = auto()
    """A container that only some ranks have put anything in."""
    SHARES_SHUFFLE = auto()
    """A prepared loader that shuffles, or an iterator that draws from one."""
    OPTION_TEXT = auto()
    """A command-line option that nothing has converted."""
    PLACEHOLDER = auto()
    """On some path it is a constant that stands for "nothing"."""

    __hash__ = object.__hash__  # Enum's own is Python code, and marks are hashed all the time


class Mark(NamedTuple):
    trait: Trait
    site: Site
    about: object = None


Marks = frozenset[Mark]
NO_MARKS: Marks = frozenset()
