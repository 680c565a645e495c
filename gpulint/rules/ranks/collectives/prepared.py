"""What a program's calls of `prepare` show about the collectives that follow."""

from itertools import pairwise

from gpulint.analysis.domain.answers import are_among
from gpulint.analysis.domain.events.frameworks import Prepared
from gpulint.analysis.domain.events.ranks import Split
from gpulint.analysis.domain.models import is_module
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.guesses import names
from gpulint.analysis.queries.trace import Trace
from gpulint.semantic.occurrences import Occurrences, occurrences_in
from gpulint.syntax import nodes

_ONLY_INSPECT = ("accumulate", "no_sync", "unwrap_model")


def is_nothing_prepared_run(trace: Trace, split: Split) -> bool:
    """What `prepare` returns, loaders aside, is kept in variables that are neither called nor handed on."""
    prepared = [each for each in trace.events(Prepared) if each.process is split.process]
    return bool(prepared) and not any(map(_may_be_run, prepared))


def rules_out_deepspeed(trace: Trace, split: Split) -> bool:
    """On the way here one `prepare` gets several models, for which it raises under DeepSpeed."""
    calls = [
        (each.site, each.frame)
        for each in trace.events(Prepared)
        if each.process is split.process
        and (is_module(each.given) or names.is_model(nodes.last_name(each.given_at.node)))
        and are_among(each.context.conditions(), split.context.conditions())
    ]
    return any(first == second for first, second in pairwise(calls))


def _may_be_run(prepared: Prepared) -> bool:
    if prepared.result.marked(Trait.PREPARED):
        return False
    site, statement = prepared.site, prepared.site.statement
    if not isinstance(statement, nodes.Assign) or statement.value is not site.node:
        return True
    target = statement.targets[0]
    if isinstance(target, nodes.Display):
        pairs = zip(getattr(site.node, "arguments", ()), target.items, strict=False)
        target = next((kept for given, kept in pairs if given is prepared.given_at.node), target)
    if not isinstance(target, nodes.Name) or target.id not in prepared.frame.slots or prepared.frame.declared:
        return True
    found = occurrences_in(site.function_or_module)
    return not all(_only_inspects(found, each) for each in found.names(target.id) if not _is_in(statement, each))


def _is_in(statement: nodes.Stmt, use: nodes.Name) -> bool:
    return statement.start <= use.start < statement.end


def _only_inspects(found: Occurrences, use: nodes.Name) -> bool:
    if (member := found.member_of(use)) is not None:
        return member not in ("forward", "__call__")
    call = found.call_taking(use)
    return found.assignment_to(use) is not None or (call is not None and nodes.last_name(call) in _ONLY_INSPECT)
