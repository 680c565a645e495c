"""Traces one module and runs every rule on the trace."""

import gc
import importlib
import os
import pkgutil
from collections.abc import Sequence
from functools import cache
from itertools import chain
from types import ModuleType

from msgspec.structs import replace

from gpulint.analysis.domain.events.calls import NotFollowed
from gpulint.analysis.interpreter.starting import describe_fault
from gpulint.analysis.queries.trace import Trace
from gpulint.diagnostics import Diagnostic, Related, Span
from gpulint.edits import surgery
from gpulint.libraries.names import last_part
from gpulint.rules import reach
from gpulint.rules.hedging import hedged
from gpulint.rules.outcome import Claim, Outcome
from gpulint.rules.proposals import Proposal
from gpulint.rules.support import facts
from gpulint.rules.support.placing import constants, device_parameters, grounds, legacy_types, wholes
from gpulint.rules.support.reporting import Fact, Report, unproved
from gpulint.semantic.project import Project

_DEFAULT_SPECIFICITY = 5
_MOST_CUTS = 20
_SUPPORTS_WITH_FACTS = (constants, grounds, device_parameters, legacy_types, wholes)


@cache
def discover() -> dict[str, ModuleType]:
    """Each rule's module, by code: `devices/gpu101_hardcoded_cuda.py` is GPU101."""
    found = pkgutil.walk_packages([os.path.dirname(__file__)], "gpulint.rules.")
    modules = {last_part(each.name)[:6].upper(): each.name for each in found if last_part(each.name).startswith("gpu")}
    return {code: importlib.import_module(modules[code]) for code in sorted(modules)}


def check_module(path: str, project: Project) -> Outcome:
    module = project.module(path)
    if module is None:
        return Outcome()
    outcome = _run_rules(Trace(module, project))
    if not gc.isenabled():
        gc.collect(0)  # a trace is full of cycles
    return outcome


def _run_rules(trace: Trace) -> Outcome:
    outcome = Outcome(faults=trace.faults, cuts=_cuts(trace))
    outcome.trains_on_a_gpu = reach.trains_on_a_gpu(trace)
    outcome.may_use_several_gpus = reach.may_use_several_gpus(trace)
    claims: dict[Claim, None] = {}
    for fact in chain(facts.of(trace), *(each.stated_by(trace) for each in _SUPPORTS_WITH_FACTS)):
        _note(outcome, fact)
    for code, rule in discover().items():
        try:
            for result in rule.check(trace):
                if isinstance(result, Fact):
                    _note(outcome, result)
                else:
                    specificity = getattr(rule, "SPECIFICITY", _DEFAULT_SPECIFICITY)
                    report = hedged(trace, result, getattr(rule, "PREMISE", None))
                    report = replace(report, unless=facts.narrowed(report.unless, trace, report.site))
                    claims.update({_claim(code, specificity, each): None for each in _if_replicated(report)})
        except Exception as error:  # one rule's fault must not silence the others
            outcome.faults.append(describe_fault(f"rule {code}", error))
    outcome.claims = list(claims)
    return outcome


def _note(outcome: Outcome, fact: Fact) -> None:
    outcome.facts.setdefault(fact.name, fact.site and Related(fact.site.span, fact.label))


def _cuts(trace: Trace) -> list[Related]:
    first = {each.function.node: each for each in reversed(trace.events(NotFollowed)) if each.may_matter}
    shown = sorted(first.values(), key=lambda each: each.serial)[:_MOST_CUTS]
    return [Related(each.site.span, f"{each.site.quote} was not followed: {each.explanation}") for each in shown]


def _proposals(report: Report) -> tuple[Proposal, ...]:
    offered = [each for each in (report.fix if isinstance(report.fix, Sequence) else [report.fix]) if each is not None]
    doubts = unproved("the value is what its name suggests") if report.is_guessed else []
    if offered and surgery.is_echoed(report.site.module, report.site.node.start):
        doubts += unproved("the f-string may print the new code")
    return tuple(replace(each, needs=(*each.needs, *doubts)) for each in offered)


def _if_replicated(report: Report) -> list[Report]:
    """A wrapper is taken to run, unless the project uses its model directly and nowhere calls it."""
    wrap = report.replicated_by
    if wrap is None:
        return [report]
    return [
        replace(report, unless=(*report.unless, facts.goes_around(wrap))),
        replace(report, requires=(*report.requires, facts.calls_wrapper(wrap))),
    ]


def _claim(code: str, specificity: int, report: Report) -> Claim:
    site = report.site
    around = site.around
    header = site.at(around[-1]).span if around else site.span
    labels: dict[Span, str] = {}
    for place, label in report.related:
        if place is not None:
            labels.setdefault(place if isinstance(place, Span) else place.span, label)
    related = tuple(Related(span, label) for span, label in labels.items() if span != site.span)
    extent = (min(header.start, site.span.start), max(header.end, site.span.end))
    diagnostic = Diagnostic(code, report.severity, site.span, extent, report.message, report.help, related)
    explains = tuple(each.span for each in report.explains)
    return Claim(
        diagnostic,
        specificity,
        report.requires,
        report.unless,
        explains,
        _proposals(report),
        report.stands_alone,
        report.forbids_fix,
    )
