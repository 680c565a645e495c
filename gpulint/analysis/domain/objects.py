"""Values with an identity: modules, their wrappers and their tensors, and the circumstances they are used in."""

from __future__ import annotations

from typing import NamedTuple, final

from msgspec import Struct, field

from gpulint.analysis.domain.values import Condition, RankTest, Route, Thing, Value, next_serial
from gpulint.libraries.strategy import Strategy
from gpulint.semantic.hierarchy import UNKNOWN_BASE, Class
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


class Context(Route):
    """Where and how a line runs."""

    guard: RankTest | None = None
    """The test that holds on the ranks that get here."""
    no_grad: bool = False
    replica: Wrap | None = None
    captured: Stored | None = None
    """Inside a function that a replica shares with the original module."""
    device_selected: bool = False
    """Inside `with torch.cuda.device(...)`."""
    default_device_set: bool = False
    """Inside `with torch.device(...)`."""
    on_meta: bool = False
    """That device is `"meta"`."""
    unsynced: Site | None = None
    """The `no_sync()` or `join()` of the `with` around it."""
    loops: int = 0


class Invocation(Struct, eq=False):
    """A call with its arguments evaluated."""

    site: Site
    arguments: list[Value] = []
    keywords: dict[str, Value] = {}
    open: bool = False
    """`*args` or `**kwargs` may hold more."""
    spread: tuple[Value, ...] = ()
    """What stands after `**`."""

    @property
    def values(self) -> list[Value]:
        return [*self.arguments, *self.keywords.values()]

    @property
    def first(self) -> Value:
        return self.arguments[0] if self.arguments else Thing()

    def get(self, position: int | None, name: str = "") -> Value | None:
        if position is not None and position < len(self.arguments):
            return self.arguments[position]
        return self.keywords.get(name)

    def site_of(self, position: int | None, name: str = "") -> Site:
        """Where an argument is written, or else the call."""
        node = self.site.node
        if not isinstance(node, nodes.Call):
            return self.site
        return self.site.at(node.argument(len(node.arguments) if position is None else position, name) or node)


class Stored(NamedTuple):
    """The plain attribute that a tensor, layer or function was read from."""

    owner: Instance
    name: str
    site: Site


@final
class Tensor(Value):
    """It is not `sure` if on some path it is no tensor."""

    scalar: bool | None = None
    """Whether it has no dimensions."""
    registered: bool = False
    """A parameter or buffer."""
    trainable: bool = False
    stored: Stored | None = None
    is_buffer: bool = False
    parameter_of: Thing | None = None
    """Set if it stands for each of a module's `parameters()`."""


@final
class Instance(Thing):
    """An object of a known class: the project's (`cls`) or a library's (`library`)."""

    site: Site | None = None
    cls: Class | None = None
    library: str = ""
    is_module: bool = False
    built_with: Invocation | None = None
    unbuilt: Context | None = None
    """Set while `__init__` has not been run: most layers are never looked into."""
    made_in: Context | None = None
    """For an object of the project's, the way to the call of its class."""
    generic: bool = False
    """Made by the analysis to stand for any instance."""
    maker: Instance | None = None
    """The object whose method made it, directly or through plain functions."""
    guard: RankTest | None = None
    """Holds on the ranks that have made it."""
    parent: Instance | None = None
    """The module that it is registered on."""
    holder: Stored | None = None
    """For a plain object, the attribute of a module or another such object that keeps it."""
    children: list[Value] = field(default_factory=list)
    """The contents of a `Sequential` or another container."""
    assigned: dict[str, Site] = field(default_factory=dict)
    escaped: bool = False
    """Passed to code that the analysis cannot see."""
    made_at: int = field(default_factory=next_serial)
    """When it was made, in the order of events."""

    @property
    def layer(self) -> str:
        return self.library.removeprefix("torch.nn.") if self.is_module else ""


class Wrap(Struct, eq=False):
    """One construction of a parallel wrapper."""

    strategy: Strategy
    site: Site
    inner: Value
    call: Invocation
    context: Context
    cls: Class | None = None
    serial: int = 0
    fields: dict[str, Value] = {}
    """What the program has set on the wrapper itself."""
    has_unknown_fields: bool = False
    broadcasts_buffers: bool = False

    @property
    def forwards_attributes(self) -> bool:
        """Whether it hands unknown attributes on to its model, or may."""
        cls = self.cls
        if cls is not None and UNKNOWN_BASE in cls.library_bases:
            return True
        hooks = ("__getattr__", "__getattribute__")
        return self.strategy.forwards_attributes or (cls is not None and any(map(cls.defines, hooks)))


@final
class Wrapper(Value):
    wrap: Wrap
    only_if: tuple[Site, ...] = ()
    """The tests that decide whether the model is wrapped at all."""
    alternatives: bool = False
    """Another branch wraps it another way."""


@final
class Unwrapped(Value):
    """The model inside a wrapper."""

    wrap: Wrap
    site: Site


class Weights(Value):
    """A `state_dict()`."""

    owner: Value
    site: Site


@final
class ClassValue(Value):
    cls: Class
    chosen_by: tuple[Condition, ...] = ()
    """The tests by which a variable got this class and not another."""


@final
class Super(Value):
    receiver: Value
    after: Class


@final
class Partial(Value):
    function: Value
    call: Invocation


def bare(value: Value) -> Value:
    """The model itself, from any view of it."""
    while type(value) is Wrapper or type(value) is Unwrapped:
        value = value.wrap.inner
    return value


def keyword_of(made: Value | None, name: str) -> Value | None:
    """What an object's constructor was given."""
    return made.built_with.keywords.get(name) if isinstance(made, Instance) and made.built_with else None
