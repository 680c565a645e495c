"""What passes through a parallel wrapper, and what goes around it."""

from gpulint.analysis.domain.events.base import Event
from gpulint.analysis.domain.events.training import Backward
from gpulint.analysis.domain.objects import Instance, Invocation, Wrap, Wrapper
from gpulint.analysis.domain.values import Device, Happened, Value
from gpulint.syntax.sites import Site


class Wrapped(Event):
    wrap: Wrap
    mask: Happened | None
    modules: list[Instance]
    """The known modules inside, one of each class."""


class Fitted(Event):
    """Lightning trains a model under plain DDP."""

    modules: list[Instance]


class WrapperCall(Event):
    wrap: Wrap
    call: Invocation
    device: Device | None
    """Where the wrapped module is."""


class ForwardRepeated(Event):
    """A call that ran a wrapper's forward pass is made again, and answered from its summary."""


class Gathered(Event):
    """What a DataParallel replica returns."""

    wrap: Wrap
    result: Value


class WrapperAttribute(Event):
    wrapper: Wrapper
    name: str
    computes: bool = False
    """It is called on data while gradients are on."""
    is_called: bool = False


class WrapperWritten(Event):
    """An attribute is set on the wrapper itself."""

    wrapper: Wrapper
    name: str
    value: Value


class Bypass(Event):
    """A wrapped model computes without its wrapper."""

    wrap: Wrap
    unwrapped_at: Site | None
    method: str | None
    """None for a call of the model or its `forward`."""
    call: Invocation
    result: Value
    inner_backward: Backward | None = None
    """Set if the method runs the backward pass itself."""
    device: Device | None = None
    """Where the model is."""


class Escaped(Event):
    """A wrapper is given to code that the analysis cannot see."""

    wrap: Wrap


class ClassTested(Event):
    """`isinstance` is asked about a wrapper."""

    wrapper: Wrapper
    classes: list[Value]


class MemberTested(Event):
    """`hasattr` is asked about a wrapper."""

    wrapper: Wrapper
    name: str


class SyncSwitchedOff(Event):
    """A wrapper is told to stop averaging gradients."""

    wrap: Wrap
