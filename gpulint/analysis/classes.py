"""The project's classes: their ancestry and members."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from gpulint.analysis.flow import Flow
from gpulint.analysis.searching import called_names
from gpulint.analysis.sites import Site
from gpulint.analysis.state import Context, Frame
from gpulint.analysis.values import ClassValue, Function, Library, Thing, Value, options_of
from gpulint.knowledge import frameworks, layers
from gpulint.knowledge.distributed import WRAPPERS, Parallel
from gpulint.knowledge.frameworks import OTHER_FRAMEWORKS
from gpulint.knowledge.names import canonical
from gpulint.syntax import nodes

_PLAIN_BASES = frozenset({"object", "abc.ABC", "typing.Generic", "typing.Protocol"})


class Class:
    def __init__(self, flow: Flow, node: nodes.ClassDef) -> None:
        self._flow = flow
        self._frame = flow.frame
        self._values: dict[str, Value] = {}
        self._linearizing = False
        self.node = node
        self.name = node.name
        self.site = flow.site(node)

    @cached_property
    def members(self) -> dict[str, nodes.FunctionDef | nodes.Assign]:
        members: dict[str, nodes.FunctionDef | nodes.Assign] = {}
        for statement in nodes.statements_in_scope(self.node.body):
            if isinstance(statement, nodes.FunctionDef):
                if not any(nodes.last_name(each) in ("setter", "deleter") for each in statement.decorators):
                    members[statement.name] = statement
            elif isinstance(statement, nodes.Assign):
                members.update({each.id: statement for each in statement.targets if isinstance(each, nodes.Name)})
        return members

    @cached_property
    def _bases(self) -> list[Value]:
        with self._flow.out_of_order(self._frame, Context()):
            return [options_of(self._flow.evaluate(base))[0] for base in self.node.bases]

    @cached_property
    def ancestry(self) -> list[Class]:
        """The class and those of its bases that are in the project, in lookup order."""
        order = [self]
        self._linearizing = True
        for base in self._bases:
            if isinstance(base, ClassValue) and not base.cls._linearizing:
                inherited = base.cls.ancestry
                order = [cls for cls in order if cls is self or cls not in inherited]
                order += [cls for cls in inherited if cls is not self]
        self._linearizing = False
        return order

    @cached_property
    def library_bases(self) -> frozenset[str]:
        """Its bases outside the project; `?` stands for one that is not known."""
        bases = [base for cls in self.ancestry for base in cls._bases if not isinstance(base, ClassValue)]
        return frozenset(canonical(base.name) if isinstance(base, Library) else "?" for base in bases) - _PLAIN_BASES

    @cached_property
    def is_lightning(self) -> bool:
        if frameworks.LIGHTNING_MODULE in self.library_bases:
            return True
        return "?" in self.library_bases and self.defines("training_step") and self.defines("configure_optimizers")

    @cached_property
    def is_module(self) -> bool:
        if self.is_lightning or any(base.startswith("torch.nn.") for base in self.library_bases):
            return True
        return (
            self.defines("forward") and bool(self.library_bases - {"torch.autograd.Function"}) and not self.is_foreign
        )

    @cached_property
    def is_foreign(self) -> bool:
        """Built on another framework that looks like PyTorch."""
        return any(base.partition(".")[0] in OTHER_FRAMEWORKS for base in self.library_bases)

    @cached_property
    def is_container(self) -> bool:
        return any(base.removeprefix("torch.nn.") in layers.CONTAINERS for base in self.library_bases)

    @cached_property
    def has_layers(self) -> bool:
        return not layers.MAKES_WEIGHTS.isdisjoint(called_names(self.text))

    @cached_property
    def moves_tensors(self) -> bool:
        return ".cuda(" in self.text or ".to(" in self.text

    @cached_property
    def parallel(self) -> Parallel | None:
        """Which kind of wrapper it is, if any."""
        kind = next((WRAPPERS[base] for base in sorted(self.library_bases) if base in WRAPPERS), None)
        if kind is None and any(cls.name in self._flow.wrapper_classes for cls in self.ancestry):
            return Parallel.DDP
        return kind

    def defines(self, name: str) -> bool:
        return any(name in cls.members for cls in self.ancestry)

    def member(self, name: str, after: Class | None = None) -> Value | None:
        """A method or class attribute; with `after`, as `super()` finds it there."""
        ancestry = self.ancestry
        if after is not None:
            ancestry = ancestry[ancestry.index(after) + 1 :] if after in ancestry else after.ancestry[1:]
        return next((cls._own_member(name) for cls in ancestry if name in cls.members), None)

    def _own_member(self, name: str) -> Value:
        if name not in self._values:
            statement = self.members[name]
            if isinstance(statement, nodes.FunctionDef):
                self._values[name] = self.function(statement)
            elif isinstance(statement.value, nodes.Name) and statement.value.id in self.members.keys() - {name}:
                self._values[name] = Thing()
                self._values[name] = self._own_member(statement.value.id)
            else:
                self._values[name] = Thing()
                with self._flow.out_of_order(self._frame, Context()):
                    self._values[name] = self._flow.evaluate(statement.value)
        return self._values[name]

    def function(self, node: nodes.FunctionDef) -> Function:
        closure: Frame | None = self._frame if self._frame.function else None
        return Function(node, self._frame.namespace, closure, self)

    def methods(self) -> Iterator[Site]:
        """Every method, inherited and overridden ones included."""
        for cls in self.ancestry:
            yield from (cls.site.at(each) for each in cls.members.values() if isinstance(each, nodes.FunctionDef))

    @cached_property
    def text(self) -> str:
        """The source of the class and its bases."""
        return "\n".join(cls.site.text for cls in self.ancestry)
