"""What the analysis can know about a value. Values compare by identity."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum, auto
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct, field

from gpulint.analysis.sites import Site
from gpulint.analysis.traits import NO_MARKS, Mark, Marks, Trait
from gpulint.knowledge.distributed import Parallel, Scope
from gpulint.syntax import nodes

if TYPE_CHECKING:
    from gpulint.analysis.classes import Class
    from gpulint.analysis.events import Placement
    from gpulint.analysis.state import Context, Frame, Invocation, Namespace


class Slots(dict[str, "Value"]):
    """Variables or fields. `born` tells a branch whether they existed before it, and so need merging after it."""

    __slots__ = ("born",)
    born: int


def new_slots(born: int = 0) -> Slots:
    slots = Slots()
    slots.born = born
    return slots


class Value(Struct, eq=False, kw_only=True):
    marks: Marks = NO_MARKS
    device: Device | None = None
    """Where it lives, if it is a tensor."""

    def marked(self, trait: Trait) -> list[Mark]:
        found = [mark for mark in self.marks if mark.trait is trait]
        return sorted(found, key=lambda mark: mark.site.span) if len(found) > 1 else found


class Const(Value):
    value: bool | int | float | str | None
    site: Site | None = None
    sure: bool = True
    """False for a default, or for something that other code may change."""


class Likely(Value):
    """A test with a known answer in a multi-GPU run. The other answer is a fallback."""

    holds: bool


class Count(Value):
    """The number of GPUs or processes."""


class Number(Value):
    """A plain number or a size."""


class Rank(Value):
    scope: Scope
    site: Site


class RankTest(Value):
    """A test on which ranks disagree."""

    site: Site
    scope: Scope
    main: bool | None
    """True if it holds on the main process only, False if on the others only, None for any other split."""
    sure: bool = True
    """False if an unknown setting can make all ranks agree."""
    cause: Mark | None = None
    """Set if it is each rank's own data or clock that decides."""


class Kind(Enum):
    CPU = auto()
    CUDA = auto()
    INPUT = auto()
    """Wherever a function's argument is."""
    MODEL = auto()
    """Wherever the module's weights are."""
    ELSEWHERE = auto()
    """Moved to a device that the analysis does not know."""


class Input(Struct, eq=False):
    """What a function reveals about a value that it was handed. Complete only once the function has run."""

    name: str
    parent: Input | None = None
    """The caller's argument that it came from."""
    primary: bool = False
    """The first argument of `forward`."""
    tensor_in: list[Context] = []
    """Where it was used as only a tensor can be."""
    given_tensor: bool = False
    """This caller passed a tensor. Others may not."""
    is_part: bool = False
    """It is an item of its parent."""
    holds_tensors: bool = False
    shaped: bool = False
    on_device: bool = False
    feeds_layer: bool = False
    handed_on: bool = False
    """Given to code that may be what brings it to the GPU."""
    moved: bool = False
    on_host: bool = False


class Device(Value):
    kind: Kind
    index: Value | None = None
    """None for the current GPU."""
    site: Site | None = None
    """Where it is spelled out."""
    sure: bool = True
    borrowed: bool = False
    """Read from a tensor or module, not chosen here."""
    source: Input | None = None
    part: Input | None = None
    """The item of `source` that it belongs to. A dict's or tuple's items need not share a device."""
    placements: tuple[Placement, ...] = ()

    @property
    def number(self) -> int | None:
        value = self.index.value if isinstance(self.index, Const) else None
        return value if self.kind is Kind.CUDA and type(value) is int else None

    def __str__(self) -> str:
        if self.kind is Kind.CPU:
            return "the CPU"
        return "a GPU" if self.number is None else f"GPU {self.number}"


ELSEWHERE = Device(Kind.ELSEWHERE)
MODEL = Device(Kind.MODEL)


class Tensor(Value):
    scalar: bool | None = None
    """Whether it has no dimensions."""
    sure: bool = True
    """False if on some path it is no tensor."""
    registered: bool = False
    """A parameter or buffer."""
    trainable: bool = False
    stored: Stored | None = None
    is_buffer: bool = False


class Stored(NamedTuple):
    """The plain attribute that a tensor, layer or function was read from."""

    owner: Instance
    name: str
    site: Site


