"""Traces one module and runs every rule on the trace."""

import gc
import importlib
import pkgutil
from functools import cache
from types import ModuleType

from gpulint import rules
from gpulint.analysis.project import Project
from gpulint.analysis.trace import Trace, describe_fault
from gpulint.diagnostics import Diagnostic, Related, Span
from gpulint.rules import facts
from gpulint.rules.outcome import Claim, Outcome
from gpulint.rules.reporting import Fact, Report
from gpulint.syntax import nodes

_DEFAULT_SPECIFICITY = 5


@cache
def discover() -> dict[str, ModuleType]:
    """Each rule's module, by code: `gpu101_hardcoded_cuda.py` is GPU101."""
    names = sorted(found.name for found in pkgutil.iter_modules(rules.__path__) if found.name.startswith("gpu"))
    return {name[:6].upper(): importlib.import_module(f"{rules.__name__}.{name}") for name in names}


def inspect_module(path: str, project: Project) -> Outcome:
    module = project.module(path)
    if module is None:
        return Outcome()
    outcome = _run_rules(Trace(module, project))
    if not gc.isenabled():
        gc.collect(0)  # a trace is full of cycles
    return outcome


def _run_rules(trace: Trace) -> Outcome:
    outcome = Outcome(faults=trace.faults)
    claims: dict[Claim, None] = {}
    for fact in facts.of(trace):
        _note(outcome, fact)
    for code, rule in discover().items():
        try:
            for result in rule.check(trace):
                if isinstance(result, Fact):
                    _note(outcome, result)
                else:
                    claims[_claim(code, getattr(rule, "SPECIFICITY", _DEFAULT_SPECIFICITY), result)] = None
        except Exception as error:  # one rule's fault must not silence the others
            outcome.faults.append(describe_fault(f"rule {code}", error))
    outcome.claims = list(claims)
    return outcome


def _note(outcome: Outcome, fact: Fact) -> None:
    outcome.facts.setdefault(fact.name, fact.site and Related(fact.site.span, fact.label))


def _claim(code: str, specificity: int, report: Report) -> Claim:
    site = report.site
    around = nodes.enclosing_statements(site.module, site.node.start)
    header = site.at(around[-1]).span if around else site.span
    labels: dict[Span, str] = {}
    for place, label in report.related:
        if place is not None:
            labels.setdefault(place if isinstance(place, Span) else place.span, label)
    related = tuple(Related(span, label) for span, label in labels.items() if span != site.span)
    extent = (min(header.start, site.span.start), max(header.end, site.span.end))
    diagnostic = Diagnostic(code, report.severity, site.span, extent, report.message, report.help, related, report.fix)
    explains = tuple(each.span for each in report.explains)
    return Claim(diagnostic, specificity, report.requires, report.unless, explains, report.forbids_fix)
