"""What every event holds, and what a process does only once."""

from enum import Enum, auto

from gpulint.analysis.domain.frames import Frame
from gpulint.analysis.domain.objects import Context
from gpulint.analysis.domain.values import Occurrence, Slots
from gpulint.syntax.sites import Site


class Milestone(Enum):
    """Something that a process does once, and that changes what later code means."""

    MASK = auto()
    """Set `CUDA_VISIBLE_DEVICES` in time."""
    MASK_WRITTEN = auto()
    """Set it, in time or not."""
    STARTED_CHILD = auto()
    """Started another process after setting it."""
    CUDA_ASKED = auto()
    """Called `is_available`, which starts CUDA unless NVML is asked instead."""
    NVML_CHECK = auto()
    CUDA_STARTED = auto()
    DEVICE_SELECTED = auto()
    SPAWNED = auto()
    ONE_MACHINE = auto()
    """Named its own machine as the group's meeting place."""
    GROUP = auto()
    GROUP_REQUIRED = auto()
    """Starts the group on every path, so that it cannot run without a launcher."""
    NCCL = auto()
    ALONE = auto()
    """Started a group of one."""
    OWNER_GROUP = auto()
    """The constructor of the running method's object started the group."""
    FRAMEWORK = auto()
    SHARDING_CHOSEN = auto()
    """Told Accelerate, through the environment, to shard."""
    GROUP_ENDED = auto()
    SEEDED_BY_RANK = auto()
    TORCH_SEED = auto()
    """The latest, with the seed as its detail. Likewise for the next two."""
    NUMPY_SEED = auto()
    PYTHON_SEED = auto()
    TRAINED = auto()
    TESTED_RANK = auto()

    __hash__ = object.__hash__


class Event(Occurrence):
    frame: Frame
    context: Context
    process: Slots[Milestone]
    """What the process has done by the end of its program."""

    @property
    def way_there(self) -> list[Site]:
        """Its own site, then each call on the way to it."""
        return [self.site, *self.frame.calls]
