"""Checks the projects that some paths belong to, and keeps what it learns for the next check."""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import TYPE_CHECKING

from gpulint.catalog import UNREADABLE_FILE
from gpulint.diagnostics import Severity
from gpulint.engine.options import Options
from gpulint.engine.reading.contents import Contents
from gpulint.engine.results import Result
from gpulint.engine.state import ProjectState
from gpulint.engine.workers.crew import Crew
from gpulint.errors import UserError
from gpulint.findings import Finding, Location
from gpulint.paths import display_path, path_within
from gpulint.source.ignoring import Excludes
from gpulint.source.roots import scopes_of
from gpulint.source.walk import Listing, Role

if TYPE_CHECKING:
    from gpulint.engine.inspecting import Inspection

Overlay = Mapping[str, bytes]
"""Content that replaces that of files, by path. Such a file need not exist."""
_MOST_PROJECTS = 8


class Workspace:
    """Each check looks at the disk again, so nothing needs to report a change. For one thread at a time."""

    def __init__(self) -> None:
        self._projects: dict[tuple[str, bool, str | None], ProjectState] = {}
        self._crew = Crew()

    def check(self, paths: Sequence[str], options: Options, overlay: Overlay | None = None) -> Result:
        """Analyses the whole project of each file or folder, and keeps the findings that lie in `paths`.

        Raises `UserError` for a path that is neither on the disk nor in the overlay.
        """
        unsaved = _by_absolute_path(overlay)
        for path in paths:
            if not (path and os.path.lexists(path)) and os.path.abspath(path) not in unsaved:
                raise UserError(f"{path}: no such file or folder")
        root, excludes = _bounds(options)
        asked = {path for path in map(os.path.abspath, paths) if not excludes.hides(path, os.path.isdir(path))}
        result, scopes = Result(), scopes_of(sorted(asked), root)
        with closing(self._crew):
            while scopes:
                scope = scopes.pop(0)
                listing = Listing(scope, excludes, options.respect_gitignore, unsaved)
                scopes += listing.nested_scopes()
                self._add(result, scope.root, listing, options, unsaved)
        result.files = sorted(set(result.files))
        # A file is met twice if both it and a folder above its project were named.
        result.findings = sorted(dict.fromkeys(result.findings), key=_reading_order)
        return result

    def inspect(
        self,
        path: str,
        cell: int | None,
        line: int,
        options: Options,
        overlay: Overlay | None = None,
        named: Sequence[str] = (),
    ) -> "Inspection":
        """What the analysis believes at one line. `named` files count as they do in a check. Raises `UserError`."""
        from gpulint.engine.inspecting import inspect

        path, shown, unsaved = os.path.abspath(path), display_path(os.path.abspath(path)), _by_absolute_path(overlay)
        if not os.path.isfile(path) and path not in unsaved:
            raise UserError(f"{shown} is a folder" if os.path.isdir(path) else f"{shown}: no such file")
        root, excludes = _bounds(options)
        others = [each for each in map(os.path.abspath, named) if not excludes.hides(each, False)]
        scope = next(each for each in scopes_of(sorted({path, *others}), root) if path in each.asked)
        roles = roles_in(Listing(scope, excludes, options.respect_gitignore, unsaved))
        file = path_within(path, scope.root) or ""
        if roles.get(file) is not Role.CODE or excludes.hides(path, False):
            raise UserError(f"{shown} is excluded, or is no Python file or notebook")
        contents = _contents(scope.root, roles, unsaved)
        with closing(self._crew):
            analysis = self._state_of(scope.root, options).analysis(contents, roles, {file}, options)
        return inspect(analysis, file, cell, line)

    def _add(self, result: Result, root: str, listing: Listing, options: Options, unsaved: Overlay) -> None:
        roles = roles_in(listing)
        contents = _contents(root, roles, unsaved)
        asked = {path for path, role in listing.files.items() if role is Role.CODE and listing.is_asked(path)}
        result.warnings += listing.warnings
        result.files += map(contents.absolute, asked)
        result.findings += (_misnamed(contents.absolute(path)) for path in asked - roles.keys())
        if asked:
            verdict = self._state_of(root, options).verdict(contents, roles, asked, options)
            result.add(verdict, contents, asked, options.honour_noqa)

    def _state_of(self, root: str, options: Options) -> ProjectState:
        key = root, options.cache, options.cache_dir
        self._projects[key] = self._projects.pop(key, ProjectState(self._crew))  # the latest goes last
        if len(self._projects) > _MOST_PROJECTS:
            del self._projects[next(iter(self._projects))]
        return self._projects[key]


def _by_absolute_path(overlay: Overlay | None) -> Overlay:
    return {os.path.abspath(path): data for path, data in (overlay or {}).items()}


def _bounds(options: Options) -> tuple[str | None, Excludes]:
    root = options.root and os.path.abspath(options.root)
    return root, Excludes(options.exclude, root or os.getcwd())


def _contents(root: str, roles: Mapping[str, Role], unsaved: Overlay) -> Contents:
    overlay = {path_within(path, root) or "": data for path, data in unsaved.items()}
    return Contents(root, {path: data for path, data in overlay.items() if path in roles})


def _reading_order(finding: Finding) -> tuple[str, int, int, int, str, str]:
    at = finding.location
    return at.path, at.cell or 0, at.line, at.column, finding.code, finding.message


def roles_in(listing: Listing) -> dict[str, Role]:
    return {path: role for path, role in sorted(listing.files.items()) if _is_text(path)}


def _is_text(path: str) -> bool:
    """False for a name whose bytes the file system's encoding could not decode."""
    return path.isascii() or not any("\ud800" <= character <= "\udfff" for character in path)


def _misnamed(path: str) -> Finding:
    message, advice = "The file's path is not valid UTF-8", "Rename it, or exclude it."
    return Finding(UNREADABLE_FILE, Severity.ERROR, Location(path, None, 1, 1, 1, 1), message, advice)
