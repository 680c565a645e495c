"""Lowers a report's severity to what its evidence supports."""

from gpulint.analysis.guesses import names
from gpulint.analysis.queries import proof
from gpulint.analysis.queries.arguments import needs_argument_left_out
from gpulint.analysis.queries.switches import is_dormant
from gpulint.analysis.queries.trace import Trace
from gpulint.diagnostics import Severity
from gpulint.rules.support.reporting import ERROR, NOTE, WARNING, Premise, Report
from gpulint.semantic.everywhere.mentions import is_left_over


def supported_severity(trace: Trace, report: Report, premise: Premise | None) -> Severity:
    if names.is_test_file(trace.module.path) or names.is_test_file(report.site.module.path):
        return NOTE  # a test picks its own set-up, mocks it, or fails on purpose
    if not trace.project.is_snippet and _may_never_fail(trace, report, premise):
        return NOTE
    return WARNING if report.severity is ERROR and not _is_proved(trace, report, premise) else report.severity


def _may_never_fail(trace: Trace, report: Report, premise: Premise | None) -> bool:
    if not report.reached_by:
        return False
    if any(map(is_dormant, report.reached_by)) or is_left_over(trace.project, report.site):
        return True
    if any(needs_argument_left_out(trace, each) for each in report.reached_by):
        return True
    return premise is Premise.GPU and trace.once(proof.keeps_to_cpu) and _is_own_model(trace, report)


def _is_own_model(trace: Trace, report: Report) -> bool:
    """The program runs the code itself, so it is no library with a demonstration at its end."""
    return report.site.module is trace.module and bool(trace.uses.called & {"backward", "step"})


def _is_proved(trace: Trace, report: Report, premise: Premise | None) -> bool:
    if report.is_guessed or any(each.is_optional for each in report.reached_by):
        return False
    # A snippet shows neither its callers nor its launch, so conventions stand in for them.
    if report.always_fails or trace.project.is_snippet:
        return True
    if not report.reached_by or not all(map(proof.is_always_reached, report.reached_by)):
        return False
    if report.rests_on_absence and not trace.once(proof.is_all_in_sight):
        return False
    if premise is None:
        return True
    return trace.once(proof.runs_on_gpu if premise is Premise.GPU else proof.runs_on_several_ranks)
