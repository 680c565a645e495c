"""Reads and writes `value.name`."""

from msgspec.structs import replace

from gpulint.analysis import wrappers
from gpulint.analysis.devices import place_of
from gpulint.analysis.events import EarlyDeviceRead, FieldRead, FieldWritten
from gpulint.analysis.evidence import source_of, used_as_tensor
from gpulint.analysis.flow import Flow
from gpulint.analysis.instances import build
from gpulint.analysis.joins import join_all, weakened
from gpulint.analysis.marks import GRAPH, history, without
from gpulint.analysis.modules import adopt, weight_of
from gpulint.analysis.naming import by_convention
from gpulint.analysis.operations import borrowed_device, like
from gpulint.analysis.sites import Site
from gpulint.analysis.state import Invocation
from gpulint.analysis.symbols import library_member, namespace_of, package_member
from gpulint.analysis.traits import Mark, Trait
from gpulint.analysis.values import (
    ELSEWHERE,
    ClassValue,
    Const,
    Count,
    Device,
    Either,
    Entries,
    Function,
    Instance,
    Items,
    Kind,
    Library,
    Likely,
    Number,
    Package,
    Partial,
    Rank,
    Stored,
    Super,
    Tensor,
    Thing,
    Unwrapped,
    Value,
    Wrapper,
    is_none,
    is_unknown,
)
from gpulint.knowledge import conventions, frameworks
from gpulint.knowledge.distributed import Scope
from gpulint.syntax import nodes

_METADATA = frozenset({"shape", "ndim", "dtype", "requires_grad", "layout"})
_TENSOR_VIEWS = frozenset({"data", "grad", "T", "mT", "real", "imag"})


def read(flow: Flow, owner: Value, name: str, node: nodes.Node) -> Value:
    if isinstance(owner, Library):
        return library_member(flow, owner, name)
    if isinstance(owner, Instance):
        return _instance_attribute(flow, owner, name, node)
    if isinstance(owner, (Tensor, Thing)):
        return _data_attribute(flow, owner, name, node)
    if isinstance(owner, Package):
        return package_member(flow, owner, name)
    if isinstance(owner, Wrapper):
        return wrappers.attribute(flow, owner, name, flow.site(node))
    if isinstance(owner, Unwrapped):
        return read(flow, owner.wrap.inner, name, node)
    if isinstance(owner, Either):
        return join_all([read(flow, option, name, node) for option in owner.options if not is_none(option)])
    if isinstance(owner, ClassValue):
        member = owner.cls.member(name)
        if isinstance(member, Function):
            return replace(member, receiver=owner) if has_decorator(member, "classmethod") else member
        return _setting(flow, member, name, node)
    if isinstance(owner, Super):
        cls = owner.receiver.cls if isinstance(owner.receiver, (Instance, ClassValue)) else None
        member = (cls or owner.after).member(name, after=owner.after)
        return _bound(flow, member, owner.receiver, node) if member else Thing()
    if isinstance(owner, Device):
        if name == "type" and owner.kind is Kind.CUDA and not owner.borrowed:
            return Const("cuda", sure=False)
        return owner if name == "index" and (owner.borrowed or owner.index) else Thing()
    if isinstance(owner, Entries) and name in owner.slots:
        return owner.slots[name]
    return by_convention(flow, name, node) or Thing(marks=history([owner]))


def has_decorator(function: Function, *names: str) -> bool:
    return any(nodes.last_name(decorator) in names for decorator in function.node.decorators)


def _data_attribute(flow: Flow, owner: Tensor | Thing, name: str, node: nodes.Node) -> Value:
    if isinstance(owner, Thing) and owner.slots and name in owner.slots:
        return _setting(flow, owner.slots[name], name, node)
    if name in _METADATA:
        if name == "shape" and isinstance(owner, Thing) and owner.handed is not None:
            owner.handed.shaped = True
        return Items([Number()], exact=False) if name == "shape" else Thing()
    holder = nodes.last_name(getattr(node, "value", None))
    is_option = holder in conventions.OPTION_HOLDERS
    if name == "device" and not is_option:
        if flow.frame.in_model:
            used_as_tensor(owner, flow.context)
        return borrowed_device(owner)
    if name == "is_cuda":
        used_as_tensor(owner, flow.context)
        if (source := source_of(owner)) is not None:
            source.on_device = True
        return Likely(
            not (isinstance(owner, Tensor) and owner.device and owner.device.kind is Kind.CPU and not owner.stored)
        )
    if name in _TENSOR_VIEWS and (isinstance(owner, Tensor) or (owner.device is not None and flow.frame.in_model)):
        marks = without(owner.marks, GRAPH) if name == "data" else history([owner])
        if isinstance(owner, Tensor):
            return like(owner, owner.scalar, marks)
        return Thing(handed=owner.handed, marks=marks, device=owner.device)
    if isinstance(owner, Tensor):
        return Thing(marks=history([owner]))
    return _unknown_attribute(flow, owner, name, node, is_option)


def _unknown_attribute(flow: Flow, owner: Thing, name: str, node: nodes.Node, is_option: bool = False) -> Value:
    value = by_convention(flow, name, node)
    if value is None:
        marks = history([owner]) if owner.marks else owner.marks
        value = Thing(marks=marks | {Mark(Trait.OPTION, flow.site(node), name)} if is_option else marks)
    if owner.slots is not None and not isinstance(value, (Rank, Likely)):
        owner.slots.setdefault(name, value)  # the same unknown each time, so that what is done to it sticks
    return value


