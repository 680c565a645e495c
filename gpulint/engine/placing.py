"""Turns offsets into lines and columns."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from gpulint.catalog import UNREADABLE_FILE
from gpulint.diagnostics import Diagnostic, Related, Severity, Span
from gpulint.engine.analysing import Analysis
from gpulint.engine.cache.verdict import Entry
from gpulint.engine.hiding import Hiding
from gpulint.engine.reading.contents import Changed
from gpulint.engine.reading.summaries import Problem
from gpulint.findings import Finding, LocatedEdit, LocatedFix, Location, RelatedLocation
from gpulint.source.decoding import decode_leniently
from gpulint.source.document import Document
from gpulint.source.positions import with_lf
from gpulint.source.units import Unit
from gpulint.source.unreadable import Unreadable

_OPEN_DOCUMENTS = 64


def unreadable_file(path: str, problem: Problem) -> Finding:
    location = Location(path, problem.cell, problem.line, problem.column, problem.line, problem.column)
    return Finding(UNREADABLE_FILE, Severity.ERROR, location, problem.message, problem.help)


class Placer:
    def __init__(self, analysis: Analysis) -> None:
        self.saw_change = False
        self._modules = analysis.world.modules
        self._is_behind = analysis.is_behind
        self._contents = analysis.contents
        self._digests = analysis.digests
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

    def location(self, span: Span) -> Location:
        unit = self._unit(span.path)
        cell, line, column = unit.position(span.start)
        end_cell, end_line, end_column = unit.position(span.end)
        if end_cell != cell:
            end_line, end_column = line, column
        return Location(self.file_of(span.path), cell, line, column, end_line, end_column)

    def related(self, places: Sequence[Related]) -> list[RelatedLocation]:
        related = []
        for other in places:
            if self.file_of(other.span.path) not in self._digests:  # gone since a stale outcome named it
                continue
            try:
                related.append(RelatedLocation(self.location(other.span), other.message))
            except Unreadable:
                continue
        return related

    def _finding(self, diagnostic: Diagnostic) -> Finding:
        related = self.related(diagnostic.related)
        location, fix = self.location(diagnostic.span), self._fix(diagnostic)
        return Finding(
            diagnostic.code, diagnostic.severity, location, diagnostic.message, diagnostic.help, tuple(related), fix
        )

    def _fix(self, diagnostic: Diagnostic) -> LocatedFix | None:
        fix = diagnostic.fix
        try:
            # A stale outcome cannot vouch for a fix.
            if (
                not fix
                or self._is_behind
                or not all(self._unit(each.path).can_replace(each.start, each.end, each.text) for each in fix.edits)
            ):
                return None
            edits = [LocatedEdit(self.location(Span(each.path, each.start, each.end)), each.text) for each in fix.edits]
        except Unreadable:  # another file that it edits, which must not cost this one its findings
            return None
        return LocatedFix(fix.safety, fix.title, tuple(edits), fix.open_conditions)
