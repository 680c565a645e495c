"""Which modules may run in one process. It errs towards more, since the answer silences rules."""

import posixpath
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from gpulint.engine.imports import Resolver
from gpulint.engine.ties.record import Ties
from gpulint.source.kinds import is_notebook

_ALWAYS_LOADED = ("sitecustomize.py", "usercustomize.py")


class Processes:
    def __init__(self, ties: Ties, places: Mapping[str, str], root_package: Sequence[str]) -> None:
        """`places` maps each module's path to where it lies for imports."""
        self._links = ties.links
        self._launched = {module for modules in ties.started.values() for module in modules}
        self._places = {path: path for path in ties.links} | dict(places)
        self._resolver = Resolver(self._places, root_package, (), set(ties.scripts))
        self._loaders = {path for path, links in ties.links.items() if links.loads_by_name}

    def shared_with(self, modules: Collection[str]) -> set[str] | None:
        """These, whatever imports them, and all that those import. None if it may be any module."""
        modules = self._links.keys() & modules  # a cached question may be about one that is gone
        users = reachable(modules, self.importers)
        if any(posixpath.basename(path) in _ALWAYS_LOADED for path in users):
            return None
        if not (any(map(self._is_program, users)) or all(map(is_of_pytest, modules))):
            # Nothing in sight starts them, so they are loaded by name or offered with the rest of their package.
            if self._loaders:
                return None
            packages = [each for path in modules for each in self._above(path, "__init__.py")]
            users |= reachable(packages, self.importers)
        company = reachable(users, self._imported)
        names = {part for path in users for part in posixpath.splitext(self._places[path])[0].split("/")}
        may_be_loaded = any(not names.isdisjoint(self._links[path].hints) for path in self._loaders)
        return None if may_be_loaded or not company.isdisjoint(self._loaders) else company

    def loaded_by(self, modules: Iterable[str]) -> set[str]:
        return reachable(modules, self._imported)

    def imports_own_code(self, path: str) -> bool:
        return any(self._resolver.possible(name, path) for name in self._links[path].imports)

    def surely_imports(self, importer: str, module: str) -> bool:
        """By an import that can mean no other file."""
        return any(self._resolver.possible(name, importer) == [module] for name in self._links[importer].imports)

    def _is_program(self, path: str) -> bool:
        return self._links[path].is_script or is_notebook(path) or path in self._launched

    @cached_property
    def _imported(self) -> dict[str, set[str]]:
        return {
            path: {
                *(found for name in links.imports for found in self._resolver.possible(name, path)),
                *self._above(path, "__init__.py"),
                *(self._above(path, "conftest.py") if is_of_pytest(path) else ()),
            }
            for path, links in self._links.items()
        }

    @cached_property
    def importers(self) -> dict[str, list[str]]:
        importers: dict[str, list[str]] = {}
        for path, imported in self._imported.items():
            for each in imported:
                importers.setdefault(each, []).append(path)
        return importers

    def _above(self, path: str, name: str) -> Iterator[str]:
        """The modules of that name in its folder and in those above."""
        beside = (posixpath.join(folder, name) for folder in folders_above(self._places[path]))
        return (each for each in beside if each in self._links)


def folders_above(path: str) -> Iterator[str]:
    """The nearest first. The last is the root, which is empty."""
    parts = path.split("/")
    return ("/".join(parts[:length]) for length in range(len(parts) - 1, -1, -1))


def reachable(starts: Iterable[str], edges: Mapping[str, Iterable[str]]) -> set[str]:
    found = set(starts)
    pending = list(found)
    while pending:
        new = set(edges.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return found


def is_of_pytest(path: str) -> bool:
    name = posixpath.basename(path)
    return name == "conftest.py" or name.startswith("test_") or name.endswith("_test.py")
