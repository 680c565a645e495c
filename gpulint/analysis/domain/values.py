"""What the analysis can know about a value. Values compare by identity."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from enum import Enum, IntEnum, auto
from itertools import count
from typing import TypeVar, final

from msgspec import Struct, field

from gpulint.analysis.domain.traits import NO_MARKS, Mark, Marks, Trait
from gpulint.libraries.torch.distributed import RankScope
from gpulint.semantic.project import Decorated
from gpulint.semantic.resolution import Global, Importable
from gpulint.syntax.sites import Site

K = TypeVar("K")


class Status(Enum):
    """What is known of an object apart from its attributes."""

    PLACE = auto()
    """The device of a module."""
    WRAPPER = auto()
    FROZEN = auto()
    """None of its parameters is trained."""
    IS_MODULE = auto()
    """It was put in training mode or asked for its parameters, so it is a module whatever made it."""
    LAYERS_SHARDED = auto()
    """Fabric has put FSDP around its layers, so they gather their weights for its state."""

    __hash__ = object.__hash__


class Slots(dict[K, "Value"]):
    """Variables or fields. `born` tells a branch whether they existed before it, and so need merging after it."""

    __slots__ = ("born", "status")
    born: int
    status: Slots[Status] | None

    @classmethod
    def made_at(cls, born: int = 0) -> Slots[K]:
        slots: Slots[K] = cls()
        slots.born, slots.status = born, None
        return slots


class Certainty(IntEnum):
    GUESSED = 0
    """From a name. It supports no error and no safe fix."""
    DEFAULT = 1
    """Holds unless an option, a caller or another path says otherwise."""
    PROVED = 2


def proved_if(condition: bool) -> Certainty:
    return Certainty.PROVED if condition else Certainty.DEFAULT


class Condition(Struct, eq=False):
    """One test on the way to a line."""

    site: Site
    value: Value
    holds: bool
    outer: Condition | None
    frame: object
    """The run of a function that made the test. Only its identity matters."""
    left_behind: bool = False
    """The other branch has returned or raised, so this line is not inside the `if`."""
    by_raising: bool = False


class Route(Struct, eq=False):
    """The tests and `try` blocks on the way to a line."""

    condition: Condition | None = None
    caught: frozenset[type[BaseException]] = frozenset()
    """The built-in exceptions that a handler around it swallows."""
    fallback: bool = False
    """Not reached in a multi-GPU run."""
    assumed_start: Site | None = None
    """The function that the analysis has called itself, for want of a caller, or the class of such a method."""

    @property
    def is_assumed(self) -> bool:
        return self.assumed_start is not None

    def conditions(self) -> Iterator[Condition]:
        condition = self.condition
        while condition is not None:
            yield condition
            condition = condition.outer

    @property
    def is_optional(self) -> bool:
        """Whether a test that the analysis cannot answer may keep every run away."""
        return any(
            not each.left_behind and not isinstance(each.value, (Likely, RankTest)) for each in self.conditions()
        )

    def catches(self, failure: type[BaseException]) -> bool:
        return any(issubclass(failure, each) for each in self.caught)


next_serial = count().__next__


class Occurrence(Struct, eq=False):
    """Something that happened in a trace. Values remember their placements in this form."""

    serial: int
    """Counts up in the order of the trace."""
    site: Site


class Value(Struct, eq=False, kw_only=True):
    marks: Marks = NO_MARKS
    device: Device | None = None
    """Where it lives, if it is a tensor."""
    certainty: Certainty = Certainty.PROVED

    @property
    def sure(self) -> bool:
        return self.certainty is Certainty.PROVED

    @property
    def is_guessed(self) -> bool:
        return self.certainty is Certainty.GUESSED

    def marked(self, trait: Trait) -> list[Mark]:
        found = [mark for mark in self.marks if mark.trait is trait]
        return sorted(found, key=lambda mark: mark.site.span) if len(found) > 1 else found


@final
class Const(Value):
    value: bool | int | float | str | None
    site: Site | None = None


@final
class Likely(Value):
    """A test with a known answer in a multi-GPU run. The other answer is a fallback."""

    holds: bool


@final
class Count(Value):
    """The number of GPUs or processes."""

    of_gpus: bool = False
    """It is `device_count()` itself."""


@final
class Number(Value):
    """A plain number or a size."""


@final
class Rank(Value):
    scope: RankScope
    site: Site
    modulus: int | None = None
    """Set if it is the remainder of a rank by this number."""


FIRST_RANKS = frozenset(range(64))


@final
class RankTest(Value):
    """A test on which ranks disagree."""

    site: Site
    scope: RankScope
    main: bool | None
    """True if it holds on the main process only, False if on the others only, None for any other split."""
    always_splits: bool = True
    """False if an unknown setting can make all ranks agree."""
    cause: Mark | None = None
    """Set if it is not the rank that decides, but something else that differs between ranks."""
    passed_by: frozenset[int] | None = None
    """Those of `FIRST_RANKS` on which it holds, if the code spells that out."""
    main_may_follow: bool = False
    """A further test may send the main process the same way as the others, as in `rank == 0 and verbose`."""


class Kind(Enum):
    CPU = auto()
    CUDA = auto()
    INPUT = auto()
    """Wherever a function's argument is."""
    MODEL = auto()
    """Wherever the module's weights are."""
    ELSEWHERE = auto()
    """Moved to a device that the analysis does not know."""

    __hash__ = object.__hash__


_INPUT_SERIALS = count()


