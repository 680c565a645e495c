"""What a walk leaves out."""

import codecs
import os
from collections.abc import Collection, Iterable

from gpulint.paths import path_within
from gpulint.source.patterns import Patterns

INSTALLED_PACKAGES = frozenset({"site-packages", "dist-packages"})
SKIPPED_FOLDERS = INSTALLED_PACKAGES | {
    *(".git", ".hg", ".svn", ".bzr", ".venv", "venv", ".tox", ".nox", ".eggs", ".pixi", ".direnv", ".pyenv"),
    *("__pypackages__", "node_modules", "__pycache__", "__MACOSX", ".ipynb_checkpoints"),
    *(".gpulint_cache", ".mypy_cache", ".pytest_cache", ".ruff_cache"),
}


def is_environment(names: Collection[str]) -> bool:
    """Whether a folder with these entries is a virtual or conda environment."""
    return "pyvenv.cfg" in names or "conda-meta" in names


class Excludes:
    """The user's patterns. Outside their base folder, only those for a bare name hold."""

    def __init__(self, patterns: Iterable[str], base: str) -> None:
        lines = [_anchored(pattern, base) for pattern in patterns]
        self._patterns = Patterns(lines) if lines else None
        self._base = base

    def hides(self, path: str, is_folder: bool) -> bool:
        if self._patterns is None or path == self._base:
            return False
        inside = path_within(path, self._base)
        return self._patterns.covers(inside or f"../{os.path.basename(path)}", is_folder)


def _anchored(pattern: str, base: str) -> str:
    """Accepts a path as a shell completes it, `./old` or absolute."""
    pattern = (path_within(pattern, base) and f"/{path_within(pattern, base)}") or pattern.replace(os.sep, "/")
    return pattern[1:] if pattern.startswith("./") else pattern


class Gitignores:
    """The ignore files that hold in one folder, the nearest first."""

    def __init__(self, layers: tuple[tuple[str, Patterns], ...] = ()) -> None:
        self._layers = layers

    def entering(self, folder: str, names: Collection[str]) -> "Gitignores":
        layers = self._layers
        if ".git" in names:  # a repository of its own is deaf to the rules around it
            layers = _layer(folder, os.path.join(".git", "info", "exclude"))
        if ".gitignore" in names:
            layers = _layer(folder, ".gitignore") + layers
        return self if layers is self._layers else Gitignores(layers)

    def hides(self, path: str, is_folder: bool) -> bool:
        path = _bytewise(path)
        for prefix, patterns in self._layers:
            verdict = patterns.verdict(path[len(prefix) :].replace(os.sep, "/"), is_folder)
            if verdict is not None:
                return verdict
        return False


class _IgnoreAll(Gitignores):
    def entering(self, folder: str, names: Collection[str]) -> Gitignores:
        return self

    def hides(self, path: str, is_folder: bool) -> bool:
        return True


IGNORE_ALL = _IgnoreAll()
"""What holds inside an ignored folder, where no rule can bring a file back."""


def inherited_gitignores(folder: str, top: str) -> Gitignores:
    """The rules that reach `folder` from the folders between `top` and it, less any that hide the folder itself."""
    rules, current = Gitignores(), top
    for name in filter(None, (path_within(folder, top) or "").split("/")):
        present = [entry for entry in (".git", ".gitignore") if os.path.exists(os.path.join(current, entry))]
        rules = rules.entering(current, present)
        current = os.path.join(current, name)
        if rules.hides(current, True):
            rules = Gitignores()
    return rules


def _layer(folder: str, name: str) -> tuple[tuple[str, Patterns], ...]:
    path = os.path.join(folder, name)
    if not os.path.isfile(path):
        return ()
    try:
        with open(path, "rb") as file:
            text = _bytewise(file.read().removeprefix(codecs.BOM_UTF8))
    except OSError:
        return ()
    return ((_bytewise(os.path.join(folder, "")), Patterns(line.removesuffix("\r") for line in text.split("\n"))),)


def _bytewise(text: str | bytes) -> str:
    """One character for each byte, since git matches bytes: its `?` does not match `é`."""
    return os.fsencode(text).decode("latin-1")
