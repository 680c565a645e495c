"""A value is all the things that an expression may be, and the marks of what it was computed from."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple, TypeVar

from gpulint.migrate.tracing.domain.marks import NO_MARKS, Forward, Mark, Marks, SomeLayers, Weights, Word, only
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_WORDS = re.compile(r"[^\W\d_]{2,}")
_MOST_CONSTANTS = 12


class Thing:
    pass


T = TypeVar("T", bound=Thing)


@dataclass(frozen=True)
class Opaque(Thing):
    """A tensor, a string, or anything else that is not followed."""


@dataclass(frozen=True)
class Constant(Thing):
    value: bool | int | float | str | None
    site: Site | None = None
    is_setting: bool = False
    """Users edit it, so it decides no test."""


@dataclass(frozen=True)
class Computed(Thing):
    """The result of plain arithmetic. Its place tells it from others."""

    site: Site


@dataclass(frozen=True)
class Option(Thing):
    """A command-line option or an entry of a configuration file, or all of them."""

    path: tuple[str, ...]
    parsed_at: Site | None = None
    """The `parse_args` call."""


@dataclass(frozen=True)
class Library(Thing):
    name: str


@dataclass(frozen=True)
class Package(Thing):
    """A module or folder of the project, as `importer` names it."""

    name: str
    importer: str


class Value(NamedTuple):
    things: tuple[Thing, ...] = (Opaque(),)
    marks: Marks = NO_MARKS

    def all_of(self, kind: type[T]) -> list[T]:
        return [thing for thing in self.things if isinstance(thing, kind)]

    def objects(self, *kinds: Kind) -> list[Object]:
        return [thing for thing in self.things if isinstance(thing, Object) and thing.kind in kinds]

    @property
    def constant(self) -> Constant | None:
        """Set if the value is always the same literal."""
        found = self.all_of(Constant)
        is_one = found and len(found) == len(self.things) and all(each.value == found[0].value for each in found)
        return found[-1] if is_one else None

    @property
    def text(self) -> str | None:
        constant = self.constant
        return constant.value if constant and isinstance(constant.value, str) else None

    def marked(self, marks: Iterable[Mark]) -> Value:
        return Value(self.things, self.marks.union(marks))


UNKNOWN = Value()
NOTHING = Value(())
"""Of a name that is not bound, or a call that does not return."""
NONE = Value((Constant(None),))
Cells = dict[object, Value]
REST = object()
"""The key of a container's or an object's entries whose own keys are not known."""


def one(thing: Thing, marks: Marks = NO_MARKS) -> Value:
    return Value((thing,), marks)


def opaque(marks: Iterable[Mark]) -> Value:
    return Value(marks=frozenset(marks))


@dataclass(eq=False)
class Frame:
    module: nodes.Module
    names: Cells
    outer: Frame | None = None
    """The function or module around it."""
    function: Function | None = None
    declared: dict[str, Cells] = field(default_factory=dict)
    returned: list[Value] = field(default_factory=list)
    yielded: list[Value] = field(default_factory=list)
    is_generator: bool = False


@dataclass(eq=False)
class Class(Thing):
    site: Site
    bases: list[Value]
    members: Cells

    @property
    def ancestry(self) -> list[Class]:
        inherited = [each for base in self.bases for cls in base.all_of(Class) for each in cls.ancestry]
        return [self, *reversed(dict.fromkeys(reversed(inherited)))]

    @property
    def library_bases(self) -> list[str]:
        bases = (base for cls in self.ancestry for base in cls.bases)
        return [each.name for base in bases for each in base.all_of(Library)]


@dataclass(frozen=True)
class Function(Thing):
    site: Site
    closure: Frame
    owner: Class | None = None
    receiver: Thing | None = None
    given: tuple[Value, ...] = ()
    """The arguments of `functools.partial`, likewise `given_by_name`."""
    given_by_name: tuple[tuple[str, Value], ...] = ()

    @property
    def node(self) -> nodes.FunctionDef:
        assert isinstance(self.site.node, nodes.FunctionDef)
        return self.site.node


class Kind(Enum):
    INSTANCE = "instance"
    MODULE = "module"
    """An `nn.Module`, of the project's or of torch's."""
    FOREIGN = "foreign"
    """Made by other libraries, or by code that cannot be followed. It may be a network."""
    WEIGHT = "weight"
    """A parameter or a buffer."""
    SEQUENCE = "sequence"
    MAPPING = "mapping"
    SET = "set"
    STREAM = "stream"
    """An iterator."""
    LOADER = "loader"
    GENERATOR = "generator"
    """Of random numbers."""


CONTAINERS = (Kind.SEQUENCE, Kind.MAPPING, Kind.SET, Kind.STREAM)


@dataclass(eq=False)
class Object(Thing):
    kind: Kind
    site: Site
    name: str = ""
    """Of the library's class or function that made it."""
    cls: Class | None = None
    fields: Cells = field(default_factory=dict)
    arguments: dict[int | str, Value] = field(default_factory=dict)
    made: Any = None
    """The moment, for an instance or a foreign object."""
    is_network: bool = False
    """Whether a foreign object has been used as a module is."""

    @property
    def is_module(self) -> bool:
        return self.kind is Kind.MODULE or self.is_network


