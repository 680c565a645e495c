"""Lowers a report's severity to what its evidence supports."""

from msgspec.structs import replace

from gpulint.analysis.domain.values import Route
from gpulint.analysis.guesses import names
from gpulint.analysis.queries import proof, usage
from gpulint.analysis.queries.arguments import needs_argument_left_out
from gpulint.analysis.queries.choices import unchosen_setting
from gpulint.analysis.queries.ranks import modes, offers
from gpulint.analysis.queries.ranks.processes import is_unusable_fallback
from gpulint.analysis.queries.switches import is_dormant, is_for_mps, is_side_branch
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.python import TEST_RUNNERS
from gpulint.rules.support.reporting import ERROR, NOTE, WARNING, Premise, Report, as_note
from gpulint.semantic.everywhere.mentions import is_left_over
from gpulint.semantic.project import Standing
from gpulint.semantic.scopes import uses_in
from gpulint.syntax import nodes

_UNREACHED = "none of the project's programs is seen to get here"


def hedged(trace: Trace, report: Report, premise: Premise | None) -> Report:
    if report.severity is NOTE:
        return report
    premise = report.premise or premise
    if doubt := _doubt(trace, report, premise):
        return as_note(report, doubt)
    is_unproved = report.severity is ERROR and not _is_proved(trace, report, premise)
    return replace(report, severity=WARNING) if is_unproved else report


def _doubt(trace: Trace, report: Report, premise: Premise | None) -> str | None:
    """Why no run of the project may fail there."""
    project, routes = trace.project, report.reached_by
    if _is_test(trace.module) or _is_test(report.site.module):
        return "a test picks its own set-up"
    if project.is_snippet or not (routes or report.always_fails):
        return None
    if project.standing(trace.module.path) is Standing.BUNDLED:
        return "only a bundled project's own code leads here"
    if usage.is_unnamed_program(trace, routes[0] if routes else Route()):
        return "no script or guide names the program that leads here"
    if not routes:
        return None
    if is_left_over(project, report.site) or any(usage.lacks_caller(trace, each) for each in routes):
        return _UNREACHED
    if any(is_dormant(each) or needs_argument_left_out(trace, each) for each in routes):
        return "nothing is seen to choose this branch"
    if report.replicated_by and is_unusable_fallback(trace, report.replicated_by):
        return "this wrapper is for a run without ranks, which fails before it gets here"
    if premise is Premise.SEVERAL_RANKS and (doubt := _doubt_about_ranks(trace, report)):
        return doubt
    is_in_application = project.standing(trace.module.path) is not Standing.OF_LIBRARY
    if (
        is_in_application
        and (premise or report.fails_on_one_gpu)
        and (doubt := _doubt_about_way(trace, report, premise))
    ):
        return doubt
    keeps_to_cpu = premise is Premise.GPU and trace.once(proof.keeps_to_cpu) and _is_own_model(trace, report)
    return "the program keeps to the CPU" if keeps_to_cpu else None


def _doubt_about_way(trace: Trace, report: Report, premise: Premise | None) -> str | None:
    """Faults are soon mended where people run, so many of those that are left lie where nobody does."""
    routes = report.reached_by
    is_aside = (usage.is_unreached(trace, each) or is_side_branch(each, report.site) for each in routes)
    if report.fails_on_one_gpu and any(is_aside):
        return "it would fail on one GPU too, so the project's programs may never get here"
    if premise is Premise.GPU and any(usage.is_unreached(trace, each) for each in routes):
        return _UNREACHED
    if any(usage.is_in_unused_method(trace, each, report.site) for each in routes):
        return _UNREACHED
    setting = unchosen_setting(trace, routes, report.site)
    return f"no default, launch, YAML or JSON file is seen to choose {setting.quote}" if setting else None


def _is_test(module: nodes.Module) -> bool:
    has_runner = names.may_be_test_file(module.path) and not uses_in(module).packages.isdisjoint(TEST_RUNNERS)
    return has_runner or names.is_test_file(module.path)


def _doubt_about_ranks(trace: Trace, report: Report) -> str | None:
    routes = report.reached_by
    always_fails_on_them = report.severity is ERROR and not any(each.is_optional for each in routes)
    is_harmed_alone = report.fails_on_one_rank and trace.launched.has_rank_when_alone
    if not is_harmed_alone and offers.lacks_sign_of_ranks(trace, routes[0], always_fails_on_them):
        return "no script or guide is seen to start this code on several ranks"
    if any(map(is_for_mps, routes)):
        return "this branch is for MPS, which has one device"
    if modes.is_only_in_other_mode(trace, routes, report.site):
        return "no launch on several ranks selects this branch, which does not train"
    return "the program keeps to one GPU" if trace.once(offers.keeps_to_one_gpu) else None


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
