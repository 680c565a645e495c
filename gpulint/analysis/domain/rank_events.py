"""What the analysis saw ranks do alone or together, for the rules on what they must do alike."""

from gpulint.analysis.domain.events import Event
from gpulint.analysis.domain.objects import Instance, Invocation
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


class Compared(Event):
    """Something that differs between ranks is found greater or less than another value."""

    marks: Marks


class ForwardRepeated(Event):
    """A call that ran a wrapper's forward pass is made again, and answered from its summary."""
