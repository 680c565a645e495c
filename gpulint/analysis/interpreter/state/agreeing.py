"""A collective works in place: afterwards, ranks agree on what it was given, under whatever name it is kept."""

from gpulint.analysis.domain.marks import PER_RANK, remarked
from gpulint.analysis.domain.objects import Invocation
from gpulint.analysis.domain.values import Entries, Items, Slots, Thing, Value
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries.torch.tensors import VIEWS
from gpulint.semantic.scopes import uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def synchronized(flow: Flow, call: Invocation) -> None:
    """A helper whose result is used has most likely built a new dict, and left the old one alone."""
    is_for_result = not isinstance(call.site.statement, nodes.Evaluate)
    for node in getattr(call.site.node, "arguments", ()):
        if not (is_for_result and isinstance(held_by(flow, node), Entries)):
            agree_on(flow, node)


def reduced_in_place(flow: Flow, call: Invocation) -> None:
    """A collective itself also writes through a view, where a helper may have made a copy."""
    synchronized(flow, call)
    given = call.site_of(0, "tensor")
    if isinstance(given.node, nodes.Call) and nodes.last_name(given.node) in VIEWS:
        agree_on(flow, given.receiver)


def agree_on_items(flow: Flow, loop: nodes.Loop) -> None:
    """A loop has exchanged the items of `(total, count)` or `scores.items()`, one at a time."""
    subject = loop.subject
    if _works_on_clones(flow.site(loop), subject):
        return
    if isinstance(subject, nodes.Display):
        agree_on(flow, subject)
        return
    for node in nodes.walk(subject):
        if isinstance(node, (nodes.Name, nodes.Attribute)) and isinstance(held_by(flow, node), (Items, Entries)):
            agree_on(flow, node)


def _works_on_clones(loop: Site, subject: nodes.Expr) -> bool:
    """And stores none of them back."""
    targets = (target for each in nodes.walk(loop.node) if isinstance(each, nodes.Assign) for target in each.targets)
    filled = {nodes.last_name(each.value) for each in targets if isinstance(each, nodes.Subscript)}
    return "clone" in uses_of(loop).called and filled.isdisjoint(uses_of(loop.at(subject)).words)


def agree_on(flow: Flow, node: nodes.Node | None) -> None:
    """Where the part that is meant is not known, the whole stands for it."""
    if isinstance(node, nodes.Display):
        for each in node.items:
            agree_on(flow, each)
    elif place := _place_of(flow, node):
        _agree_at(flow, *place)
    elif isinstance(node, nodes.Subscript) or (isinstance(node, nodes.Attribute) and node.name == "data"):
        agree_on(flow, node.value)


def _agree_at(flow: Flow, slots: Slots[str], key: str) -> None:
    value = slots[key]
    if isinstance(value, Entries):  # in place, since other variables may hold the same dict
        value.others[:] = [remarked(each, drop=PER_RANK) for each in value.others]
        changes = [(value.slots, name, remarked(each, drop=PER_RANK)) for name, each in value.slots.items()]
    elif isinstance(value, Items) and slots is flow.frame.slots:
        changes = [(slots, key, Items([Thing()], exact=False))]
    else:
        changes = [(slots, key, remarked(value, drop=PER_RANK))]
    for holder, name, agreed in changes:
        if agreed is not holder[name]:
            flow.journal.store(holder, name, agreed)


def _place_of(flow: Flow, node: nodes.Node | None) -> tuple[Slots[str], str] | None:
    """A variable, or a field or a named entry of what one holds."""
    if isinstance(node, nodes.Name):
        return (flow.frame.slots, node.id) if node.id in flow.frame.slots else None
    if not isinstance(node, (nodes.Attribute, nodes.Subscript)):
        return None
    owner = held_by(flow, node.value)
    key = node.name if isinstance(node, nodes.Attribute) else getattr(node.index, "value", None)
    slots = owner.slots if isinstance(owner, (Thing, Entries)) else None
    return (slots, key) if slots is not None and isinstance(key, str) and key in slots else None


def held_by(flow: Flow, node: nodes.Node) -> Value | None:
    place = _place_of(flow, node)
    return place[0][place[1]] if place else None
