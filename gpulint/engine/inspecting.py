"""Finds what the analysis believes at one line of a project."""

import os
from collections.abc import Sequence
from contextlib import closing, nullcontext

from msgspec.structs import replace

from gpulint.analysis.queries.beliefs import Beliefs, beliefs_at
from gpulint.diagnostics import Related, Span
from gpulint.engine.analysing import Analysis
from gpulint.engine.cache.folders import open_cache, taking_turns
from gpulint.engine.cache.store import Store
from gpulint.engine.checking import roles_in
from gpulint.engine.configs import Configs
from gpulint.engine.options import Options
from gpulint.engine.placing import Placer
from gpulint.engine.project import RecordingProject
from gpulint.engine.reading.contents import Contents
from gpulint.engine.reading.trees import Trees
from gpulint.engine.spellings import Spellings
from gpulint.engine.workers.deep import on_deep_stack
from gpulint.engine.workers.pool import Pool
from gpulint.engine.workers.tasks import HANDLER
from gpulint.errors import UserError
from gpulint.findings import Location, RelatedLocation
from gpulint.paths import display_path, path_within
from gpulint.source.document import Document
from gpulint.source.ignoring import Excludes
from gpulint.source.roots import scopes_of
from gpulint.source.walk import Listing, Role


class Inspection:
    def __init__(self, beliefs: Beliefs, placer: Placer, contents: Contents) -> None:
        self.beliefs = beliefs
        self._placer = placer
        self._contents = contents

    def location(self, span: Span) -> Location:
        at = self._placer.location(span)
        return replace(at, path=self._contents.absolute(at.path))

    def related(self, places: Sequence[Related]) -> list[RelatedLocation]:
        return [RelatedLocation(self.location(each.span), each.message) for each in places]


def inspect(path: str, cell: int | None, line: int, options: Options) -> Inspection:
    """Every module whose trace looks into the file is traced again. Raises `UserError`."""
    path, shown = os.path.abspath(path), display_path(os.path.abspath(path))
    if not os.path.isfile(path):
        raise UserError(f"{shown} is a folder" if os.path.isdir(path) else f"{shown}: no such file")
    root = options.root and os.path.abspath(options.root)
    (scope,) = scopes_of([path], root)
    excludes = Excludes(options.exclude, root or os.getcwd())
    roles = roles_in(Listing(scope, excludes, options.respect_gitignore, {}))
    file, contents = path_within(path, scope.root) or "", Contents(scope.root, {})
    if roles.get(file) is not Role.CODE or excludes.hides(path, False):
        raise UserError(f"{shown} is excluded, or is no Python file or notebook")
    digests = {each: digest for each, (_, digest) in contents.fingerprints(roles, {}).items()}
    cache = open_cache(scope.root, options)
    with closing(Pool(HANDLER)) as pool, taking_turns(cache, lambda: None) if cache else nullcontext():
        analysis = Analysis(contents, roles, digests, options, cache, pool)
        analysis.run()
    if problem := analysis.problems.get(file):
        raise UserError(f"{shown}:{problem.line}: {problem.message}")
    span = _span_of(contents.document(file, digests[file]), file, cell, line)
    world, trees = analysis.world, Trees(cache or Store(None))
    project = RecordingProject(world, trees, contents, Spellings(world, contents), Configs(world.configs, contents))
    roots = map(project.module, dict.fromkeys([span.path, *analysis.readers_of(span.path)]))
    beliefs = on_deep_stack(lambda: beliefs_at(span, filter(None, roots), project))
    return Inspection(beliefs, Placer(analysis, contents, digests), contents)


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
