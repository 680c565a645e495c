"""What the analysis saw ranks do alone or together, for the rules on what they must do alike."""

from gpulint.analysis.domain.events import Event, Iteration
from gpulint.analysis.domain.objects import Instance, Invocation, Wrap
from gpulint.analysis.domain.traits import Marks
from gpulint.analysis.domain.values import Either, Happened, Value
from gpulint.semantic.hierarchy import Class
from gpulint.syntax.sites import Site


class GroupCall(Event):
    """A call of `torch.distributed` that needs the process group."""

    operation: str
    call: Invocation
    is_world: bool
    group_ended: Happened | None


class CopiesGathered(Event):
    """All ranks' tensors are gathered in a way that autograd does not see."""

    given: Value
    buffers: Site | None
    """The argument that receives them, unless they are returned."""


class GatherApplied(Event):
    """An autograd function that gathers from all ranks is applied."""

    cls: Class


class AbsentUsed(Event):
    """What some ranks lack is read, or what they hold None in is used as an object."""

    value: Either


class Seeded(Event):
    """PyTorch's random stream is seeded."""

    seed: Value


class Copied(Event):
    original: Instance
    copy: Instance


class OptimizerMade(Event):
    optimizer: Instance


class Stepped(Event):
    """`step()` of an optimizer, a scheduler or a gradient scaler."""

    receiver: Value
    call: Invocation


class Shown(Event):
    """Something that differs between ranks is printed or logged."""

    marks: Marks
    by_framework: bool = False
    """A framework lets only the main process through."""


class Compared(Event):
    """Something that differs between ranks is found greater or less than another value."""

    marks: Marks


class ForwardRepeated(Event):
    """A call that ran a wrapper's forward pass is made again, and answered from its summary."""


class PreparedIteration(Iteration):
    """A loop over a loader that a framework has divided among the ranks."""


class FrameworkGather(Event):
    """A framework joins all ranks' tensors, which must be of one size."""

    given: Value


class TrainingSwitched(Event):
    """`requires_grad` is set on the weights of a module."""

    module: Value
    flag: Value
    picks_some: bool


class SyncSwitchedOff(Event):
    """A wrapper is told to stop averaging gradients."""

    wrap: Wrap


class WeightOverwritten(Event):
    """A layer's weight is changed in place with something that differs between ranks."""

    layer: Instance
    marks: Marks


class LoaderSetUp(Event):
    """Fabric gives a loader a `DistributedSampler`, unless it has one."""

    loader: Instance
