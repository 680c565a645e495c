"""Turns a project's outcomes into findings, placed by line and column."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

import msgspec

from gpulint.catalog import UNREADABLE_FILE
from gpulint.diagnostics import Diagnostic, Severity, Span
from gpulint.engine.analysing import Analysis
from gpulint.engine.contents import Changed, Contents
from gpulint.engine.hiding import Hiding
from gpulint.engine.summaries import REPORT_IT, Problem, describe_fault
from gpulint.engine.verdict import Entry, Verdict
from gpulint.errors import UserError
from gpulint.findings import Finding, LocatedEdit, LocatedFix, Location, RelatedLocation
from gpulint.rules.outcome import Outcome, conclude
from gpulint.source.decoding import decode_leniently
from gpulint.source.document import Document
from gpulint.source.positions import with_lf
from gpulint.source.units import Unit
from gpulint.source.unreadable import Unreadable

_OPEN_DOCUMENTS = 64


def unreadable_file(path: str, problem: Problem) -> Finding:
    location = Location(path, problem.cell, problem.line, problem.column, problem.line, problem.column)
    return Finding(UNREADABLE_FILE, Severity.ERROR, location, problem.message, problem.help)


def verdict_of(analysis: Analysis, contents: Contents, digests: Mapping[str, str], key: str) -> Verdict:
    outcomes = {path: msgspec.msgpack.decode(blob, type=Outcome) for path, blob in analysis.run().items()}
    placer = _Placer(analysis, contents, digests)
    problems = dict(analysis.problems)
    for path, outcome in outcomes.items():
        if outcome.faults:
            message = f"gpulint failed on part of this file, so findings may be missing ({outcome.faults[0]})"
            problems.setdefault(placer.file_of(path), Problem(message, REPORT_IT, is_ours=True))
    by_file: dict[str, list[Diagnostic]] = {
        path: [] for path, summary in analysis.summaries.items() if summary.has_directives or path in problems
    }
    for diagnostic in _concluded(list(outcomes.values())):
        by_file.setdefault(placer.file_of(diagnostic.span.path), []).append(diagnostic)

    verdict = Verdict(key=key if analysis.is_repeatable else "")
    for file in sorted(by_file.keys() & analysis.summaries.keys()):
        try:
            entries = list(placer.entries(file, by_file[file], problems.get(file)))
        except Changed as error:
            problems[file] = Problem.of(error, is_ours=True)
            entries = [Entry(unreadable_file(file, problems[file]))]
        verdict.entries[file] = msgspec.msgpack.encode(entries)
    verdict.faults = {file: problem.message for file, problem in problems.items() if problem.is_ours}
    verdict.unreadable = sorted(problems)
    if placer.saw_change:
        verdict.key = ""
    return verdict


def _concluded(outcomes: Sequence[Outcome]) -> list[Diagnostic]:
    try:
        return conclude(outcomes)
    except Exception as error:
        raise UserError(f"a fault in gpulint stopped the check ({describe_fault(error)}); please report it") from error


class _Placer:
    def __init__(self, analysis: Analysis, contents: Contents, digests: Mapping[str, str]) -> None:
        self.saw_change = False
        self._modules = analysis.world.modules
        self._contents = contents
        self._digests = digests
        self._document = lru_cache(_OPEN_DOCUMENTS)(self._open)

    def file_of(self, module: str) -> str:
        return self._modules[module].file if module in self._modules else module

    def entries(self, file: str, diagnostics: Sequence[Diagnostic], problem: Problem | None) -> Iterator[Entry]:
        hiding = Hiding(self._texts(file))
        if problem and not hiding.hides_everywhere(UNREADABLE_FILE):
            yield Entry(unreadable_file(file, problem))
        shown = [diagnostic for diagnostic in diagnostics if not hiding.hides(diagnostic)]
        # In a file that was not fully checked, nothing shows a suppression to be stale.
        for diagnostic in shown if problem else [*shown, *hiding.unused()]:
            yield Entry(self._finding(diagnostic), hiding.has_noqa(diagnostic))

    def _open(self, file: str) -> Document:
        try:
            return self._contents.document(file, self._digests[file])
        except Changed:
            self.saw_change = True
            raise

    def _texts(self, file: str) -> dict[str, str]:
        document = None
        try:
            document = self._document(file)
            return {file + suffix: unit.text for suffix, unit in document.units.items()}
        except Changed:
            raise
        except Unreadable:
            return {file: with_lf(decode_leniently(document.data))} if document else {}

    def _unit(self, module: str) -> Unit:
        file = self.file_of(module)
        return self._document(file).units[module.removeprefix(file)]

    def _location(self, span: Span) -> Location:
        unit = self._unit(span.path)
        cell, line, column = unit.position(span.start)
        end_cell, end_line, end_column = unit.position(span.end)
        if end_cell != cell:
            end_line, end_column = line, column
        return Location(self.file_of(span.path), cell, line, column, end_line, end_column)

    def _finding(self, diagnostic: Diagnostic) -> Finding:
        related = []
        for other in diagnostic.related:
            try:
                related.append(RelatedLocation(self._location(other.span), other.message))
            except Changed:
                continue
        location, fix = self._location(diagnostic.span), self._fix(diagnostic)
        return Finding(
            diagnostic.code, diagnostic.severity, location, diagnostic.message, diagnostic.help, tuple(related), fix
        )

    def _fix(self, diagnostic: Diagnostic) -> LocatedFix | None:
        fix, path = diagnostic.fix, diagnostic.span.path
        if not fix or not all(self._unit(path).can_replace(edit.start, edit.end, edit.text) for edit in fix.edits):
            return None
        edits = (LocatedEdit(self._location(Span(path, edit.start, edit.end)), edit.text) for edit in fix.edits)
        return LocatedFix(fix.safety, fix.title, tuple(edits))
