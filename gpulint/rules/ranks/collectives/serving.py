"""Ranks that wait in an endless loop for work, which the main process hands out from a callback or a server."""

from gpulint.analysis.domain.events.ranks import Collective, GroupCall, Split
from gpulint.analysis.queries.trace import Trace
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import name_at
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def serves_main_process(trace: Trace, split: Split, collective: Collective) -> bool:
    """The loop lies behind the test, and its module makes the same call where these ranks are not seen to run."""
    steps = (*collective.through, collective.site)
    loops = [step.at(each) for step in steps for each in step.around if _is_endless(each)]
    own = next((each for each in loops if not each.holds(split.site)), None)
    if own is None:
        return False
    calls = (each for each in trace.events(GroupCall) if each.context.is_assumed is split.context.is_assumed)
    by_all = {each.site for each in calls if each.context.guard is None and each.process is split.process}
    return any(not own.holds(each) and each not in by_all for each in _calls_like(collective.site))


def _is_endless(statement: nodes.Node) -> bool:
    if not isinstance(statement, nodes.Loop) or statement.target is not None:
        return False
    return isinstance(statement.subject, nodes.Constant) and bool(statement.subject.value)


def _calls_like(call: Site) -> list[Site]:
    others = occurrences_in(call.module).calls(name_at(call))
    return [call.at(each) for each in others if each is not call.node]
