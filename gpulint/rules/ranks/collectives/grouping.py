"""Puts together the reports of collectives that have one cause."""

from msgspec.structs import replace

from gpulint.analysis.domain.events.ranks import Split
from gpulint.analysis.queries.choices import unchosen_setting
from gpulint.analysis.queries.ranks.modes import is_only_in_other_mode
from gpulint.analysis.queries.trace import Trace
from gpulint.rules.support.reporting import ERROR, NOTE, Report, Results
from gpulint.syntax.sites import Site


def one_for_each_test(trace: Trace, reports: list[tuple[Split, Report]]) -> Results:
    """The gravest collective that needs the fewest further tests stands for the others behind its test."""
    groups: dict[Site, list[Report]] = {}
    for split, report in reports:
        groups.setdefault(split.site, []).append(_with_other_causes(split, report, reports))
    for group in groups.values():
        chosen = min(_in_main_mode(trace, group), key=lambda each: (each.severity is not ERROR, _further_tests(each)))
        yield _with_others(chosen, group, "this needs every rank too")


def _in_main_mode(trace: Trace, reports: list[Report]) -> list[Report]:
    """A mode or a setting that no launch selects must not stand for the run that trains."""
    main = [each for each in reports if not is_only_in_other_mode(trace, each.reached_by, each.site)] or reports
    return [each for each in main if not unchosen_setting(trace, each.reached_by, each.site)] or main


def _further_tests(report: Report) -> int:
    return sum(not each.by_raising for route in report.reached_by for each in route.conditions())


def _with_other_causes(split: Split, report: Report, reports: list[tuple[Split, Report]]) -> Report:
    """A collective gets one finding, however many tests keep ranks from it. Each of them needs the remedy."""
    others = (each for each, other in reports if other.site == report.site and each.site != split.site)
    also = [(each.exit_site or each.site, "ranks also part here") for each in others]
    return replace(report, related=[*report.related, *also])


def surest(trace: Trace, reports: list[Report]) -> Report:
    """Of the evaluations that follow a model's last step, only one broadcasts."""
    chosen = min(_in_main_mode(trace, reports), key=lambda each: each.severity is NOTE)
    return _with_others(chosen, reports, "also evaluated here")


def _with_others(chosen: Report, reports: list[Report], label: str) -> Report:
    also = dict.fromkeys((each.site, label) for each in reports if each.site != chosen.site)
    return replace(chosen, related=[*chosen.related, *also])
