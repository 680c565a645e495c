"""Where the analysis stands: in which module, function and branch."""

from __future__ import annotations

from collections.abc import Iterator
from typing import final

from msgspec import Struct

from gpulint.analysis.domain.objects import Context, Instance, Stored
from gpulint.analysis.domain.traits import NO_MARKS, Mark, Marks
from gpulint.analysis.domain.values import Condition, Input, RankTest, Slots, Value
from gpulint.semantic.effects import Callee
from gpulint.semantic.hierarchy import Class
from gpulint.semantic.scopes import ModuleScope, name_at
from gpulint.semantic.uses import Uses
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


class Namespace(Struct, eq=False):
    """A module's globals. Those of an imported module are computed when first asked for."""

    module: nodes.Module
    scope: ModuleScope
    slots: Slots[str]
    asked: set[str] = set()
    """The globals whose statements have been run on demand."""
    executed: set[nodes.Stmt] = set()


class Binding(Struct):
    offset: int
    value: Value


class Frame(Struct, eq=False):
    """One run of a function, or of a module's top level."""

    namespace: Namespace
    slots: Slots[str]
    function: Function | None = None
    caller: Frame | None = None
    call_site: Site | None = None
    depth: int = 0
    in_model: bool = False
    """`forward`, a step hook, or something that they call."""
    needs_anchors: bool = False
    """It computes on tensors and may name a GPU, so a fix will ask which of its variables share a device."""
    inputs: dict[str, Input] = {}
    no_tensors: set[str] = set()
    """The parameters that some call in the trace fills with a number, a container or None."""
    declared: dict[str, bool] = {}
    """Names declared `global` (True) or `nonlocal`."""
    bindings: dict[str, list[Binding]] = {}
    results: list[tuple[Value, Context]] = []
    yields: list[Value] = []
    yields_unevenly: Mark | None = None
    """Why ranks get different numbers of items from it."""
    draws_from: Marks = NO_MARKS
    """The shuffled loaders that it goes through as it yields."""

    @property
    def name(self) -> str:
        return self.function.node.name if self.function else "<module>"

    @property
    def function_or_module(self) -> nodes.FunctionDef | nodes.Module:
        return self.function.node if self.function else self.namespace.module

    @property
    def is_entry(self) -> bool:
        """Started by the analysis, with unknown arguments, for want of a caller."""
        return self.call_site is not None and isinstance(self.call_site.node, nodes.FunctionDef)

    @property
    def method(self) -> Frame:
        """The run of the function that this one is nested in, unless that has a `self` of its own."""
        outer = self.function.closure if self.function and self.function.receiver is None else None
        return outer.method if outer is not None and outer.function and "self" not in self.slots else self

    @property
    def receiver(self) -> Instance | None:
        """`self`, also inside a method's nested functions."""
        function = self.function
        while function is not None:
            if type(function.receiver) is Instance:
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

    def bound_later_in_loop(self, name: str, site: Site) -> list[Value]:
        """What the loops around a site go on to bind to a variable, and so may leave in it for their next pass."""
        around = site.around
        loops = [each for each in around if isinstance(each, nodes.Loop)]
        loops = [loop for loop in loops if self.function is None or loop.start > self.function.node.start]
        own = self.bindings.get(name, [])
        if not loops or any(loops[-1].start <= each.offset < loops[-1].header_end for each in own):
            return []  # the loop's own target is bound anew on each pass
        return [each.value for each in own if around[-1].start <= each.offset < loops[0].end]

    def runs_same_code(self, other: Frame) -> bool:
        return self.function is not None and other.function is not None and self.function.node is other.function.node

    @property
    def calls(self) -> list[Site]:
        """Those that led here, innermost first."""
        return [each.call_site for each in self.stack() if each.call_site is not None and not each.is_entry]

    def stack(self) -> Iterator[Frame]:
        frame: Frame | None = self
        while frame is not None:
            yield frame
            frame = frame.caller


@final
class Function(Value):
    node: nodes.FunctionDef
    namespace: Namespace
    closure: Frame | None = None
    owner: Class | None = None
    receiver: Value | None = None
    stored: Stored | None = None
    undecorated: bool = False
    guard: RankTest | None = None
    """The test of the rank that its `def` stands under."""
    chosen_by: tuple[Condition, ...] = ()
    """For a lambda, the tests of unknown outcome around it. They have held whenever it is called."""

    @property
    def site(self) -> Site:
        return Site(self.namespace.module, self.node)

    @property
    def uses(self) -> Uses:
        return self.namespace.scope.uses(self.node)

    @property
    def callee(self) -> Callee:
        """As the call graph knows it."""
        return Callee(self.site, (self.receiver.cls if isinstance(self.receiver, Instance) else None) or self.owner)

    def has_decorator(self, *wanted: str) -> bool:
        return any(name_at(self.site.at(each)) in wanted for each in self.node.decorators)
