"""Which programs a project offers, and which only lie in it."""

import posixpath
from functools import cached_property
from itertools import starmap

from gpulint.engine.ties.processes import Processes, folders_above, is_of_pytest
from gpulint.engine.ties.record import Ties
from gpulint.libraries.others import OFTEN_COPIED, OFTEN_FORKED
from gpulint.libraries.words import words
from gpulint.semantic.project import Standing
from gpulint.source.kinds import GUIDE_SUFFIXES, LAUNCH_SUFFIXES, declares_requirements, is_licence, is_notebook
from gpulint.source.requirements import canonical
from gpulint.source.shell import UNKNOWN
from gpulint.source.written_paths import candidates

_FOLDERS_OF_COPIES = words("third_party third-party thirdparty 3rdparty 3rd_party vendor vendored _vendor")
_BUILD_FILES = ("setup.py", "setup.cfg", "pyproject.toml")
_DEEPEST_PART = 2
_PROGRAM_NAMES = ("train", "main", "finetun", "pretrain", "run")


class Standings:
    def __init__(self, ties: Ties, processes: Processes) -> None:
        self._ties = ties
        self._processes = processes

    def of(self, module: str) -> Standing:
        if module in self._named:
            return Standing.OFFERED
        if self._is_in_copy(module):
            return Standing.BUNDLED
        if self._is_out_of_the_way(module):
            return Standing.UNNAMED
        if self._is_entry(module) and self._is_script(module):
            return Standing.OFFERED
        return Standing.OF_APPLICATION if self._offers_programs else Standing.OF_LIBRARY

    def _is_entry(self, module: str) -> bool:
        return posixpath.basename(module) != "__init__.py" and module not in self._processes.importers

    def _is_script(self, module: str) -> bool:
        return is_notebook(module) or (module in self._ties.links and self._ties.links[module].is_script)

    def _is_out_of_the_way(self, module: str) -> bool:
        """The `__main__` block of a module that others import is mostly a demonstration, unless it lies at the top."""
        depth = module.removeprefix("src/").count("/")
        is_deep = depth > (1 if self._is_entry(module) or posixpath.basename(module).startswith(_PROGRAM_NAMES) else 0)
        if not self._is_entry(module) and not self._is_script(module):
            return False
        return is_deep and self._names_main_programs and posixpath.dirname(module) not in self._folders_of_named

    @cached_property
    def _offers_programs(self) -> bool:
        scripts = (path for path in self._ties.scripts if not is_of_pytest(path) and self._is_entry(path))
        return self._names_main_programs or any(map(self._does_main_work, scripts))

    @cached_property
    def _names_main_programs(self) -> bool:
        return any(map(self._does_main_work, self._named))

    def _does_main_work(self, path: str) -> bool:
        """A tool that downloads data or builds the package says nothing of the rest."""
        if posixpath.basename(path) == "setup.py" or path not in self._ties.links:  # a nested project's
            return False
        packages = {name.partition(".")[0] for name in self._ties.links[path].imports}
        return "torch" in packages or self._processes.imports_own_code(path)

    @cached_property
    def _named(self) -> set[str]:
        """A guide also names modules that it only explains. What a copy says of its own programs does not count."""
        named = {(file, path) for file, written in self._ties.named.items() for path in self._meant(file, written)}
        named = {(file, path) for file, path in named if self._is_script(path) or self._is_entry(path)}
        named.update((file, path) for file, paths in self._ties.started.items() for path in paths)
        return {path for file, path in named if not self._is_in_copy(file) and not is_of_pytest(path)}

    @property
    def named_by_recipes(self) -> set[str]:
        """By a `Makefile`, a YAML file, an entry point and their like, whose commands are not read."""
        recipes = (file for file in self._ties.named if not file.endswith((*GUIDE_SUFFIXES, *LAUNCH_SUFFIXES)))
        return {path for file in recipes for path in self._meant(file, self._ties.named[file])}

    @cached_property
    def _folders_of_named(self) -> set[str]:
        return set(map(posixpath.dirname, self._named))

    def _meant(self, file: str, written: list[str]) -> set[str]:
        """A name that leads nowhere from the file's own folder may mean any module of that name."""
        found = {path for each in written for path in candidates(each, posixpath.dirname(file), self._ties.links)}
        settled = set(map(posixpath.basename, found))
        for each in written:
            if (name := posixpath.basename(each)) not in settled:
                ending = "/" + "/".join(part for part in each.split("/")[-2:] if part not in (".", "..", UNKNOWN))
                found.update(path for path in self._by_file_name.get(name, ()) if path.endswith(ending))
        return found

    @cached_property
    def _by_file_name(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for path in self._ties.links:
            index.setdefault(posixpath.basename(path), []).append(path)
        return index

    def _is_in_copy(self, path: str) -> bool:
        return any(each in self._copies or self._is_named_as_copy(each) for each in folders_above(path))

    def _is_named_as_copy(self, folder: str) -> bool:
        name = posixpath.basename(folder).lower()
        return name in _FOLDERS_OF_COPIES or (name in OFTEN_COPIED and self._holds_known_library(folder))

    @cached_property
    def _copies(self) -> set[str]:
        """The folders that install a well-known library, or are projects of their own that serve the code around."""
        lists = (file for file in self._ties.named if declares_requirements(file) and not file.endswith(".md"))
        installed = {each for each in map(posixpath.dirname, lists) if each or self._ties.is_nested}
        projects = set(map(posixpath.dirname, filter(self._marks_project, self._ties.named))) - {""}
        packages = (posixpath.dirname(path) for path in self._by_file_name.get("__init__.py", ()))
        projects.update(filter(self._is_bare_library, packages))
        return {*filter(self._holds_known_library, installed), *filter(self._only_serves_others, projects)}

    def _is_bare_library(self, package: str) -> bool:
        """It is imported by a well-known name, and lacks the files that build it in its own repository."""
        parent, name = posixpath.split(package)
        if name not in OFTEN_COPIED or name in OFTEN_FORKED or (parent and f"{parent}/__init__.py" in self._ties.links):
            return False
        home = posixpath.dirname(parent) if posixpath.basename(parent) == "src" else parent
        builders = (posixpath.join(home, each) for each in _BUILD_FILES)
        return not any(canonical(name) in self._ties.project_names.get(each, ()) for each in builders)

    def _marks_project(self, file: str) -> bool:
        """A licence, or requirements far below the root. Nearer to it lie the parts of one project."""
        return is_licence(file) or (file.endswith("/requirements.txt") and file.count("/") > _DEEPEST_PART)

    def _holds_known_library(self, folder: str) -> bool:
        packages = (posixpath.join(folder, base, name, "__init__.py") for base in ("", "src") for name in OFTEN_COPIED)
        return any(each in self._ties.links for each in packages)

    def _only_serves_others(self, folder: str) -> bool:
        """Code outside imports from it, and no file outside names a program of it."""
        inside = f"{folder}/"
        imports = (
            (importer, path)
            for path, importers in self._processes.importers.items()
            if path.startswith(inside)
            for importer in importers
            if not importer.startswith(inside) and not is_of_pytest(importer)
        )
        if not any(starmap(self._processes.surely_imports, imports)):
            return False
        outer = (item for item in self._ties.named.items() if not item[0].startswith(inside))
        exact = (candidates(each, posixpath.dirname(file), self._ties.links) for file, named in outer for each in named)
        return not any(path.startswith(inside) and self._is_script(path) for each in exact for path in each)
