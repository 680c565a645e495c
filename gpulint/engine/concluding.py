"""Turns a project's outcomes into findings, placed by line and column."""

from collections.abc import Sequence, Set

import msgspec

from gpulint.diagnostics import Diagnostic
from gpulint.engine.analysing import Analysis
from gpulint.engine.cache.verdict import Entry, Verdict
from gpulint.engine.placing import Placer, unreadable_file
from gpulint.engine.reading.contents import Changed
from gpulint.engine.reading.summaries import REPORT_IT, Problem, describe_fault
from gpulint.errors import UserError
from gpulint.rules.outcome import Outcome, conclude


def verdict_of(analysis: Analysis, key: str, only_for: Set[str] | None) -> Verdict:
    outcomes = {path: record.outcome for path, record in sorted(analysis.ledger.records.items())}
    placer = Placer(analysis)
    placed = analysis.summaries.keys() if only_for is None else only_for & analysis.summaries.keys()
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

    verdict = Verdict(key=key if analysis.is_repeatable else "", is_provisional=analysis.is_behind)
    verdict.only_for = None if only_for is None else frozenset(only_for)
    for file in sorted(by_file.keys() & placed):
        try:
            entries = list(placer.entries(file, by_file[file], problems.get(file)))
        except Changed as error:
            problems[file] = Problem.of(error, is_ours=True)
            entries = [Entry(unreadable_file(file, problems[file]))]
        verdict.entries[file] = msgspec.msgpack.encode(entries)
    verdict.faults = {file: problem.message for file, problem in problems.items() if problem.is_ours}
    for path, outcome in outcomes.items():
        if outcome.cuts and placer.file_of(path) in placed:
            verdict.cuts.setdefault(placer.file_of(path), []).extend(placer.related(outcome.cuts))
    if not any(each.may_use_several_gpus for each in outcomes.values()):
        verdict.one_gpu_programs = [path for path, each in outcomes.items() if each.trains_on_a_gpu]
    verdict.unreadable = sorted(problems)
    if placer.saw_change:
        verdict.key = ""
    return verdict


def _concluded(outcomes: Sequence[Outcome]) -> list[Diagnostic]:
    try:
        return conclude(outcomes)
    except Exception as error:
        raise UserError(f"a fault in gpulint stopped the check ({describe_fault(error)}); please report it") from error
