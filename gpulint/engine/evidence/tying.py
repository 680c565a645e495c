"""Collects the ties between a project's files from their summaries."""

import posixpath
from collections.abc import Mapping

from gpulint.engine.evidence.launches import meant_by
from gpulint.engine.reading.summaries import Summary
from gpulint.engine.ties.record import Ties
from gpulint.semantic.links import Links
from gpulint.source.kinds import is_code, is_evidence
from gpulint.source.written_paths import candidates


def ties_of(summaries: Mapping[str, Summary], places: Mapping[str, str], is_nested: bool) -> Ties:
    """`places` maps where a module lies to its path."""
    ties = Ties(is_nested=is_nested)
    for file, summary in summaries.items():
        ties.links.update((file + module.suffix, module.links) for module in summary.modules)
        if summary.problem and is_code(file):
            ties.links[file] = Links(loads_by_name=True)
        if programs := {path for each in summary.launches for path in meant_by(each.program, each, file, places)}:
            ties.started[file] = sorted(places[path] for path in programs)
        if is_evidence(file):
            ties.named[file] = summary.programs
        if summary.project_names:
            ties.project_names[file] = summary.project_names
        for written in summary.installs:
            for path in candidates(written, posixpath.dirname(file), summaries):
                ties.installers.setdefault(path, []).append(file)
    return ties
