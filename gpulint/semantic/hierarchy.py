"""The project's classes: their ancestry and members."""

from __future__ import annotations

from collections.abc import Collection

from gpulint.libraries.lightning import LIGHTNING_MODULE
from gpulint.libraries.names import last_part
from gpulint.libraries.others import OTHER_FRAMEWORKS
from gpulint.libraries.strategies import WRAPPERS
from gpulint.libraries.strategy import Strategy
from gpulint.libraries.torch import layers
from gpulint.libraries.torch.parallel import DDP
from gpulint.semantic.lazy import lazy
from gpulint.semantic.occurrences import Occurrences, occurrences_in
from gpulint.semantic.resolution import Names
from gpulint.semantic.scopes import qualified_name, uses_of
from gpulint.semantic.uses import Uses, definitions_in
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

UNKNOWN_BASE = "?"
_PLAIN_BASES = frozenset({"object", "abc.ABC", "typing.Generic", "typing.Protocol"})
Member = nodes.FunctionDef | nodes.Assign


class Hierarchy:
    def __init__(self, names: Names) -> None:
        self.names = names
        self.wrapper_classes = {last_part(name) for name in names.project.wrapper_classes}
        self._classes: dict[nodes.Node, Class] = {}

    def class_at(self, site: Site) -> Class:
        if site.node not in self._classes:
            self._classes[site.node] = Class(self, site)
        return self._classes[site.node]

    def base_named(self, site: Site, base: nodes.Expr) -> Class | str:
        while isinstance(base, (nodes.Subscript, nodes.Conditional)):
            base = base.value if isinstance(base, nodes.Subscript) else base.then
        spelled = nodes.dotted(base)
        found = _beside(site, spelled) or self.names.resolve(site.module, spelled) if spelled else None
        if isinstance(found, Site) and found.node is site.node:  # `class Linear(Linear)` extends an import
            found = qualified_name(site.at(base))
        if isinstance(found, Site):
            return self.class_at(found) if isinstance(found.node, nodes.ClassDef) else UNKNOWN_BASE
        return found or UNKNOWN_BASE


def _beside(site: Site, name: str) -> Site | None:
    """A class defined earlier in the same function."""
    for outer in site.around:
        for each in definitions_in(outer.body) if isinstance(outer, nodes.FunctionDef) else ():
            if each.name == name and each.end <= site.node.start:
                return site.at(each)
    return None


