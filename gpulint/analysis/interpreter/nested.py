"""The calls of a nested function, which are all in sight unless it is handed on."""

from gpulint.analysis.domain.events.calls import NotFollowed
from gpulint.analysis.domain.frames import Function
from gpulint.analysis.domain.objects import Invocation
from gpulint.analysis.domain.values import Const, RankTest, Thing, Value
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.semantic.occurrences import occurrences_in
from gpulint.syntax import nodes

_MOST_CALLS = 4


def calls_left(flow: Flow, function: Function) -> list[tuple[Invocation, RankTest | None]] | None:
    """Those that were not followed, with their literals and the ranks that make them. None if there may be others."""
    outer = function.closure.function if function.closure else None
    if outer is None or function.node.decorators or function.node not in flow.memory.runs:
        return None
    found = occurrences_in(outer.node)
    mentions = map(function.site.at, found.names(function.node.name))
    # Above the `def`, the name may be another variable's.
    own = (each.node for each in mentions if each.node.start > function.node.start or each.function is not outer.node)
    calls = [found.call_of(each) for each in own]
    if None in calls:
        return None
    skipped = (each for each in flow.events[NotFollowed] if each.function.node is function.node)
    left = {(each.site.node, each.context.guard is None): each.context.guard for each in skipped}
    if len(left) > _MOST_CALLS or any(node not in calls for node, _ in left):
        return None
    return [(_literals(function, node), guard) for (node, _), guard in left.items() if isinstance(node, nodes.Call)]


def _literals(function: Function, node: nodes.Call) -> Invocation:
    def value(given: nodes.Node) -> Value:
        return (
            Const(given.value, function.site.at(given))
            if isinstance(given, nodes.Constant)
            else Thing(from_outside=True)
        )

    if node.unpacks:
        return Invocation(function.site, open=True)
    keywords = {each.name: value(each.value) for each in node.keywords if each.name}
    return Invocation(function.site, [*map(value, node.arguments)], keywords)