@dataclass(frozen=True)
class Part(Thing):
    """Some of a module's parameters or layers, as `parameters()` or `modules()` gives them."""

    owner: Object
    taken_at: Site


@dataclass(frozen=True)
class Wrapped(Thing):
    """A module in the wrapper that the conversion is trying out."""

    module: Object


@dataclass(frozen=True)
class Super(Thing):
    receiver: Thing
    after: Class


def union(values: Iterable[Value]) -> Value:
    things: dict[Thing, None] = {}
    marks = NO_MARKS
    for value in values:
        things.update(dict.fromkeys(value.things))
        marks = marks | value.marks if marks else value.marks
    if len(things) > _MOST_CONSTANTS and sum(isinstance(each, Constant) for each in things) > _MOST_CONSTANTS:
        things = {Opaque() if isinstance(each, Constant) else each: None for each in things}
    return Value(tuple(things), marks)


def either(values: Iterable[Value]) -> Value:
    """The union of alternatives, of which one holds."""
    choices = [each for each in values if each.things]
    if len(choices) == 1:
        return choices[0]
    joined = union(choices)
    differ = joined.marks and len({only(each.marks, Weights, Forward) for each in choices}) > 1
    return joined.marked([SomeLayers()]) if differ else joined


def contents(value: Value) -> Iterator[Value]:
    """The value, and all that its containers hold."""
    pending, seen = [value], set()
    while pending:
        yield (each := pending.pop())
        for container in each.objects(*CONTAINERS):
            if container not in seen:
                seen.add(container)
                pending += container.fields.values()


def marks_in(*values: Value) -> Marks:
    marks = NO_MARKS
    for value in values:
        marks = marks | value.marks if marks else value.marks
        if value.things is not UNKNOWN.things and value.objects(*CONTAINERS):
            marks = marks.union(*(each.marks for each in contents(value)))
    return marks


def things_in(*values: Value) -> list[Thing]:
    return list(dict.fromkeys(thing for value in values for each in contents(value) for thing in each.things))


def words_in(*values: Value) -> Marks:
    """Those of their strings and options, which a path made from them keeps."""
    found: list[str] = []
    for thing in things_in(*values):
        if isinstance(thing, Constant) and isinstance(thing.value, str):
            found += _WORDS.findall(re.sub(r"%[\d.]*[a-z]|{[^{}]*}", " ", thing.value))
        elif isinstance(thing, Option):
            found.append(".".join(("", *thing.path)))
    return frozenset(map(Word, found))


def tree_of(root: Object) -> list[Object]:
    """A module, and the modules and weights that it holds at any depth."""
    found = {root: None}
    pending = [root]
    while pending:
        for thing in things_in(*pending.pop().fields.values()):
            member = thing.owner if isinstance(thing, Part) else thing.module if isinstance(thing, Wrapped) else thing
            if isinstance(member, Object) and member not in found and (member.is_module or member.kind is Kind.WEIGHT):
                found[member] = None
                pending.append(member)
    return list(found)


def modules_in(value: Value) -> list[Object]:
    things = (each.module if isinstance(each, Wrapped) else each for each in value.things)
    return [each for each in things if isinstance(each, Object) and each.kind in (Kind.MODULE, Kind.FOREIGN)]
