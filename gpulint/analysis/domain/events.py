"""What the analysis saw happen. Rules read these once a module's whole trace is complete."""

from __future__ import annotations

from enum import Enum, auto
from typing import Literal, cast

from msgspec import Struct, field

from gpulint.analysis.domain.frames import Frame, Function
from gpulint.analysis.domain.objects import Context, Instance, Invocation, Wrap, Wrapper
from gpulint.analysis.domain.values import Device, Happened, Occurrence, RankTest, Slots, Value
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


class Moved(Event):
    """Any `.to`, `.cuda` or `.cpu`, also to a borrowed device, which is no placement; or a module's `type`."""

    subject: Value


class TypeUsed(Event):
    """A tensor is made with, or given, a type that is kept in a variable."""

    type: Value


class Called(Event):
    """A forward pass, or a function that may name a GPU, gets its arguments, whether or not the call is followed."""

    function: Function
    arguments: dict[str, Value]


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
    is_called: bool = False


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


class Backward(Event):
    loss: Value
    has_gradient: bool


class GradientsSpent(Event):
    """An optimizer steps, or clears the gradients."""

    steps: bool


class NumberTaken(Event):
    """`item()` or `float()`."""

    value: Value


class Escaped(Event):
    """A wrapper is given to code that the analysis cannot see."""

    wrap: Wrap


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
    api: str
    subject: Value | None = None
    """The object whose method writes."""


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
    reportable: bool = True
    """False for a subgroup's, or one known by its name alone: it can match another but is never reported."""
    through: tuple[Site, ...] = ()
    """The calls that lead to it, outermost first."""
    wrap: Wrap | None = None
    optional: bool = False
    """A function on the way performs it only under a test whose answer is unknown."""
    only_under: str = ""
    """The way of sharding, used or offered by the project, without which it does not communicate."""

    @property
    def is_by_wrapper(self) -> bool:
        return self.wrap is not None or self.operation == "backward"

    @property
    def exchanges_values(self) -> bool:
        return not self.is_by_wrapper and self.operation not in ("barrier", "new_group")


UNNAMED_COLLECTIVE = "some collective"
Exit = Literal["return", "break", "continue", "raise"]


class Split(Event):
    """Ranks part ways at a test."""

    test: RankTest
    passing: list[Collective]
    """Performed only where the test holds."""
    failing: list[Collective]
    exit: Exit | None = None
    """How one side leaves early."""
    exit_site: Site | None = None
    is_possible: bool = False
    """That side leaves only if a further test says so."""
    is_loop: bool = False
    """The test is whether a loop has items left."""


class Exchanged(Event):
    """Ranks exchange values, or may. Barriers and what wrappers do by themselves do not count."""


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


class Reason(Enum):
    """Why a call into the project was not followed."""

    STEPS = "was reached after the budget of statements had run out"
    DEPTH = "was nested too deeply"
    REPEATS = "had already run with as many other arguments as the budget allows"
    RECURSION = "is recursive"
    IRRELEVANT = "and its arguments do not concern devices or ranks"

    @property
    def is_budget(self) -> bool:
        return self in (Reason.STEPS, Reason.DEPTH, Reason.REPEATS)


class NotFollowed(Event):
    function: Function
    reason: Reason
    may_matter: bool
    """It was given, or may do, something that rules ask about."""

    @property
    def explanation(self) -> str:
        return f"`{self.function.node.name}` {self.reason.value}"
