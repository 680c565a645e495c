"""Ranks that wait in an endless loop for work, which the main process hands out from a callback or a server."""

from gpulint.analysis.domain.events.ranks import Collective, Split
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import name_at
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def serves_main_process(split: Split, collective: Collective) -> bool:
    """The loop lies behind the test, and its module makes the same call elsewhere."""
    steps = (*collective.through, collective.site)
    loops = [step.at(each) for step in steps for each in step.around if _is_endless(each)]
    own = next((each for each in loops if not each.holds(split.site)), None)
    return own is not None and any(not own.holds(each) for each in _calls_like(collective.site))


def _is_endless(statement: nodes.Node) -> bool:
    if not isinstance(statement, nodes.Loop) or statement.target is not None:
        return False
    return isinstance(statement.subject, nodes.Constant) and bool(statement.subject.value)


def _calls_like(call: Site) -> list[Site]:
    others = occurrences_in(call.module).calls(name_at(call))
    return [call.at(each) for each in others if each is not call.node]
