"""Where the analysis stands: in which module, function and branch."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from msgspec import Struct

from gpulint.analysis.sites import Site
from gpulint.analysis.values import Function, Input, Instance, RankTest, Slots, Stored, Value, Wrap
from gpulint.syntax import nodes

if TYPE_CHECKING:
    from gpulint.analysis.classes import Class


class Namespace(Struct, eq=False):
    """A module's globals. Those of an imported module are computed when first asked for."""

    module: nodes.Module
    slots: Slots
    binders: dict[str, list[nodes.Stmt]]
    """For each name, the top-level statements that bind or change it and have not run yet."""
    star_imports: list[str]
    executed: set[nodes.Stmt] = set()


class Condition(Struct, eq=False):
    """One test on the way to a line."""

    site: Site
    value: Value
    holds: bool
    outer: Condition | None
    frame: Frame
    left_behind: bool = False
    """The other branch has returned or raised, so this line is not inside the `if`."""
    by_raising: bool = False


class Context(Struct, eq=False):
    """Where and how a line runs."""

    condition: Condition | None = None
    guard: RankTest | None = None
    """The test that holds on the ranks that get here."""
    fallback: bool = False
    """Not reached in a multi-GPU run."""
    no_grad: bool = False
    replica: Wrap | None = None
    captured: Stored | None = None
    """Inside a function that a replica shares with the original module."""
    device_selected: bool = False
    """Inside `with torch.cuda.device(...)`."""
    default_device_set: bool = False
    """Inside `with torch.device(...)`."""
    tried: bool = False
    """Inside a `try` that has handlers."""
    loops: int = 0

    def conditions(self) -> Iterator[Condition]:
        condition = self.condition
        while condition is not None:
            yield condition
            condition = condition.outer


class Invocation(Struct, eq=False):
    """A call with its arguments evaluated."""

    site: Site
    arguments: list[Value] = []
    keywords: dict[str, Value] = {}
    open: bool = False
    """`*args` or `**kwargs` may hold more."""

    @property
    def values(self) -> list[Value]:
        return [*self.arguments, *self.keywords.values()]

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


class Binding(Struct):
    name: str
    offset: int
    value: Value


class Frame(Struct, eq=False):
    """One run of a function, or of a module's top level."""

    namespace: Namespace
    slots: Slots
    function: Function | None = None
    caller: Frame | None = None
    call_site: Site | None = None
    depth: int = 0
    in_model: bool = False
    """`forward`, a step hook, or something that they call."""
    inputs: dict[str, Input] = {}
    no_tensors: set[str] = set()
    """The parameters that some call in the trace fills with a number, a container or None."""
    declared: dict[str, bool] = {}
    """Names declared `global` (True) or `nonlocal`."""
    bindings: list[Binding] = []
    results: list[tuple[Value, Context]] = []
    yields: list[Value] = []

    @property
    def name(self) -> str:
        return self.function.node.name if self.function else "<module>"

    @property
    def is_entry(self) -> bool:
        """Started by the analysis, with unknown arguments, for want of a caller."""
        return self.call_site is not None and isinstance(self.call_site.node, nodes.FunctionDef)

    @property
    def receiver(self) -> Instance | None:
        """`self`, also inside a method's nested functions."""
        function = self.function
        while function is not None:
            if isinstance(function.receiver, Instance):
                return function.receiver
            function = function.closure.function if function.closure else None
        return None

    @property
    def owner(self) -> Class | None:
        return self.receiver.cls if self.receiver else None

    @property
    def builds_module(self) -> bool:
        """In a module's `__init__`, or a method that it calls."""
        receiver = self.receiver
        if receiver is None or not receiver.is_module:
            return False
        return self.name == "__init__" or bool(
            self.caller and self.caller.receiver is receiver and self.caller.builds_module
        )

    @property
    def nearest_receiver(self) -> Instance | None:
        return next((frame.receiver for frame in self.stack() if frame.receiver), None)

    def runs_same_code(self, other: Frame) -> bool:
        return self.function is not None and other.function is not None and self.function.node is other.function.node

    def stack(self) -> Iterator[Frame]:
        frame: Frame | None = self
        while frame is not None:
            yield frame
            frame = frame.caller
