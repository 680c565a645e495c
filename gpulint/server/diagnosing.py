"""Turns the findings in open files into the editor's diagnostics."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from lsprotocol import types

from gpulint import catalog
from gpulint.catalog import UNREADABLE_FILE, UNUSED_SUPPRESSION
from gpulint.diagnostics import Severity
from gpulint.engine.hiding import Hiding
from gpulint.errors import UserError
from gpulint.findings import Finding
from gpulint.linting import Linter
from gpulint.server.lane import Outdated
from gpulint.server.snapshot import Snapshot
from gpulint.server.texts import OpenFile
from gpulint.source.positions import with_lf
from gpulint.source.unreadable import Unreadable

_SEVERITIES = {
    Severity.ERROR: types.DiagnosticSeverity.Error,
    Severity.WARNING: types.DiagnosticSeverity.Warning,
    Severity.NOTE: types.DiagnosticSeverity.Information,
}


class Diagnosis:
    def __init__(self, snapshot: Snapshot, new_linter: Callable[[], Linter]) -> None:
        self.texts = {text.uri: text for file in snapshot.files.values() for text in file.texts}
        self.diagnostics: dict[str, list[types.Diagnostic]] = {uri: [] for uri in self.texts}
        self.warnings: list[str] = []
        self.faults: list[str] = []
        """Tracebacks."""
        self.is_provisional = False
        for paths in snapshot.projects:  # one by one, so that a failure costs only its own project
            try:
                self._check(snapshot, paths, new_linter())
            except Outdated:
                raise
            except Exception as error:
                if not isinstance(error, UserError):
                    self.faults.append(traceback.format_exc())
                for path in paths:
                    self._add_problem(snapshot, path, Unreadable(f"gpulint could not check this file: {error}", ""))

    def _check(self, snapshot: Snapshot, paths: Sequence[str], linter: Linter) -> None:
        report = linter.check(snapshot.checked_with(paths[0]), snapshot.overlay)
        self.warnings += report.warnings
        self.is_provisional |= any(result.is_provisional for result in report.results)
        for finding in report.findings:
            if located := diagnostic_of(finding, snapshot):
                self.diagnostics[located[0]].append(located[1])
        for path in snapshot.broken.keys() & paths:
            settings = linter.configuration.of_file(path)
            is_unseen = snapshot.has_stand_in(path) or path not in snapshot.overlay
            is_wanted = settings.reports(UNREADABLE_FILE, path) and not settings.excludes(path)
            if is_unseen and is_wanted and not _comments_in(snapshot.files[path]).hides_everywhere(UNREADABLE_FILE):
                self._add_problem(snapshot, path, snapshot.broken[path])

    def _add_problem(self, snapshot: Snapshot, path: str, problem: Unreadable) -> None:
        text = snapshot.files[path].text_of(problem.cell)
        extent = text.range(problem.line, problem.column, problem.line, problem.column)
        self.diagnostics[text.uri].append(
            _diagnostic(UNREADABLE_FILE, Severity.ERROR, extent, problem.message, problem.help)
        )


def _comments_in(file: OpenFile) -> Hiding:
    return Hiding({text.uri: with_lf(text.code) for text in file.texts})


def diagnostic_of(finding: Finding, snapshot: Snapshot) -> tuple[str, types.Diagnostic] | None:
    """With its document's URI. None if its code is gone."""
    at = snapshot.locate(finding.location)
    if at is None:
        return None
    diagnostic = _diagnostic(finding.code, finding.severity, at.range, finding.message, finding.help)
    diagnostic.related_information = list(_related(finding, snapshot))
    return at.uri, diagnostic


def _related(finding: Finding, snapshot: Snapshot) -> Iterator[types.DiagnosticRelatedInformation]:
    for each in finding.related:
        if at := snapshot.locate(each.location):
            yield types.DiagnosticRelatedInformation(at, each.message)


def _diagnostic(code: str, severity: Severity, extent: types.Range, message: str, advice: str) -> types.Diagnostic:
    return types.Diagnostic(
        range=extent,
        message=f"{message}\nhelp: {advice}" if advice else message,
        severity=_SEVERITIES[severity],
        code=code,
        code_description=types.CodeDescription(Path(catalog.rules()[code].page_path).as_uri()),
        source="gpulint",
        tags=[types.DiagnosticTag.Unnecessary] if code == UNUSED_SUPPRESSION else None,
    )
