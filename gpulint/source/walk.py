"""Lists the files of one project."""

import os
from collections.abc import Collection
from enum import IntEnum
from functools import cached_property

from gpulint.paths import path_within
from gpulint.source import kinds
from gpulint.source.crowds import likely_settings
from gpulint.source.ignoring import (
    IGNORE_ALL,
    SKIPPED_FOLDERS,
    Excludes,
    Gitignores,
    inherited_gitignores,
    is_environment,
)
from gpulint.source.roots import ROOT_MARKERS, Scope, repository_top
from gpulint.source.tracked import GitFailed, tracked_paths


class Role(IntEnum):
    CODE = 0
    """A Python file or notebook to check."""
    IMPORTABLE = 1
    """A module that checked code may import, but that is not this project's to check."""
    SUPPORT = 2
    """A launch script, a guide or a list of requirements."""
    CONFIG = 3
    """A YAML or JSON file that may hold settings."""


class Listing:
    """`unsaved` are the absolute paths of files that count as present whether or not they are on disk."""

    def __init__(self, scope: Scope, excludes: Excludes, respect_gitignore: bool, unsaved: Collection[str]) -> None:
        self.files: dict[str, Role] = {}
        """By posix path within the root."""
        self.nested_roots: list[str] = []
        self.warnings: list[str] = []
        self._scope = scope
        self._excludes = excludes
        self._respect_gitignore = respect_gitignore
        self._prefix_length = len(os.path.join(scope.root, ""))
        self._walked: set[str] = set()
        self._configs: dict[str, list[str]] = {}
        self._ignores: dict[str, Gitignores] = {}
        self._asked = {self._within_root(path) for path in scope.asked}

        for folder in scope.folders:
            self._walk_from(folder)
        if scope.root not in self._walked:
            self._add_neighbours()
        # Naming a path outweighs .gitignore and the folders skipped by default.
        for path in sorted(scope.asked):
            if os.path.isdir(path):
                self._walk_from(path)
            else:
                self._add_named(path, path in unsaved)
        self._add_configs()

    def is_asked(self, path: str) -> bool:
        """Whether a path within the root was named, or lies in a folder that was."""
        while path not in self._asked:
            if not path:
                return False
            path = path.rpartition("/")[0]
        return True

    def nested_scopes(self) -> list[Scope]:
        """The projects of their own that lie in the folders asked for."""
        return [Scope(root, (root,), (root,)) for root in self.nested_roots if self.is_asked(self._within_root(root))]

    def _within_root(self, path: str) -> str:
        return path[self._prefix_length :].replace(os.sep, "/")

    def _walk_from(self, start: str) -> None:
        if start in self._walked:
            return
        top = repository_top(self._scope.root) if self._respect_gitignore else start
        pending = [(start, inherited_gitignores(start, top), False)]
        while pending:
            folder, ignores, nested = pending.pop()
            entries = self._entries(folder)
            if folder != start and is_environment(entries):
                continue
            self._walked.add(folder)
            if folder != start and not nested and any(marker in entries for marker in ROOT_MARKERS):
                self.nested_roots.append(folder)
                nested = True
            if self._respect_gitignore:
                ignores = ignores.entering(folder, entries)
            for entry in entries.values():
                if not entry.is_dir(follow_symlinks=False):
                    self._add_found(entry, ignores, nested)
                elif not (entry.name in SKIPPED_FOLDERS or self._hidden(entry.path, True, ignores)):
                    pending.append((entry.path, IGNORE_ALL if ignores.hides(entry.path, True) else ignores, nested))

    def _entries(self, folder: str) -> dict[str, os.DirEntry[str]]:
        try:
            with os.scandir(folder) as entries:
                return {entry.name: entry for entry in entries}
        except OSError as error:
            if self.is_asked(self._within_root(folder)):
                self.warnings.append(f"cannot list {folder}: {error.strerror}")
            return {}

    def _hidden(self, path: str, is_folder: bool, ignores: Gitignores) -> bool:
        return (ignores.hides(path, is_folder) and path not in self._tracked) or self._excludes.hides(path, is_folder)

    @cached_property
    def _tracked(self) -> set[str]:
        """Git ignores no file that it tracks. pre-commit names those, and naming one must not change the project."""
        top = repository_top(self._scope.root)
        try:
            return tracked_paths(top)
        except GitFailed as error:
            self.warnings.append(f"skipped all that git's ignore rules match in {top}, even if tracked: {error}")
            return set()

    def _add_found(self, entry: os.DirEntry[str], ignores: Gitignores, only_importable: bool) -> None:
        path = self._within_root(entry.path)
        if entry.name.startswith(("._", ".#")):  # macOS's resource forks and Emacs's locks
            return
        if only_importable:
            role = Role.IMPORTABLE if path.endswith(kinds.MODULE_SUFFIXES) else None
        elif kinds.is_code(path):
            role = self._role_of_link(entry.path) if entry.is_symlink() else Role.CODE
        else:
            role = Role.SUPPORT if kinds.is_evidence(path) else None
        if role is not None and not self._hidden(entry.path, False, ignores):
            self.files[path] = role
        elif role is None and kinds.is_config(path) and not only_importable and ignores is not IGNORE_ALL:
            folder = path.removesuffix(entry.name)
            self._configs.setdefault(folder, []).append(entry.name)
            self._ignores[folder] = ignores

    def _add_configs(self) -> None:
        for path in likely_settings(self._configs):
            ignores = self._ignores[path[: path.rfind("/") + 1]]
            if not self._hidden(os.path.join(self._scope.root, *path.split("/")), False, ignores):
                self.files.setdefault(path, Role.CONFIG)

    def _role_of_link(self, path: str) -> Role | None:
        """A second name for a file of the project must not double its findings and fixes."""
        if os.path.isdir(path):
            return None
        target = os.path.realpath(path)
        inside = path_within(target, os.path.realpath(self._scope.root))
        if inside and kinds.is_code(target) and os.path.isfile(target):
            return None if kinds.is_notebook(path) else Role.IMPORTABLE
        return Role.CODE

    def _add_neighbours(self) -> None:
        """Loose files may import those beside them."""
        beside = {os.path.dirname(path) for path in self._scope.asked if not os.path.isdir(path)}
        for folder in ({self._scope.root} | beside) - self._walked:
            for entry in self._entries(folder).values():
                if not entry.is_dir(follow_symlinks=False):
                    self._add_found(entry, Gitignores(), only_importable=True)

    def _add_named(self, path: str, is_unsaved: bool) -> None:
        if is_unsaved or kinds.is_code(path) or (os.path.isfile(path) and kinds.is_python_script(path)):
            self.files[self._within_root(path)] = Role.CODE
        else:
            self.warnings.append(f"skipped {path}: not a Python file or a notebook")
