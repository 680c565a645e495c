"""What the analysis saw happen. Rules read these once a module's whole trace is complete."""

from __future__ import annotations

from enum import Enum, auto

from msgspec import Struct

from gpulint.analysis.sites import Site
from gpulint.analysis.state import Context, Frame, Invocation
from gpulint.analysis.values import Device, Happened, Instance, RankTest, Slots, Value, Wrap, Wrapper


class Event(Struct, eq=False):
    site: Site
    frame: Frame
    context: Context
    process: Slots
    """What the process has done by the end of its program; see `Process`."""


class Process:
    """The keys of `Event.process`."""

    MASK = "mask"
    CUDA_STARTED = "cuda started"
    GROUP = "process group"
    NCCL = "NCCL group"
    ALONE = "group of one"
    OWNER_GROUP = "process group started by the constructor"
    FRAMEWORK = "framework"
    DEVICE_SELECTED = "device selected"
    SPAWNED = "spawned"
    SEEDED_BY_RANK = "seeded by rank"
    STARTED_CHILD = "started a child after setting the mask"
    MASK_WRITTEN = "set the mask, in time or not"
    TRAINED = "ran a backward pass"
    TESTED_RANK = "tested its rank"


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
    visible: dict[str, Value] = {}
    """The local variables just before."""
    meets: list[Value] = []
    """The tensors and layers that it is later combined with."""
    needed_on_host: bool = False
    module_is_unplaced: bool = False
    """A script calls the method of a module that it has not moved yet."""


class DiscardedMove(Event):
    """`x.to(...)` or `x.cuda()` stands as a statement."""

    subject: Value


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
    text: str = ""


class GpuChosen(Event):
    """A GPU is named by its index."""

    device: Device
    mask: Happened | None


class CurrentDeviceUsed(Event):
    group: Happened | None


class FieldRead(Event):
    """A module's attribute is read from outside its forward pass."""

    owner: Instance
    name: str


class FieldWritten(Event):
    owner: Value
    name: str
    value: Value
    in_place: bool = False
    """An item of the attribute is replaced, not the attribute itself."""


class FirstParameter(Event):
    """`next(module.parameters())`"""

    visible: dict[str, Value]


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


class Gathered(Event):
    """What a DataParallel replica returns."""

    wrap: Wrap
    result: Value


class WrapperAttribute(Event):
    wrapper: Wrapper
    name: str
    computes: bool = False
    """It is called on data while gradients are on."""


class Bypass(Event):
    """A wrapped model computes without its wrapper."""

    wrap: Wrap
    unwrapped_at: Site | None
    method: str | None
    """None for a call of the model or its `forward`."""
    call: Invocation
    result: Value


class ScalarUse(Event):
    """`backward()` or `item()`."""

    method: str
    value: Value


class MaskSet(Event):
    value: Value
    value_site: Site
    cuda_started: Happened | None


class OptionDeclared(Event):
    flags: list[str]
    call: Invocation


class Saved(Event):
    content: Value | None
    path: Value
    group: Happened | None


class Loaded(Event):
    call: Invocation


class StateTaken(Event):
    """`state_dict()` is called on a wrapper."""


class StateLoaded(Event):
    target: Value
    state: Value
    call: Invocation


class Collective(Struct, eq=False):
    operation: str
    site: Site
    context: Context
    """That of the first call in `through`, if there is one; likewise `frame`."""
    frame: Frame
    sure: bool = True
    """False for a subgroup's, or one known by its name alone: it can match another but is never reported."""
    through: tuple[Site, ...] = ()
    """The calls that lead to it, outermost first."""
    wrap: Wrap | None = None
    optional: bool = False
    """A function on the way performs it only under a test whose answer is unknown."""


class Split(Event):
    """Ranks part ways at a test."""

    test: RankTest
    passing: list[Collective]
    """Performed only where the test holds."""
    failing: list[Collective]
    exit: str | None = None
    """How one side leaves early."""
    exit_site: Site | None = None
    is_possible: bool = False
    """That side leaves only if a further test says so."""


class GroupStarted(Event):
    is_nccl: bool


class HostCollective(Event):
    """A collective is handed a tensor that is on the CPU."""

    tensor: Value
    group: Happened | None
    framework: bool


class Iteration(Event):
    """A loop over a data loader."""

    loader: Value
    collectives: list[Collective]
    trains: bool


class Constructed(Event):
    """A library object that a rule cares about: a sampler or a trainer."""

    instance: Instance
    call: Invocation


class EpochSet(Event):
    receiver: Value
    is_constant: bool


class EarlyDeviceRead(Event):
    """A LightningModule reads `self.device` while it is being built."""

    device: Device
