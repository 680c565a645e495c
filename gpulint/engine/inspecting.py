"""Finds what the analysis believes at one line of a project."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gpulint.analysis.queries.beliefs import Beliefs, beliefs_at
from gpulint.diagnostics import Related, Span
from gpulint.engine.analysing import Analysis
from gpulint.engine.placing import Placer
from gpulint.engine.workers.deep import on_deep_stack
from gpulint.errors import UserError
from gpulint.findings import Location, RelatedLocation
from gpulint.paths import display_path
from gpulint.source.document import Document
from gpulint.syntax.nodes import Module

_MOST_TRACES_IN_A_HURRY = 8


class Inspection:
    def __init__(self, beliefs: Beliefs, analysis: Analysis, untraced: int) -> None:
        self.beliefs = beliefs
        self.untraced = untraced
        """How many of the modules that look into the file a hurry left out."""
        self._placer = Placer(analysis)
        self._contents = analysis.contents

    def location(self, span: Span) -> Location:
        at = self._placer.location(span)
        return replace(at, path=self._contents.absolute(at.path))

    def related(self, places: Sequence[Related]) -> list[RelatedLocation]:
        return [RelatedLocation(self.location(each.span), each.message) for each in places]


def inspect(analysis: Analysis, file: str, cell: int | None, line: int) -> Inspection:
    """Every module whose trace looks into the file is traced again. Raises `UserError`."""
    if problem := analysis.problems.get(file):
        raise UserError(f"{display_path(analysis.contents.absolute(file))}:{problem.line}: {problem.message}")
    span = _span_of(analysis.contents.document(file, analysis.digests[file]), file, cell, line)
    project = analysis.project()
    readers = list(dict.fromkeys([span.path, *analysis.ledger.readers_of(span.path)]))
    traced = readers[:_MOST_TRACES_IN_A_HURRY] if analysis.options.hurry else readers

    def roots() -> Iterator[Module]:
        for done, path in enumerate(traced):
            analysis.options.progress("Tracing", done, len(traced))
            if module := project.module(path):
                yield module

    return Inspection(on_deep_stack(lambda: beliefs_at(span, roots(), project)), analysis, len(readers) - len(traced))


def _span_of(document: Document, file: str, cell: int | None, line: int) -> Span:
    for suffix, unit in document.units.items():
        start = 0
        for text in unit.text.removesuffix("\n").split("\n"):
            if unit.position(start)[:2] == (cell, line):
                return Span(file + suffix, start, start + len(text))
            start += len(text) + 1
    shown = display_path(document.path)
    if cell is None and file.endswith(".ipynb"):
        raise UserError(f"name the notebook's cell too: `{shown}:cell 1:{line}`")
    raise UserError(f"{shown} has no line {line}{'' if cell is None else f' of code in cell {cell}'}")