class Class:
    def __init__(self, hierarchy: Hierarchy, site: Site) -> None:
        assert isinstance(site.node, nodes.ClassDef)
        self.site = site
        self.node = site.node
        self.name = site.node.name
        self._hierarchy = hierarchy
        self._linearizing = False

    @lazy
    def members(self) -> dict[str, Member]:
        members: dict[str, Member] = {}
        for statement in nodes.statements_in_scope(self.node.body):
            if isinstance(statement, nodes.FunctionDef):
                if not any(nodes.last_name(each) in ("setter", "deleter") for each in statement.decorators):
                    members[statement.name] = statement
            elif isinstance(statement, nodes.Assign):
                members.update({each.id: statement for each in statement.targets if isinstance(each, nodes.Name)})
        return members

    @lazy
    def _bases(self) -> list[Class | str]:
        return [self._hierarchy.base_named(self.site, base) for base in self.node.bases]

    @lazy
    def ancestry(self) -> list[Class]:
        """The class and those of its bases that are in the project, in lookup order."""
        order = [self]
        self._linearizing = True
        for base in self._bases:
            if isinstance(base, Class) and not base._linearizing:
                inherited = base.ancestry
                order = [cls for cls in order if cls is self or cls not in inherited]
                order += [cls for cls in inherited if cls is not self]
        self._linearizing = False
        return order

    @lazy
    def library_bases(self) -> frozenset[str]:
        """Its bases outside the project, and `UNKNOWN_BASE` for any that is computed."""
        return frozenset(base for cls in self.ancestry for base in cls._bases if isinstance(base, str)) - _PLAIN_BASES

    @lazy
    def is_lightning(self) -> bool:
        if LIGHTNING_MODULE in self.library_bases:
            return True
        hooks = ("training_step", "configure_optimizers")
        return UNKNOWN_BASE in self.library_bases and all(map(self.defines, hooks))

    @lazy
    def is_module(self) -> bool:
        if self.is_lightning or any(base.startswith("torch.nn.") for base in self.library_bases):
            return True
        return (
            self.defines("forward") and bool(self.library_bases - {"torch.autograd.Function"}) and not self.is_foreign
        )

    @lazy
    def is_foreign(self) -> bool:
        """Built on another framework that looks like PyTorch."""
        return any(base.partition(".")[0] in OTHER_FRAMEWORKS for base in self.library_bases)

    @lazy
    def is_container(self) -> bool:
        return any(base.removeprefix("torch.nn.") in layers.CONTAINERS for base in self.library_bases)

    @lazy
    def has_layers(self) -> bool:
        return self.calls(layers.MAKES_WEIGHTS)

    @lazy
    def moves_tensors(self) -> bool:
        return self.calls(("cuda", "to"))

    @lazy
    def strategy(self) -> Strategy | None:
        """Set if it is a wrapper."""
        found = next((WRAPPERS[base] for base in sorted(self.library_bases) if base in WRAPPERS), None)
        if found is None and any(cls.name in self._hierarchy.wrapper_classes for cls in self.ancestry):
            return DDP
        return found

    @lazy
    def uses(self) -> list[Uses]:
        """Its own, and those of each base."""
        return [uses_of(cls.site) for cls in self.ancestry]

    def calls(self, names: Collection[str]) -> bool:
        return any(not each.called.isdisjoint(names) for each in self.uses)

    def mentions(self, *words: str) -> bool:
        return any(not each.words.isdisjoint(words) for each in self.uses)

    def fields(self, name: str) -> list[tuple[Occurrences, nodes.Attribute]]:
        """Each `self.name` in the class and its bases."""
        found = [occurrences_in(cls.node) for cls in self.ancestry if name in uses_of(cls.site).words]
        return [(occurrences, each) for occurrences in found for each in occurrences.fields(name)]

    def stores(self, name: str) -> list[Site]:
        """The statements in the class and its bases that assign to `self.name`."""
        owners = [(cls, occurrences_in(cls.node)) for cls in self.ancestry if name in uses_of(cls.site).words]
        return [cls.site.at(each) for cls, found in owners for each in found.assignments_to(found.fields(name))]

    def defines(self, name: str) -> bool:
        return any(name in cls.members for cls in self.ancestry)

    def owner_of(self, name: str, after: Class | None = None) -> Class | None:
        """The class whose member is found under a name; with `after`, as `super()` finds it there."""
        ancestry = self.ancestry
        if after is not None:
            ancestry = ancestry[ancestry.index(after) + 1 :] if after in ancestry else after.ancestry[1:]
        for cls in ancestry:
            if name in cls.members:
                return cls
        return None

    def method(self, name: str, after: Class | None = None) -> Site | None:
        owner = self.owner_of(name, after)
        member = owner.members[name] if owner else None
        return owner.site.at(member) if owner and isinstance(member, nodes.FunctionDef) else None

    def called_from(self, start: str) -> set[str]:
        """The methods that one calls on `self`, at any depth."""
        found: set[str] = set()
        pending = [start]
        while pending:
            method = self.method(pending.pop())
            fresh = uses_of(method).own_calls - found if method else frozenset()
            found |= fresh
            pending += fresh
        return found

    @lazy
    def method_names(self) -> list[str]:
        """Inherited ones included."""
        members = (pair for cls in self.ancestry for pair in cls.members.items())
        return list(dict.fromkeys(name for name, member in members if isinstance(member, nodes.FunctionDef)))
