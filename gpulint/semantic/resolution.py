"""What a name means across the project's modules."""

import builtins
from typing import NamedTuple

from gpulint.libraries.names import IMPLIED_IMPORTS, KNOWN_LIBRARIES, canonical
from gpulint.libraries.torch.distributed import COLLECTIVES, GROUP_FUNCTIONS
from gpulint.semantic.project import Project
from gpulint.semantic.remembering import remembered
from gpulint.semantic.scopes import names_bound_by, scope_of
from gpulint.semantic.uses import definitions_in, mentions_in
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_MOST_STAR_IMPORTS = 40
"""More than this is a lazy package index, where searching each for a name would read the whole library."""
_MOST_HOPS = 12


class Global(NamedTuple):
    module: nodes.Module
    name: str


class Importable(NamedTuple):
    """A module or package of the project, as `importer` names it."""

    name: str
    importer: str
    path: str


Target = Global | Importable | str | None
"""A string is the dotted name of something outside the project."""


class Names:
    def __init__(self, project: Project) -> None:
        self.project = project
        self._resolved: dict[tuple[nodes.Module, str], Site | str | None] = {}

    def imported(self, name: str, importer: str) -> Target:
        if name.partition(".")[0] in KNOWN_LIBRARIES:
            return name
        dots = len(name) - len(name.lstrip("."))
        parent, _, member = name[dots:].rpartition(".")
        parent = name[:dots] + parent
        parent_path = self.project.resolve(parent, importer) if parent else None
        if parent_path is not None and parent_path != importer:
            return self.member(Importable(parent, importer, parent_path), member)
        path = self.project.resolve(name, importer)
        if path is not None:
            return Importable(name, importer, path)
        return name if not dots else None

    def member(self, package: Importable, name: str) -> Target:
        module = self.project.module(package.path)
        if module is not None and name in scope_of(module).binders:
            return Global(module, name)
        full_name = package.name + ("" if package.name.endswith(".") else ".") + name
        if (path := self.project.resolve(full_name, package.importer)) is not None:
            return Importable(full_name, package.importer, path)
        return self.starred(module, name) if module is not None else None

    def library_member(self, library: str, name: str, importer: str) -> Importable | str:
        """`a.b` after `import a.b`, where `a` may be a folder of the project that has no `__init__.py`."""
        full_name = f"{library}.{name}"
        may_be_own = library.partition(".")[0] not in KNOWN_LIBRARIES and library.count(".") < 3
        path = self.project.resolve(full_name, importer) if may_be_own else None
        return Importable(full_name, importer, path) if path else full_name

    def starred(self, module: nodes.Module, name: str, seen: set[str] | None = None) -> Target:
        """What the module's `import *` statements bring in under a name."""
        sources = scope_of(module).star_imports
        seen = {module.path} if seen is None else seen
        for source in reversed(sources) if len(sources) <= _MOST_STAR_IMPORTS else ():
            if _is_exported(source, name):
                return f"{source}.{name}"
            path = self.project.resolve(source, module.path)
            other = self.project.module(path) if path and path not in seen else None
            if other is not None:
                seen.add(other.path)
                found = Global(other, name) if name in scope_of(other).binders else self.starred(other, name, seen)
                if found is not None:
                    return found
        return None

    def resolve(self, module: nodes.Module, dotted: str, hops: int = 0) -> Site | str | None:
        """The statement of the project that defines a dotted name, or its canonical name in a library."""
        key = (module, dotted)
        if key not in self._resolved:
            self._resolved[key] = None  # imports can form cycles
            self._resolved[key] = self._resolve(module, dotted, hops) if hops < _MOST_HOPS else None
        return self._resolved[key]

    def _resolve(self, module: nodes.Module, dotted: str, hops: int) -> Site | str | None:
        head, *rest = dotted.split(".")
        target = Global(module, head) if head in scope_of(module).binders else self._unbound(module, head)
        while isinstance(target, Global) and (hops := hops + 1) < _MOST_HOPS:
            binder = _first_binder(target)
            if isinstance(binder, nodes.Import):
                imported = next(each.target for each in binder.aliases if each.bound == target.name)
                target = self.imported(imported, target.module.path)
            elif isinstance(binder, nodes.Assign) and (other := _other_name(binder.value)):
                return self.resolve(target.module, ".".join([other, *rest]), hops)
            else:
                return _nested(Site(target.module, binder), rest)
            while rest and isinstance(target, (Importable, str)):
                target = self._step(target, rest.pop(0), module)
        return canonical(".".join([target, *rest])) if isinstance(target, str) else None

    def _step(self, owner: Importable | str, name: str, module: nodes.Module) -> Target:
        return self.library_member(owner, name, module.path) if isinstance(owner, str) else self.member(owner, name)

    def _unbound(self, module: nodes.Module, name: str) -> Target:
        if hasattr(builtins, name):
            return name
        inside = next((each for each in _inner_imports(module) if each.bound == name), None)
        if inside is not None:
            return self.imported(inside.target, module.path)
        return self.starred(module, name) or IMPLIED_IMPORTS.get(name)


@remembered(200)
def _inner_imports(module: nodes.Module) -> list[nodes.Alias]:
    """Those inside functions."""
    return [alias for each in scope_of(module).definitions for part in mentions_in(each) for alias in part.imports]


def _is_exported(source: str, name: str) -> bool:
    if source == "torch.nn":
        return name[0].isupper()
    if source in ("transformers", "transformers.trainer"):
        return name == "Trainer"
    return source == "torch.distributed" and name in {*COLLECTIVES, *GROUP_FUNCTIONS}


def _first_binder(target: Global) -> nodes.Stmt:
    """Of several, the first is the one that is meant: the others are fallbacks."""
    statements = nodes.statements_in_scope(scope_of(target.module).binders[target.name][:1])
    return next(each for each in statements if target.name in names_bound_by(each))


def _other_name(value: nodes.Expr) -> str | None:
    return nodes.dotted(value.then if isinstance(value, nodes.Conditional) else value)


def _nested(site: Site, names: list[str]) -> Site | None:
    for name in names:
        inside = definitions_in(site.node.body) if isinstance(site.node, nodes.ClassDef) else []
        found = next((each for each in inside if each.name == name), None)
        if found is None:
            return None
        site = site.at(found)
    return site
