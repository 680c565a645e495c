"""Reads and writes `value[index]`."""

from msgspec.structs import replace

from gpulint.analysis.domain.events.models import FieldWritten
from gpulint.analysis.domain.evidence import may_be_transferred
from gpulint.analysis.domain.marks import GRAPH, derived, history, remarked, without
from gpulint.analysis.domain.models import adopt
from gpulint.analysis.domain.objects import ClassValue, Instance, Tensor, Weights
from gpulint.analysis.domain.preference import any_of
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import (
    Checkpoint,
    Const,
    Either,
    Entries,
    Items,
    Kind,
    Library,
    Members,
    Registry,
    Status,
    Thing,
    Value,
    is_none,
    text_of,
)
from gpulint.analysis.domain.variation import cause_in, depends_on_rank
from gpulint.analysis.interpreter.access import attributes, containers, environment
from gpulint.analysis.interpreter.access.opaque import edited
from gpulint.analysis.interpreter.access.shares import share_of
from gpulint.analysis.interpreter.lookup.registered import entry_of, overwrite
from gpulint.analysis.interpreter.pytorch.operations import index_into
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.syntax import nodes

STRIDE_BY_RANK = Library("slice")


def read(flow: Flow, subject: Value, index: Value, node: nodes.Subscript) -> Value:
    is_slice = type(node.index) is nodes.Slice
    if index is STRIDE_BY_RANK:
        return share_of(flow, read(flow, subject, Thing(), node), flow.site(node))
    if depends_on_rank([index]):
        subject = remarked(subject, drop=(Trait.SHARED_NOISE,))  # each rank takes another part of it
    if type(subject) is Items and is_slice:
        return Items(list(subject.items), exact=False, site=subject.site)
    if isinstance(subject, (Items, Entries)):
        return containers.get_item(subject, index)
    if type(subject) is Either:
        return any_of([read(flow, option, index, node) for option in subject.options if not is_none(option)])
    if type(subject) is Registry:
        return entry_of(flow, subject, index)
    if type(subject) is Members:
        return attributes.named_by(flow, subject.owner, index, node)
    if isinstance(subject, (Library, ClassValue)):
        is_environment = type(subject) is Library and subject.name == "os.environ"
        return environment.read_variable(flow, index, flow.site(node)) if is_environment else subject
    key = text_of(index)
    if type(subject) is Checkpoint:
        return replace(subject, keys=(*subject.keys, key)) if key else derived([subject])
    if type(subject) is Instance and subject.is_module:
        named = subject.slots.get(key) if key and subject.slots else None
        return named or (
            Thing() if is_slice else containers.get_item(Items(subject.children, not subject.escaped), index)
        )
    if key is not None and isinstance(subject, Thing) and subject.device is None:
        return flow.attribute(subject, key, node)
    if key is not None and isinstance(subject, Thing) and not flow.frame.in_model:
        return flow.attribute(subject, key, node)
    if isinstance(subject, (Tensor, Thing)):
        parts = node.index.items if type(node.index) is nodes.Display else [node.index]
        keeps = any(type(p) is nodes.Slice or (type(p) is nodes.Constant and p.value is None) for p in parts)
        return index_into(flow, flow.site(node), subject, index, keeps)
    return derived([subject, index])


def write(flow: Flow, node: nodes.Subscript, value: Value) -> None:
    subject, index = flow.evaluate(node.value), flow.evaluate(node.index)
    if isinstance(subject, Tensor):
        may_be_transferred(value)
        if isinstance(node.value, nodes.Name) and node.value.id in flow.frame.slots and cause_in(value.marks):
            added = without(history([value]), GRAPH)
            flow.journal.store(flow.frame.slots, node.value.id, remarked(subject, add=added))
    elif isinstance(subject, (Items, Entries)):
        containers.set_item(flow, subject, index, value)
        holder = node.value
        if isinstance(holder, nodes.Attribute) and nodes.dotted(holder.value) == "self" and flow.frame.receiver:
            flow.emit(FieldWritten, flow.site(node), flow.frame.receiver, holder.name, value, True)
    elif isinstance(subject, Library) and subject.name == "os.environ":
        environment.write_variable(flow, index, value, flow.site(node))
    elif isinstance(subject, Registry):
        overwrite(subject, index)
    elif isinstance(subject, (Checkpoint, Weights)):
        edited(subject)
        is_each, device = flow.context.loops and text_of(index) is None, value.device
        if isinstance(subject, Weights) and is_each and device is not None and device.kind is Kind.CPU:
            subject.owner = Thing()  # its entries are now those of some model on the CPU
            flow.journal.set_status(subject.owner, Status.PLACE, device)
    elif isinstance(subject, Instance) and subject.is_module:
        adopt(subject, value)
        subject.children.append(value)
        subject.escaped = True
        if subject.slots is not None and (key := containers.key_of(index)) is not None and key in subject.slots:
            flow.journal.store(subject.slots, key, value)
        elif subject.slots is not None:
            containers.put_back_wrapped(flow, subject.slots, value)
    elif isinstance(subject, Thing) and isinstance(index, Const) and isinstance(index.value, str):
        flow.journal.store_on(subject, index.value, value)