def _setting(flow: Flow, value: Value | None, name: str, node: nodes.Node) -> Value:
    """A stored value. Code that the trace does not see may have changed a constant."""
    if value is None or isinstance(value, (Const, Number)) or (is_unknown(value) and value.device is None):
        guess = by_convention(flow, name, node)
        is_switched_off = isinstance(value, Const) and value.value is False and value.sure
        if guess is not None and not (isinstance(guess, Likely) and is_switched_off):
            return guess
    if isinstance(value, Const):
        return Thing(marks=value.marks) if value.value is None else weakened(value)
    return value or Thing()


def _instance_attribute(flow: Flow, owner: Instance, name: str, node: nodes.Node) -> Value:
    build(flow, owner)
    assert owner.slots is not None
    if owner.is_module and not flow.frame.in_model and not flow.frame.builds_module:
        flow.emit(FieldRead, flow.site(node), owner, name)
    value = owner.slots.get(name)
    if value is not None:
        return _setting(flow, value, name, node)
    member = owner.cls.member(name) if owner.cls else None
    if member is not None:
        return _bound(flow, member, owner, node) if isinstance(member, Function) else _setting(flow, member, name, node)
    if owner.layer and name in ("weight", "bias"):
        return weight_of(owner)
    if owner.library in frameworks.ACCELERATE_STATES or owner.library == frameworks.FABRIC:
        if name == "device":
            return Device(Kind.CUDA, Rank(Scope.LOCAL, flow.site(node)), flow.site(node), borrowed=True)
        if name == "state":
            return owner
    if name == "device" and owner.is_module:
        device = Device(Kind.MODEL, borrowed=True) if place_of(owner) is None else ELSEWHERE
        if owner.cls is not None and owner.cls.is_lightning and flow.frame.builds_module:
            device = Device(Kind.ELSEWHERE, site=flow.site(node))
            flow.emit(EarlyDeviceRead, flow.site(node), device)
        return device
    if name == "trainer" and owner.cls is not None and owner.cls.is_lightning:
        return Instance(library=frameworks.TRAINER, generic=True, slots=flow.slots())
    if name == "strategy" and owner.library in (frameworks.TRAINER, frameworks.FABRIC):
        return Instance(library="lightning.Strategy", generic=True, slots=flow.slots())
    if name in ("num_devices", "num_processes"):
        return Count()
    return _unknown_attribute(flow, owner, name, node)


def _bound(flow: Flow, member: Value, receiver: Value, node: nodes.Node) -> Value:
    if not isinstance(member, Function) or (member.node.decorators and has_decorator(member, "staticmethod")):
        return member
    if (
        member.node.decorators
        and has_decorator(member, "classmethod")
        and isinstance(receiver, Instance)
        and receiver.cls
    ):
        receiver = ClassValue(receiver.cls)
    method = replace(member, receiver=receiver)
    if member.node.decorators and has_decorator(member, "property", "cached_property"):
        return flow.call(method, Invocation(flow.site(node)))
    return method


def write(flow: Flow, owner: Value, name: str, value: Value, site: Site) -> None:
    if isinstance(owner, Wrapper):
        owner.wrap.slots[name] = value
    elif isinstance(owner, Unwrapped):
        write(flow, owner.wrap.inner, name, value, site)
    elif isinstance(owner, Either):
        for option in owner.options:
            write(flow, option, name, value, site)
    elif isinstance(owner, Package) and owner.path and (namespace := namespace_of(flow, owner.path)):
        namespace.binders.pop(name, None)
        flow.store(namespace.slots, name, value)
    elif isinstance(owner, Instance) and owner.is_module:
        build(flow, owner)
        flow.emit(FieldWritten, site, owner, name, value)
        flow.store_on(owner, name, _as_module_field(flow, owner, name, value, site))
    elif isinstance(owner, Thing):
        if isinstance(value, (Tensor, Device)) or value.device is not None:
            flow.emit(FieldWritten, site, owner, name, value)
        flow.store_on(owner, name, value)
    elif isinstance(owner, Tensor) and name == "data":
        flow.emit(FieldWritten, site, owner, name, value)


def _as_module_field(flow: Flow, owner: Instance, name: str, value: Value, site: Site) -> Value:
    previous = owner.slots.get(name) if owner.slots else None
    if isinstance(previous, Tensor) and previous.registered:
        return previous  # assigning to a buffer's name keeps it a buffer
    if flow.frame.in_model:
        return value
    owner.assigned[name] = site
    adopt(owner, value)
    return _stored(value, Stored(owner, name, site)) if flow.frame.builds_module else value


def _stored(value: Value, stored: Stored) -> Value:
    if isinstance(value, Tensor) and not value.registered and value.device is not None:
        kind = Kind.ELSEWHERE if value.device.kind in (Kind.INPUT, Kind.MODEL) else value.device.kind
        statement = stored.site.module.source(stored.site.statement)
        if value.device.kind is Kind.MODEL and "Parameter(" in statement and "device" not in statement:
            kind = Kind.CPU  # computed from a parameter once, before the model moves
        return replace(value, stored=value.stored or stored, device=replace(value.device, kind=kind, source=None))
    if isinstance(value, Function):
        return replace(value, stored=stored)
    if isinstance(value, Partial):
        return replace(value, function=_stored(value.function, stored))
    if type(value) is Thing and value.device is not None:
        return replace(value, device=None, handed=None)
    if isinstance(value, Entries):
        value.slots.update(
            {key: _stored(item, stored) for key, item in value.slots.items() if isinstance(item, (Tensor, Function))}
        )
    elif isinstance(value, Items):
        value.items = [_stored(item, stored) if isinstance(item, (Tensor, Function)) else item for item in value.items]
    return value
