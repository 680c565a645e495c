"""Checks the projects that some paths belong to. What only a changed project needs is imported when one is met."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, nullcontext
from functools import cached_property
from typing import TYPE_CHECKING

import msgspec

from gpulint.catalog import UNREADABLE_FILE
from gpulint.diagnostics import Severity
from gpulint.engine.cache.folders import open_cache, taking_turns
from gpulint.engine.cache.store import Store
from gpulint.engine.cache.verdict import Verdict
from gpulint.engine.options import Options
from gpulint.engine.reading.contents import Contents
from gpulint.errors import UserError
from gpulint.findings import Finding, Location, RelatedLocation
from gpulint.paths import path_within
from gpulint.source.document import Document
from gpulint.source.ignoring import Excludes
from gpulint.source.roots import Scope, root_package, scopes_of
from gpulint.source.unreadable import Unreadable
from gpulint.source.walk import Listing, Role

if TYPE_CHECKING:
    from gpulint.engine.workers.pool import Pool

_VERDICT = "verdict"


class Result:
    def __init__(self) -> None:
        self.findings: list[Finding] = []
        """Of every rule, in the files asked for, less the suppressed ones; sorted by path, cell, line, column, code."""
        self.files: list[str] = []
        """The Python files and notebooks asked for and not excluded: absolute, sorted."""
        self.unreadable: set[str] = set()
        """The files of their projects that could not be checked in full, even where a comment hides the GPU001."""
        self.warnings: list[str] = []
        """Trouble outside those files that may have cost findings, for standard error."""
        self.cuts: dict[str, list[RelatedLocation]] = {}
        """For each of those files whose analysis a budget cut short, the calls that were not followed."""
        self.one_gpu_programs: list[str] = []
        """Those of them that `gpulint migrate` is for."""
        self._projects: list[tuple[Contents, Verdict]] = []
        self._documents: dict[str, Document | None] = {}

    def document(self, path: str) -> Document | None:
        """Any file that a finding points to, as it was checked. None if it is unreadable or has changed since."""
        if path not in self._documents:
            self._documents[path] = self._open(path)
        return self._documents[path]

    def _open(self, path: str) -> Document | None:
        for contents, verdict in self._projects:
            within = path_within(path, contents.root)
            if within in verdict.fingerprints:
                try:
                    return contents.document(within, verdict.fingerprints[within][1])
                except Unreadable:
                    return None
        return None


def check(paths: Sequence[str], options: Options, overlay: Mapping[str, bytes] | None = None) -> Result:
    """Analyses the whole project of each file or folder, and keeps the findings that lie in `paths`.

    `overlay` replaces the content of files, by path; such a file need not exist. Raises `UserError` for any
    other path that does not exist.
    """
    unsaved = {os.path.abspath(path): data for path, data in (overlay or {}).items()}
    for path in paths:
        if not (path and os.path.lexists(path)) and os.path.abspath(path) not in unsaved:
            raise UserError(f"{path}: no such file or folder")
    root = options.root and os.path.abspath(options.root)
    excludes = Excludes(options.exclude, root or os.getcwd())
    asked = sorted({path for path in map(os.path.abspath, paths) if not excludes.hides(path, os.path.isdir(path))})
    with ExitStack() as cleanup:
        run = _Run(options, unsaved, cleanup)
        scopes = scopes_of(asked, root)
        while scopes:
            scope = scopes.pop(0)
            listing = Listing(scope, excludes, options.respect_gitignore, unsaved)
            scopes += listing.nested_scopes()
            run.add(scope, listing)
    result = run.result
    result.files = sorted(set(result.files))
    # A file is met twice if both it and a folder above its project were named.
    result.findings = sorted(dict.fromkeys(result.findings), key=_reading_order)
    return result


def _reading_order(finding: Finding) -> tuple[str, int, int, int, str, str]:
    at = finding.location
    return at.path, at.cell or 0, at.line, at.column, finding.code, finding.message


class _Run:
    def __init__(self, options: Options, unsaved: Mapping[str, bytes], cleanup: ExitStack) -> None:
        self.result = Result()
        self._options = options
        self._unsaved = unsaved
        self._cleanup = cleanup

    def add(self, scope: Scope, listing: Listing) -> None:
        result = self.result
        result.warnings += listing.warnings
        roles = roles_in(listing)
        overlay = {path_within(path, scope.root) or "": data for path, data in self._unsaved.items()}
        contents = Contents(scope.root, {path: data for path, data in overlay.items() if path in roles})
        asked = {path for path, role in listing.files.items() if role is Role.CODE and listing.is_asked(path)}
        result.files += map(contents.absolute, asked)
        result.findings += (_misnamed(contents.absolute(path)) for path in asked - roles.keys())
        if not asked:
            return
        verdict = self._verdict(contents, roles)
        result._projects.append((contents, verdict))
        result.unreadable.update(map(contents.absolute, verdict.unreadable))
        scripts = (path for path in verdict.one_gpu_programs if path in asked and path.endswith(".py"))
        result.one_gpu_programs += map(contents.absolute, scripts)
        for path in asked & verdict.entries.keys():
            result.findings += verdict.findings(path, self._options.honour_noqa, contents.absolute)
        for path in asked & verdict.cuts.keys():
            result.cuts[contents.absolute(path)] = list(verdict.cuts_of(path, contents.absolute))
        result.warnings += (
            f"{contents.absolute(path)}: {why}" for path, why in verdict.faults.items() if path not in asked
        )

    def _verdict(self, contents: Contents, roles: Mapping[str, Role]) -> Verdict:
        cache = open_cache(contents.root, self._options)
        known = _load(cache)
        fingerprints = contents.fingerprints(roles, known.fingerprints)
        digests = {path: digest for path, (_, digest) in fingerprints.items()}
        settings = root_package(contents.root), self._options.wrapper_classes, self._options.main_process_tests
        key = hashlib.sha256(msgspec.msgpack.encode((digests, roles, settings))).hexdigest()
        if known.key == key and known.fingerprints == fingerprints:
            return known
        with taking_turns(cache, self._show_waiting) if cache and known.key != key else nullcontext():
            verdict = known if known.key == key else _load(cache)  # another run may have just done the work
            if verdict.key != key:
                verdict = self._analyse(contents, roles, digests, cache, key)
            verdict.fingerprints = fingerprints
            if cache:
                cache.write(_VERDICT, msgspec.msgpack.encode(verdict))
        return verdict

    def _analyse(
        self, contents: Contents, roles: Mapping[str, Role], digests: Mapping[str, str], cache: Store | None, key: str
    ) -> Verdict:
        from gpulint.engine.workers.deep import collector_off

        with collector_off():
            from gpulint.engine.analysing import Analysis
            from gpulint.engine.concluding import verdict_of

            return verdict_of(
                Analysis(contents, roles, digests, self._options, cache, self._pool), contents, digests, key
            )

    @cached_property
    def _pool(self) -> "Pool":
        from gpulint.engine.workers.pool import Pool
        from gpulint.engine.workers.tasks import HANDLER

        pool = Pool(HANDLER)
        self._cleanup.callback(pool.close)
        return pool

    def _show_waiting(self) -> None:
        if self._options.progress:
            self._options.progress("Waiting for another run", 0, 1)


def _load(cache: Store | None) -> Verdict:
    return (cache and cache.load(_VERDICT, Verdict)) or Verdict()


def roles_in(listing: Listing) -> dict[str, Role]:
    return {path: role for path, role in sorted(listing.files.items()) if _is_text(path)}


def _is_text(path: str) -> bool:
    """False for a name whose bytes the file system's encoding could not decode."""
    return path.isascii() or not any("\ud800" <= character <= "\udfff" for character in path)


def _misnamed(path: str) -> Finding:
    message, advice = "The file's path is not valid UTF-8", "Rename it, or exclude it."
    return Finding(UNREADABLE_FILE, Severity.ERROR, Location(path, None, 1, 1, 1, 1), message, advice)
