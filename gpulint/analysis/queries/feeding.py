"""Whether data goes into a later call. Marks cannot tell, since a data set does not keep those of its rows."""

from collections.abc import Iterable
from itertools import takewhile

from gpulint.analysis.domain.events.base import Event
from gpulint.analysis.domain.frames import Frame
from gpulint.semantic.occurrences import occurrences_in
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_Holder = str | nodes.Node
"""A variable, by its dotted name, or an expression."""
_RESULT = "return"
_FILLING = ("append", "extend", "update")


def feeds(parts: Iterable[nodes.Node], source: Event, sink: Event) -> bool:
    """Whether the call of `sink` is given something made of these expressions, which stand in the frame of `source`."""
    frames = list(sink.frame.stack())
    places = dict(zip(frames, [sink.site, *(each.call_site for each in frames)], strict=False))
    holders: set[_Holder] = set(parts)
    frame, start = source.frame, source.site.node.start
    while frame not in places:
        call = frame.call_site
        if frame.caller is None or call is None:
            return False
        holders = _for_caller(_spread(holders, frame, start), frame, call)
        frame, start = frame.caller, call.node.start
    for inner in [frame, *reversed(list(takewhile(lambda each: each is not frame, frames)))]:
        holders = _spread(holders, inner, start if inner is frame else 0)
        if (place := places[inner]) is not None and _is_made_of(place.node, holders):
            return True
        if inner.function is not None:
            holders = _fields(holders)
    return False


def _for_caller(holders: set[_Holder], frame: Frame, call: Site) -> set[_Holder]:
    kept = _fields(holders) | (holders & frame.declared.keys())
    if _RESULT in holders or (kept and frame.name == "__init__"):
        kept.add(call.node)
    owner = nodes.dotted(getattr(getattr(call.node, "function", None), "value", None))
    return kept | {owner} if owner and owner != "self" and _fields(holders) else kept


def _fields(holders: set[_Holder]) -> set[_Holder]:
    return {each for each in holders if isinstance(each, str) and each.startswith("self.")}


def _spread(given: set[_Holder], frame: Frame, start: int) -> set[_Holder]:
    """With the variables that the frame's code fills from them, from an offset on."""
    holders, code = set(given), frame.function_or_module
    found = occurrences_in(code).parents
    steps = {each for each in (*found, *found.values()) if each.end > start}
    for step in sorted(steps, key=lambda each: each.start):
        targets, value = _stores(step)
        if value is None or not _is_made_of(value, holders):
            continue
        if isinstance(step, nodes.Return) and Site(frame.namespace.module, step).function is code:
            holders.add(_RESULT)
        holders.update(name for each in targets for name in _variables(each))
    return holders


def _stores(step: nodes.Node) -> tuple[list[nodes.Expr], nodes.Node | None]:
    if isinstance(step, nodes.Assign):
        return step.targets, step.value
    if isinstance(step, nodes.Update):
        return [step.target], step.value
    if isinstance(step, nodes.Loop) and step.target is not None:
        return [step.target], step.subject
    if isinstance(step, nodes.Call) and isinstance(step.function, nodes.Attribute) and step.function.name in _FILLING:
        return [step.function.value], step
    return [], step.value if isinstance(step, nodes.Return) else None


def _variables(target: nodes.Node) -> list[str]:
    if isinstance(target, nodes.Display):
        return [name for each in target.items for name in _variables(each)]
    if isinstance(target, (nodes.Subscript, nodes.Starred)):
        return _variables(target.value)
    return [name] if (name := nodes.dotted(target)) else []


def _is_made_of(node: nodes.Node, holders: set[_Holder]) -> bool:
    if node in holders or nodes.dotted(node) in holders:
        return True
    is_size = nodes.last_name(node) in ("len", "shape") and not isinstance(node, nodes.Name)
    return not is_size and any(_is_made_of(each, holders) for each in nodes.children(node))
