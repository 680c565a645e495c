"""Calls into code that the analysis cannot, or need not, see."""

from gpulint.analysis.events import GpuChosen
from gpulint.analysis.evidence import may_be_transferred, needed_on_host
from gpulint.analysis.flow import Flow
from gpulint.analysis.marks import PER_RANK, history, remarked, without
from gpulint.analysis.naming import by_convention
from gpulint.analysis.state import Invocation
from gpulint.analysis.values import (
    Checkpoint,
    Device,
    Entries,
    Instance,
    Items,
    Kind,
    Rank,
    Thing,
    Value,
    Weights,
    bare,
    contents_of,
)
from gpulint.knowledge import conventions
from gpulint.syntax import nodes

RENAMED = "<renamed>"


def opaque_call(flow: Flow, name: str, receiver: Value | None, call: Invocation) -> Value:
    given = call.values
    for value in given:
        escape(value)
    for keyword in call.keywords.keys() & {"device", "device_id", "device_map"}:
        for index in contents_of(call.keywords[keyword]) or [call.keywords[keyword]]:
            if isinstance(index, Rank):
                flow.emit(GpuChosen, call.site, Device(Kind.CUDA, index, call.site_of(None, keyword)), None)
    marks = history([*given, receiver] if receiver is not None else given)
    if conventions.SYNCING_CALL.search(name):
        flow.perform("?", call.site, sure=False)
        synchronized(flow, call)
        marks = without(marks, PER_RANK)
    return by_convention(flow, name, call.site.node) or Thing(marks=marks)


def escape(value: Value) -> None:
    """Unseen code may register, move or change what it is given."""
    needed_on_host(value)
    may_be_transferred(value)
    for each in (bare(value), *contents_of(value)):
        if isinstance(each, Instance):
            each.escaped = True
    edited(value)


def edited(state: Value) -> None:
    """A state dict that code changes may no longer have the keys that it had."""
    if isinstance(state, Checkpoint):
        state.keys = (RENAMED,)
    elif isinstance(state, Weights):
        state.owner = Thing()


def synchronized(flow: Flow, call: Invocation) -> None:
    """A collective works in place: afterwards, ranks agree on the variables that it was given."""
    for node in getattr(call.site.node, "arguments", ()):
        while isinstance(node, nodes.Attribute) and node.name == "data":
            node = node.value
        if isinstance(node, nodes.Name) and (value := flow.frame.slots.get(node.id)) is not None:
            if isinstance(value, Items):
                agreed: Value = Items([Thing()], exact=False)
            else:
                agreed = value if isinstance(value, Entries) else remarked(value, drop=PER_RANK)
            if agreed is not value:
                flow.store(flow.frame.slots, node.id, agreed)
