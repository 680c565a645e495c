"""Which collectives a call of a function is sure to perform."""

from msgspec.structs import replace

from gpulint.analysis.domain.answers import settled_parts
from gpulint.analysis.domain.events.ranks import Collective, GroupStarted
from gpulint.analysis.domain.frames import Frame
from gpulint.analysis.domain.values import Condition, Likely, RankTest, Route
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_MOST_COLLECTIVES = 12


def as_callers_see(flow: Flow, collectives: list[Collective], frame: Frame) -> list[Collective]:
    distinct: dict[Site, Collective] = {}
    for each in collectives:
        optional = each.optional or _is_optional(flow, each, frame)
        if each.site not in distinct or (distinct[each.site].optional and not optional):
            distinct[each.site] = replace(each, optional=optional)
    return sorted(distinct.values(), key=lambda each: each.optional or not each.reportable)[:_MOST_COLLECTIVES]


def _is_optional(flow: Flow, collective: Collective, frame: Frame) -> bool:
    own = (each for each in collective.context.conditions() if each.frame is frame and not each.by_raising)
    return any(not isinstance(each.value, (Likely, RankTest)) and not _holds_in_group(flow, each) for each in own)


def _holds_in_group(flow: Flow, test: Condition) -> bool:
    """It asks for a setting without which the program starts no process group, and perhaps for several GPUs."""
    needs = [_settings_on(each.context) for each in flow.events[GroupStarted] if each.process is flow.process]
    return bool(needs) and test.holds and _follows_from(test.site.node, set.intersection(*needs))


def _settings_on(route: Route) -> set[str]:
    parts = (part for each in route.conditions() for part in settled_parts(each.site.node, each.holds))
    return {node.name for node, holds in parts if holds and isinstance(node, nodes.Attribute)}


def _follows_from(test: nodes.Node, settings: set[str]) -> bool:
    if isinstance(test, nodes.Logical):
        sides = (_follows_from(each, settings) for each in (test.left, test.right))
        return all(sides) if test.operator == "and" else any(sides)
    if isinstance(test, nodes.Compare) and test.operators == [">"]:
        count, limit = test.operands
        return nodes.last_name(count) == "device_count" and isinstance(limit, nodes.Constant) and limit.value == 1
    return isinstance(test, nodes.Attribute) and test.name in settings
