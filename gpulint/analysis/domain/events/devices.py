"""Tensors and modules get their devices, and meet."""

from enum import Enum, auto
from typing import cast

from msgspec import field

from gpulint.analysis.domain.events.base import Event
from gpulint.analysis.domain.objects import Context, Instance, Invocation
from gpulint.analysis.domain.values import Device, Happened, Value
from gpulint.syntax.sites import Site


class Form(Enum):
    CUDA = auto()
    """`x.cuda(...)`"""
    TO = auto()
    KEYWORD = auto()
    """`torch.zeros(..., device=...)`"""
    LEGACY_CONSTRUCTOR = auto()
    """`torch.cuda.FloatTensor(...)`"""
    LEGACY_TYPE = auto()
    """`x.type(torch.cuda.FloatTensor)`"""
    DEFAULT = auto()
    """A factory that names no device."""
    READ = auto()
    """No placement, but a use of a tensor that a constructor stored or a helper returned. A fix may make it one."""


class Placement(Event):
    """A tensor or module gets its device."""

    form: Form
    device: Device
    call: Invocation
    subject: Value | None
    """What is moved; None for a factory."""
    named_by: Site | None
    """The expression that gives the device."""
    api: str = ""
    """The factory or legacy type."""
    visible: dict[str, Value] = field(default_factory=dict)
    """The local variables just before."""
    meets: list[Value] = field(default_factory=list)
    """The tensors and layers that it is later combined with."""
    met_at: list[tuple[Site, Context, Value]] = field(default_factory=list)
    """Where it meets a tensor that is not on the CPU."""
    given_to: list[Value] = field(default_factory=list)
    """The objects that are called with it."""
    needed_on_host: bool = False
    module_is_unplaced: bool = False
    """A script calls the method of a module that it has not moved yet."""


class ConstantRead(Placement):
    """The subject is the stored tensor."""


class Returned(Placement):
    """A caller receives a tensor that a helper has put on a GPU. The subject is the argument it was made from."""

    moves: tuple[Placement, ...] = ()
    """Where the helper did so."""


def watchers_of(device: Device | None) -> tuple[Placement, ...]:
    """The events that collect what a tensor on this device meets."""
    return cast("tuple[Placement, ...]", device.placements) if device is not None else ()


def placements_of(device: Device | None) -> tuple[Placement, ...]:
    found = watchers_of(device)
    return found if len(found) < 2 else tuple(each for each in found if not isinstance(each, Returned))


class DiscardedMove(Event):
    """`x.to(...)` or `x.cuda()` stands as a statement."""

    subject: Value
    target: Device


class Moved(Event):
    """Any `.to`, `.cuda` or `.cpu`, also to a borrowed device, which is no placement; or a module's `type`."""

    subject: Value


class DeviceReplaced(Event):
    """A global or a field gets a device that the run chooses. The site is where its previous value is written."""


class TypeUsed(Event):
    """A tensor is made with, or given, a type that is kept in a variable."""

    type: Value


class Meeting(Event):
    """An operation or layer gets operands that may be on different devices."""

    left: Value
    right: Value
    accepts_scalar: bool


class LayerCall(Event):
    layer: Instance
    call: Invocation
    device: Device | None
    """Where the layer had been put, if anywhere."""


class InvalidMove(Event):
    subject: Value | None
    call: Invocation
    spelling: Site | None = None
    """The device string that PyTorch would refuse; None if it is the method that does not exist."""
    string: str = ""


class GpuChosen(Event):
    """A GPU is named by its index."""

    device: Device
    mask: Happened | None


class CurrentDeviceUsed(Event):
    group: Happened | None


class UnselectedGpuUsed(Event):
    """The current GPU is used before the trace has seen the process select one."""

    group: Happened | None


class MaskSet(Event):
    value: Value
    value_site: Site
    cuda_started: Happened | None


class PartReplaced(Event):
    """A module that is on a GPU gets a new layer, or new data for a weight or buffer."""

    module: Instance
    place: Device
    part: Value


class GradientGiven(Event):
    """`backward` starts from a tensor that the caller supplies."""

    loss: Value
    gradient: Value


class EarlyDeviceRead(Event):
    """A LightningModule reads `self.device` while it is being built."""

    device: Device