class Thing(Value):
    """Any other object. Its identity and the attributes stored on it are still followed."""

    slots: Slots | None = None
    handed: Input | None = None
    """Collects the evidence that it is a tensor. Without one, it is a tensor if its device's source is."""
    template: str | None = None
    """A string, with `{}` for its unknown parts."""
    array: bool = False
    """From NumPy."""

    @property
    def fields(self) -> Mapping[str, Value]:
        return self.slots if self.slots is not None else {}


class Instance(Thing):
    """An object of a known class: the project's (`cls`) or a library's (`library`)."""

    site: Site | None = None
    cls: Class | None = None
    library: str = ""
    is_module: bool = False
    built_with: Invocation | None = None
    unbuilt: Context | None = None
    """Set while `__init__` has not been run: most layers are never looked into."""
    generic: bool = False
    """Made by the analysis to stand for any instance."""
    maker: Instance | None = None
    """The object whose method made it, directly or through plain functions."""
    guard: RankTest | None = None
    """Holds on the ranks that have made it."""
    parent: Instance | None = None
    children: list[Value] = []
    """The contents of a `Sequential` or another container."""
    assigned: dict[str, Site] = {}
    escaped: bool = False
    """Passed to code that the analysis cannot see."""

    @property
    def layer(self) -> str:
        return self.library.removeprefix("torch.nn.") if self.is_module else ""


class Wrap(Struct, eq=False):
    """One construction of a parallel wrapper."""

    kind: Parallel
    site: Site
    inner: Value
    call: Invocation
    context: Context
    cls: Class | None = None
    slots: Slots = field(default_factory=new_slots)


class Wrapper(Value):
    wrap: Wrap
    only_if: tuple[Site, ...] = ()
    """The tests that decide whether the model is wrapped at all."""
    alternatives: bool = False
    """Another branch wraps it another way."""


class Unwrapped(Value):
    """The model inside a wrapper."""

    wrap: Wrap
    site: Site


class Weights(Value):
    """A `state_dict()`."""

    owner: Value
    site: Site


class Checkpoint(Value):
    """What `torch.load` returned, or a part of it."""

    path: Value
    keys: tuple[str, ...] = ()


class Items(Value):
    """A list, tuple or set."""

    items: list[Value]
    exact: bool = True
    """False if `items` only samples the contents."""
    site: Site | None = None


class Entries(Value):
    """A dict."""

    slots: Slots
    others: list[Value] = []
    """Values under keys that are not known."""
    site: Site | None = None


class Function(Value):
    node: nodes.FunctionDef
    namespace: Namespace
    closure: Frame | None = None
    owner: Class | None = None
    receiver: Value | None = None
    stored: Stored | None = None
    undecorated: bool = False


class Partial(Value):
    function: Value
    call: Invocation


class ClassValue(Value):
    cls: Class


class Super(Value):
    receiver: Value
    after: Class


class Imported(Value):
    """An import that has not been looked up yet."""

    name: str
    importer: str


class Package(Value):
    """A module or package of the project."""

    name: str
    importer: str
    path: str | None


class Library(Value):
    """Something outside the project, by its dotted name."""

    name: str


EXIT = Library("<exit>")
"""What a call returns if it ends the process."""


class Either(Value):
    options: tuple[Value, ...]
    present_if: RankTest | None = None
    """Set if it is None on the ranks that fail this test."""


class Happened(Value):
    """Something that the process has done, on some path."""

    site: Site
    detail: Value | None = None


def options_of(value: Value) -> tuple[Value, ...]:
    return value.options if isinstance(value, Either) else (value,)


def contents_of(value: Value) -> list[Value]:
    if isinstance(value, Items):
        return value.items
    if isinstance(value, Entries):
        return [*value.slots.values(), *value.others]
    return []


def is_none(value: Value | None) -> bool:
    return value is None or (isinstance(value, Const) and value.value is None)


def is_unknown(value: Value) -> bool:
    return type(value) is Thing


def text_of(value: Value | None) -> str | None:
    return value.value if isinstance(value, Const) and isinstance(value.value, str) else None


def integer_of(value: Value | None) -> int | None:
    return value.value if isinstance(value, Const) and type(value.value) is int else None


def gpu_number_of(value: Value) -> int | None:
    return value.number if isinstance(value, Device) else integer_of(value)


def bare(value: Value) -> Value:
    """The model itself, from any view of it."""
    while isinstance(value, (Wrapper, Unwrapped)):
        value = value.wrap.inner
    return value