class Input(Struct, eq=False):
    """What a function reveals about a value that it was handed. Complete only once the function has run."""

    name: str
    parent: Input | None = None
    """The caller's argument that it came from."""
    primary: bool = False
    """The first argument of `forward`."""
    tensor_in: list[Route] = []
    """Where it was used as only a tensor can be."""
    given_tensor: bool = False
    """This caller passed a tensor. Others may not."""
    is_part: bool = False
    """It is an item of its parent."""
    items: dict[object, Input] = {}
    """By constant index."""
    holds_tensors: bool = False
    shaped: bool = False
    is_size: bool = False
    """It tells a factory how many items to make."""
    on_device: bool = False
    meets_gpu: bool = False
    """It is combined, unmoved, with weights or with a tensor that is on a GPU. Unlike `on_device`, no guess sets it."""
    feeds_layer: bool = False
    """Given to a layer whose code was not followed."""
    handed_on: bool = False
    """Given to code that may be what brings it to the GPU."""
    moved: bool = False
    on_host: bool = False
    serial: int = field(default_factory=_INPUT_SERIALS.__next__)


@final
class Device(Value):
    kind: Kind
    index: Value | None = None
    """None for the current GPU."""
    site: Site | None = None
    """Where it is spelled out."""
    borrowed: bool = False
    """Read from a tensor or module, not chosen here."""
    source: Input | None = None
    part: Input | None = None
    """The item of `source` that it belongs to. A dict's or tuple's items need not share a device."""
    placements: tuple[Occurrence, ...] = ()
    is_source: bool = False
    """It is wherever `source` is, as an `INPUT` always is, though this caller has shown more."""

    @property
    def is_handed(self) -> bool:
        return self.source is not None and (self.kind is Kind.INPUT or self.is_source)

    @property
    def number(self) -> int | None:
        value = self.index.value if type(self.index) is Const else None
        return value if self.kind is Kind.CUDA and type(value) is int else None

    def __str__(self) -> str:
        if self.kind is Kind.CPU:
            return "the CPU"
        return "a GPU" if self.number is None else f"GPU {self.number}"


ELSEWHERE = Device(Kind.ELSEWHERE)
MODEL = Device(Kind.MODEL)


class Thing(Value):
    """Any other object. Its identity and the attributes stored on it are still followed."""

    slots: Slots[str] | None = None
    handed: Input | None = None
    """Collects the evidence that it is a tensor. Without one, it is a tensor if its device's source is."""
    template: str | None = None
    """A string, with `{}` for its unknown parts."""
    array: bool = False
    """From NumPy."""
    from_outside: bool = False
    """The trace has not seen it made: an option, or what an unknown caller passes. Only then may its name be asked."""

    def status(self, which: Status) -> Value | None:
        return self.slots.status.get(which) if self.slots is not None and self.slots.status else None

    @property
    def fields(self) -> Mapping[str, Value]:
        return self.slots if self.slots is not None else {}


@final
class Checkpoint(Value):
    """What `torch.load` returned, or a part of it."""

    path: Value
    keys: tuple[str, ...] = ()
    renamed: bool = False
    """Code may have changed its keys."""


@final
class Items(Value):
    """A list, tuple or set."""

    items: list[Value]
    exact: bool = True
    """False if `items` only samples the contents."""
    site: Site | None = None
    every_gpu: bool = False
    """It is `range(device_count())`."""


@final
class Entries(Value):
    """A dict."""

    slots: Slots[str]
    others: list[Value] = []
    """Values under keys that are not known."""
    site: Site | None = None
    is_complete: bool = False
    """It is a function's `**kwargs`, and no code that the trace has missed can have added to it."""
    removed: dict[str, Value] = {}
    """The unknown that stands under each key that some path has removed. A branch can undo and merge that."""
    removals: int = 0


class Imported(Value):
    """An import that has not been looked up yet."""

    name: str
    importer: str


@final
class Package(Value):
    """A module or package of the project."""

    target: Importable


@final
class Members(Value):
    """A module's `__dict__`, or `globals()`."""

    owner: Value


@final
class Registry(Value):
    """A global that decorators fill."""

    target: Global
    entries: list[Decorated]


@final
class Library(Value):
    """Something outside the project, by its dotted name."""

    name: str
    others: frozenset[str] = frozenset()
    """What it is on other paths, with "?" for anything unknown."""


@final
class Exited(Value):
    """What a call returns if it ends the process."""


@final
class Either(Value):
    options: tuple[Value, ...]
    present_if: RankTest | None = None
    """Set if it is None on the ranks that fail this test."""
    is_unbound: bool = False
    """On those ranks the variable or field that holds it does not exist at all."""


class Happened(Value):
    """Something that the process has done, on some path."""

    site: Site
    detail: Value | None
    route: Route


def options_of(value: Value) -> tuple[Value, ...]:
    return value.options if type(value) is Either else (value,)


def contents_of(value: Value) -> list[Value]:
    if type(value) is Items:
        return value.items
    if type(value) is Entries:
        return [*value.slots.values(), *value.others]
    return []


def is_none(value: Value | None) -> bool:
    return value is None or (type(value) is Const and value.value is None)


def is_surely_true(value: Value | None) -> bool:
    return type(value) is Const and value.sure and bool(value.value)


def is_surely_false(value: Value | None) -> bool:
    return type(value) is Const and value.sure and not value.value


def is_same_object(a: Value, b: Value) -> bool:
    return a is b or (isinstance(a, Thing) and isinstance(b, Thing) and a.slots is not None and a.slots is b.slots)


def is_unknown(value: Value) -> bool:
    return type(value) is Thing


def text_of(value: Value | None) -> str | None:
    return value.value if type(value) is Const and isinstance(value.value, str) else None


def integer_of(value: Value | None) -> int | None:
    return value.value if type(value) is Const and type(value.value) is int else None


def gpu_number_of(value: Value) -> int | None:
    return value.number if isinstance(value, Device) else integer_of(value)
