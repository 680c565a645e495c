"""Which project a path belongs to."""

import os
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from gpulint.paths import path_within
from gpulint.source.ignoring import INSTALLED_PACKAGES, SKIPPED_FOLDERS
from gpulint.source.kinds import is_code

ROOT_MARKERS = ("gpulint.toml", "pyproject.toml", ".git")
_MOST_GUESSED_MODULES = 1_000
_MOST_GUESSED_ENTRIES = 20_000


class Scope(NamedTuple):
    """One project. All paths are absolute."""

    root: str
    folders: tuple[str, ...]
    """What is analysed whole: the root, unless that is only a guess and holds much else."""
    asked: tuple[str, ...]
    """The files and folders whose findings are wanted."""


def find_root(path: str, configured: str | None = None) -> str | None:
    """The nearest folder at or above `path` that is `configured` or holds a marker.

    The search ends below a shared folder: a repository of dotfiles does not make all of home one project.
    """
    for folder in _own_folders(os.path.abspath(path)):
        if folder == configured or any(os.path.exists(os.path.join(folder, name)) for name in ROOT_MARKERS):
            return folder
    return None


def is_nested(root: str) -> bool:
    """Whether the project lies in another."""
    return find_root(os.path.dirname(root)) is not None


def repository_top(root: str) -> str:
    """Where the ignore rules for a project start."""
    return next((folder for folder in _own_folders(root) if os.path.exists(os.path.join(folder, ".git"))), root)


def root_package(root: str) -> tuple[str, ...]:
    """The dotted name by which code might import the root: its own, after those of any packages around it."""
    folder, name = os.path.split(root)
    parts = [name]
    while name and all(os.path.isfile(os.path.join(place, "__init__.py")) for place in (root, folder)):
        folder, name = os.path.split(folder)
        parts.insert(0, name)
    return tuple(parts) if all(part.isidentifier() for part in parts) else ()


def scopes_of(paths: Sequence[str], configured: str | None) -> list[Scope]:
    marked: dict[str, list[str]] = {}
    unmarked: list[str] = []
    for path in paths:
        root = find_root(path, configured)
        (unmarked if root is None else marked.setdefault(root, [])).append(path)
    return [Scope(root, (root,), tuple(asked)) for root, asked in marked.items()] + _guessed_scopes(unmarked)


def _is_shared(folder: str) -> bool:
    """Whether unrelated things lie side by side in the folder."""
    parent, name = os.path.split(folder)
    places = _shared_places(os.path.expanduser("~"), *map(os.environ.get, ("TMPDIR", "TEMP", "TMP")))
    return parent == folder or name in INSTALLED_PACKAGES or folder in places


@cache
def _shared_places(home: str, *temporary: str | None) -> set[str]:
    """Under both spellings, since on clusters and on macOS they often lie behind a link."""
    places: set[str] = set()
    for spell in (os.path.normpath, os.path.realpath):
        places.update(spell(place) for place in ("/tmp", "/var/tmp", *temporary) if place)
        folder = spell(home)
        places.update(os.path.join(folder, name) for name in ("Desktop", "Documents", "Downloads"))
        while folder != os.path.dirname(folder):
            places.add(folder)
            folder = os.path.dirname(folder)
    return places


def _own_folders(path: str) -> Iterator[str]:
    folder = path if os.path.isdir(path) else os.path.dirname(path)
    while not _is_shared(folder):
        yield folder
        folder = os.path.dirname(folder)


def _guessed_scopes(paths: Sequence[str]) -> list[Scope]:
    """Without a marker the paths given are one project, unless only a shared folder joins them."""
    groups: dict[str, list[Scope]] = {}
    for scope in map(_guess, paths):
        outermost = [scope.root, *_own_folders(scope.root)][-1]
        groups.setdefault(outermost, []).append(scope)
    scopes = []
    for group in groups.values():
        root = os.path.commonpath([scope.root for scope in group])
        folders = {folder for scope in group for folder in scope.folders}
        for surrounding in {scope.root for scope in group} - folders:
            if not _is_shared(surrounding) and _holds_little_besides(surrounding, folders):
                folders.add(surrounding)
        outer = [folder for folder in folders if not any(path_within(folder, other) for other in folders)]
        scopes.append(Scope(root, tuple(sorted(outer)), tuple(scope.asked[0] for scope in group)))
    return scopes


def _guess(path: str) -> Scope:
    """The folder that imports most likely start from, with the part of it that surely belongs."""
    root = path if os.path.isdir(path) else os.path.dirname(path)
    certain = (path,) if root == path else ()
    for folder in _own_folders(path):
        if not os.path.isfile(os.path.join(folder, "__init__.py")):
            break
        parent = os.path.dirname(folder)
        root, certain = folder if _is_shared(parent) else parent, (folder,)
    working = os.getcwd()
    if path_within(root, working) and working in _own_folders(root) and _holds_code(working):
        root = working
    return Scope(root, certain, (path,))


def _holds_code(folder: str) -> bool:
    try:
        return any(map(is_code, os.listdir(folder)))
    except OSError:
        return False


def _holds_little_besides(root: str, known: set[str]) -> bool:
    modules = entries = 0
    for folder, subfolders, files in os.walk(root):
        subfolders[:] = [
            name for name in subfolders if name not in SKIPPED_FOLDERS and os.path.join(folder, name) not in known
        ]
        modules += sum(map(is_code, files))
        entries += len(files) + len(subfolders)
        if modules > _MOST_GUESSED_MODULES or entries > _MOST_GUESSED_ENTRIES:
            return False
    return True
