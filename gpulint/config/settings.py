"""The settings in force for each file: its nearest configuration, under the command line's flags."""

import os
from typing import TypeVar

from gpulint import catalog
from gpulint.config import files, patterns
from gpulint.config.layer import Layer
from gpulint.config.selection import selected_codes
from gpulint.diagnostics import Severity
from gpulint.errors import UserError
from gpulint.paths import path_from
from gpulint.source.patterns import Patterns

_T = TypeVar("_T")
_RISING = [Severity.NOTE, Severity.WARNING, Severity.ERROR]


class Settings:
    """`root` is the configuration's folder. Without one, paths count from the working directory."""

    def __init__(self, root: str | None, file: Layer, flags: Layer) -> None:
        self.root = root
        self._base = base = root or os.getcwd()
        self._codes = selected_codes([file, flags])
        self._fail_on = _first(flags.fail_on, file.fail_on, Severity.WARNING)
        self.respect_gitignore = _first(flags.respect_gitignore, file.respect_gitignore, True)
        self.wrapper_classes = _first(flags.wrapper_classes, file.wrapper_classes, ())
        self.main_process_tests = _first(flags.main_process_tests, file.main_process_tests, ())
        self.baseline = _path(flags.baseline, file.baseline, base)
        self.cache_dir = _path(flags.cache_dir, file.cache_dir, base)

        exclude = [*((file.exclude or ()) if flags.exclude is None else ()), *file.extend_exclude]
        exclude += [patterns.rebased(typed, base) for typed in (*(flags.exclude or ()), *flags.extend_exclude)]
        self.exclude = tuple(line for pattern in exclude for line in patterns.to_gitignore(pattern))
        self._excluded = Patterns(self.exclude)

        ignores = list((file.per_file_ignores or {}).items())
        if flags.per_file_ignores is not None:
            ignores = [(patterns.rebased(typed, base), rules) for typed, rules in flags.per_file_ignores.items()]
        self._per_file_ignores = [
            (pattern, catalog.codes_for(selector)) for pattern, selectors in ignores for selector in selectors
        ]

    def reports(self, code: str, path: str) -> bool:
        return code in self._codes and not any(
            code in codes and patterns.matches(pattern, path_from(path, self._base))
            for pattern, codes in self._per_file_ignores
        )

    def excludes(self, path: str) -> bool:
        return bool(self.exclude) and self._excluded.covers(path_from(path, self._base), os.path.isdir(path))

    def holds(self, path: str) -> bool:
        return path.startswith(os.path.join(self._base, ""))

    def fails_on(self, severity: Severity) -> bool:
        return _RISING.index(severity) >= _RISING.index(self._fail_on)


class Configuration:
    """Finds the settings of a folder. Folders under one configuration file share one `Settings`."""

    def __init__(self, flags: Layer | None = None, *, file: str | None = None, isolated: bool = False) -> None:
        self._flags = flags or Layer()
        self._searches = file is None and not isolated
        named = Layer() if file is None else files.load(os.path.abspath(file))
        if named is None:
            raise UserError(f"{file} has no [tool.gpulint] table")
        self._fallback = Settings(None, named, self._flags)
        self._by_folder: dict[str, Settings] = {}

    def of_named(self, path: str) -> Settings:
        """For a path that the user named. What is excluded here stays so, even if it brings its own configuration."""
        own = self.of_folder(path if os.path.isdir(path) else os.path.dirname(path))
        here = self.of_folder(os.getcwd())
        return here if here is not own and here.holds(path) and here.excludes(path) else own

    def of_file(self, path: str) -> Settings:
        return self.of_folder(os.path.dirname(path))

    def of_folder(self, folder: str) -> Settings:
        if not self._searches:
            return self._fallback
        if folder not in self._by_folder:
            self._by_folder[folder] = self._search(folder)
        return self._by_folder[folder]

    def _search(self, folder: str) -> Settings:
        layer = files.layer_in(folder)
        if layer is not None:
            return Settings(folder, layer, self._flags)
        parent = os.path.dirname(folder)
        return self._fallback if parent == folder else self.of_folder(parent)


def _first(flag: _T | None, key: _T | None, default: _T) -> _T:
    if flag is not None:
        return flag
    return default if key is None else key


def _path(flag: str | None, key: str | None, base: str) -> str | None:
    if flag is not None:
        return os.path.abspath(flag)
    return None if key is None else os.path.normpath(os.path.join(base, os.path.expanduser(key)))
