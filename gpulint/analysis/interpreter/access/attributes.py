"""Reads and writes `value.name`."""

from msgspec.structs import replace

from gpulint.analysis.domain.events.devices import EarlyDeviceRead
from gpulint.analysis.domain.events.models import FieldRead, FieldWritten
from gpulint.analysis.domain.events.wrappers import WrapperWritten
from gpulint.analysis.domain.evidence import source_of, used_as_tensor
from gpulint.analysis.domain.frames import Function
from gpulint.analysis.domain.marks import GRAPH, history, without
from gpulint.analysis.domain.models import adopt, place_of
from gpulint.analysis.domain.objects import (
    ClassValue,
    Instance,
    Invocation,
    Partial,
    Stored,
    Super,
    Tensor,
    Unwrapped,
    Wrapper,
)
from gpulint.analysis.domain.preference import any_of, one_of, weakened
from gpulint.analysis.domain.traits import NO_MARKS, Mark, Trait
from gpulint.analysis.domain.values import (
    ELSEWHERE,
    Certainty,
    Const,
    Count,
    Device,
    Either,
    Entries,
    Items,
    Kind,
    Library,
    Likely,
    Members,
    Number,
    Package,
    Rank,
    RankTest,
    Thing,
    Value,
    is_none,
    is_unknown,
    text_of,
)
from gpulint.analysis.guesses import names
from gpulint.analysis.guesses.frameworks import guess_for_option
from gpulint.analysis.guesses.ranks import guess, guess_in_place_of
from gpulint.analysis.interpreter.lookup.instances import build
from gpulint.analysis.interpreter.lookup.members import bound, member_of
from gpulint.analysis.interpreter.lookup.symbols import global_value, library_member, package_member
from gpulint.analysis.interpreter.lookup.trainers import trainer_attribute
from gpulint.analysis.interpreter.pytorch import replacements, wrappers
from gpulint.analysis.interpreter.pytorch.devices import (
    is_chosen_device,
    made_by_default,
    note_replacement,
    read_constant,
)
from gpulint.analysis.interpreter.pytorch.gathering import applier_of
from gpulint.analysis.interpreter.pytorch.modules import set_trainable, weight_of
from gpulint.analysis.interpreter.pytorch.operations import borrowed_device, like
from gpulint.analysis.interpreter.pytorch.updates import note_sync_switch
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries import accelerate, lightning, transformers
from gpulint.libraries.accelerate import ACCELERATOR
from gpulint.libraries.lightning import FABRIC, STRATEGY, TRAINER
from gpulint.libraries.torch.distributed import RankScope
from gpulint.libraries.torch.gradients import SYNC_FIELD
from gpulint.libraries.torch.tensors import METADATA
from gpulint.semantic.hierarchy import Class
from gpulint.semantic.scopes import uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_TENSOR_VIEWS = frozenset({"data", "grad", "T", "mT", "real", "imag"})


def read(flow: Flow, owner: Value, name: str, node: nodes.Node) -> Value:
    if name == "__dict__" and isinstance(owner, (Library, Package)):
        return Members(owner)
    if type(owner) is Library:
        return library_member(flow, owner, name)
    if type(owner) is Instance:
        return _instance_attribute(flow, owner, name, node)
    if isinstance(owner, (Tensor, Thing)):
        return _data_attribute(flow, owner, name, node)
    if type(owner) is Package:
        return package_member(flow, owner, name)
    if type(owner) is Wrapper:
        return wrappers.attribute(flow, owner, name, flow.site(node))
    if type(owner) is Unwrapped:
        return read(flow, owner.wrap.inner, name, node)
    if type(owner) is Either:
        return any_of([read(flow, option, name, node) for option in owner.options if not is_none(option)])
    if type(owner) is ClassValue:
        member = member_of(flow, owner.cls, name)
        if type(member) is Function:
            return replace(member, receiver=owner) if member.has_decorator("classmethod") else member
        applier = applier_of(owner, flow.site(node)) if name == "apply" else None
        return applier or _setting(flow, member, name, node)
    if type(owner) is Super:
        cls = owner.receiver.cls if isinstance(owner.receiver, (Instance, ClassValue)) else None
        member = member_of(flow, cls or owner.after, name, after=owner.after)
        return _bound(flow, member, owner.receiver, node) if member else Thing()
    if type(owner) is Device:
        if name == "type" and owner.kind is Kind.CUDA and not owner.borrowed:
            return Const("cuda", certainty=Certainty.DEFAULT)
        return owner if name == "index" and (owner.borrowed or owner.index) else Thing()
    if type(owner) is Entries and name in owner.slots:
        return owner.slots[name]
    return guess(name, flow.module, node) or Thing(marks=history([owner]))


def named_by(flow: Flow, owner: Value, name: Value | None, node: nodes.Node) -> Value:
    """An attribute whose name is computed. For a module's member, an option's default is one of the choices."""
    wanted = text_of(name)
    if name is None or wanted is None or not (name.sure or isinstance(owner, (Library, Package))):
        return Thing(from_outside=not isinstance(owner, (Library, Package)))
    found = read(flow, owner, wanted, node)
    return found if name.sure else one_of(found, Thing())


def _data_attribute(flow: Flow, owner: Tensor | Thing, name: str, node: nodes.Node) -> Value:
    if isinstance(owner, Thing) and owner.slots and name in owner.slots:
        return _setting(flow, owner.slots[name], name, node)
    if name in METADATA:
        if name == "shape" and isinstance(owner, Thing) and owner.handed is not None:
            owner.handed.shaped = True
        return Items([Number()], exact=False) if name == "shape" else Thing()
    holder = nodes.last_name(getattr(node, "value", None))
    is_option = names.holds_options(holder)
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
    value = guess(name, flow.module, node) or (guess_for_option(name, flow.site(node)) if is_option else None)
    if value is None:
        marks = history([owner]) if owner.marks else owner.marks
        if name == "dataset" and owner.marked(Trait.PREPARED) and not owner.marked(Trait.PREPARED_BATCH):
            marks = without(marks, (Trait.PREPARED, Trait.OWN_DATA))  # a prepared loader keeps the whole data set
        marks = marks | {Mark(Trait.OPTION, flow.site(node), name)} if is_option else marks
        value = Thing(from_outside=True, marks=marks)
    if owner.slots is not None and not isinstance(value, (Rank, Likely)):
        owner.slots.setdefault(name, value)  # the same unknown each time, so that what is done to it sticks
    return value


def _setting(flow: Flow, value: Value | None, name: str, node: nodes.Node) -> Value:
    """A stored value. Code that the trace does not see may have changed a constant."""
    if value is None or (type(value) is Const and value.value is None):
        value = Thing(from_outside=True, marks=value.marks if value else NO_MARKS)
    if value.device is None and (guessed := guess_in_place_of(value, name, flow.module, node)) is not None:
        return guessed
    return weakened(value) if type(value) is Const else value


def _instance_attribute(flow: Flow, owner: Instance, name: str, node: nodes.Node) -> Value:
    build(flow, owner)
    assert owner.slots is not None
    if owner.is_module and not flow.frame.in_model and not flow.frame.builds_module:
        flow.emit(FieldRead, flow.site(node), owner, name)
    if owner.library in transformers.OBJECTS and (part := trainer_attribute(flow, owner, name, flow.site(node))):
        return part
    value = owner.slots.get(name)
    if type(value) is Tensor and value.stored is not None and owner is flow.frame.receiver:
        return read_constant(flow, value, flow.site(node))
    if value is not None:
        return _setting(flow, value, name, node)
    member = member_of(flow, owner.cls, name)
    if type(member) is Function:
        return _bound(flow, member, owner, node)
    if type(member) is Const and isinstance(member.value, bool) and owner.cls and _is_overridden(owner.cls, name):
        return member
    if member is not None:  # a class attribute is a default, as in a dataclass
        default = Thing(from_outside=True, marks=member.marks) if is_unknown(member) else weakened(member)
        return _setting(flow, default, name, node)
    if (known := _framework_rank(owner, name, flow.site(node))) is not None:
        return known
    if owner.layer and name in ("weight", "bias"):
        return weight_of(owner)
    if owner.library in (ACCELERATOR, FABRIC):
        if name == "device":
            return Device(Kind.CUDA, Rank(RankScope.LOCAL, flow.site(node)), flow.site(node), borrowed=True)
        if name == "state":
            return owner
    if name == "device" and owner.is_module:
        device = Device(Kind.MODEL, borrowed=True) if place_of(owner) is None else ELSEWHERE
        if owner.cls is not None and owner.cls.is_lightning and flow.frame.builds_module:
            device = Device(Kind.ELSEWHERE, site=flow.site(node))
            flow.emit(EarlyDeviceRead, flow.site(node), device)
        return device
    if name == "trainer" and owner.cls is not None and owner.cls.is_lightning:
        return Instance(library=TRAINER, generic=True, slots=flow.journal.new_slots())
    if name == "strategy" and owner.library in (TRAINER, FABRIC):
        return Instance(library=STRATEGY, generic=True, slots=flow.journal.new_slots())
    if name in ("num_devices", "num_processes"):
        return Count()
    return _unknown_attribute(flow, owner, name, node)


def _is_overridden(cls: Class, name: str) -> bool:
    """A subclass that sets its base's switch means it."""
    return sum(name in each.members for each in cls.ancestry) > 1


def _framework_rank(owner: Instance, name: str, site: Site) -> Value | None:
    if owner.library == ACCELERATOR:
        ranks, tests = accelerate.RANKS, accelerate.MAIN_TESTS
    elif owner.library in (TRAINER, FABRIC, STRATEGY) or (owner.cls is not None and owner.cls.is_lightning):
        ranks, tests = lightning.RANKS, lightning.MAIN_TESTS
    else:
        return None
    if name in ranks:
        return Rank(ranks[name], site, certainty=owner.certainty)
    return RankTest(site, tests[name], main=True, certainty=owner.certainty) if name in tests else None


def _bound(flow: Flow, member: Value, receiver: Value, node: nodes.Node) -> Value:
    if not isinstance(member, Function):
        return member
    method = bound(member, receiver)
    if member.node.decorators and member.has_decorator("property", "cached_property"):
        return flow.call(method, Invocation(flow.site(node)))
    return method


def write(flow: Flow, owner: Value, name: str, value: Value, site: Site) -> None:
    if type(owner) is Wrapper:
        owner.wrap.fields[name] = value
        flow.emit(WrapperWritten, site, owner, name, value)
        if name == SYNC_FIELD:
            note_sync_switch(flow, owner, value, site)
    elif type(owner) is Unwrapped:
        write(flow, owner.wrap.inner, name, value, site)
    elif type(owner) is Either:
        for option in owner.options:
            write(flow, option, name, value, site)
    elif type(owner) is Package and (namespace := flow.program.namespace_at(owner.target.path)):
        if is_chosen_device(value):
            note_replacement(flow, global_value(flow, namespace, name), value)
        namespace.asked.add(name)
        flow.journal.store(namespace.slots, name, value)
    elif type(owner) is Instance and owner.is_module:
        build(flow, owner)
        flow.emit(FieldWritten, site, owner, name, value)
        note_replacement(flow, owner.fields.get(name), value)
        replacements.note_field(flow, owner, name, value, site)
        flow.journal.store_on(owner, name, _as_module_field(flow, owner, name, value, site))
    elif isinstance(owner, Thing):
        if isinstance(value, (Tensor, Device)) or value.device is not None:
            flow.emit(FieldWritten, site, owner, name, value)
        flow.journal.store_on(owner, name, _as_plain_field(flow, owner, name, value, site))
    elif type(owner) is Tensor and name == "data":
        flow.emit(FieldWritten, site, owner, name, value)
        replacements.note_data(flow, owner, value, site)
    elif type(owner) is Tensor and name == "requires_grad":
        set_trainable(flow, owner, value, site)


def _as_plain_field(flow: Flow, owner: Thing, name: str, value: Value, site: Site) -> Value:
    """What a plain object's constructor keeps is out of reach of any `.to()`, should a model come to own the object."""
    if not isinstance(owner, Instance) or owner is not flow.frame.receiver or flow.frame.name != "__init__":
        return value
    if flow.frame.in_model or not (isinstance(value, Instance) or owner.maker is not None):
        return value
    return _stored(value, Stored(owner, name, site)) if isinstance(value, (Tensor, Instance)) else value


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
    value = made_by_default(value)
    if type(value) is Tensor and not value.registered and value.device is not None:
        kind = Kind.ELSEWHERE if value.device.kind in (Kind.INPUT, Kind.MODEL) else value.device.kind
        if value.device.kind is Kind.MODEL:
            uses = uses_of(stored.site.at(stored.site.statement))
            if "Parameter" in uses.called and "device" not in uses.words:
                kind = Kind.CPU  # computed from a parameter once, before the model moves
        return replace(value, stored=value.stored or stored, device=replace(value.device, kind=kind, source=None))
    if type(value) is Instance and not value.is_module and value.holder is None:
        value.holder = stored
    if type(value) is Function:
        return replace(value, stored=stored)
    if type(value) is Partial:
        return replace(value, function=_stored(value.function, stored))
    if type(value) is Thing and value.device is not None:
        return replace(value, device=None, handed=None)
    if type(value) is Entries:
        kept = {key: made_by_default(item) for key, item in value.slots.items()}
        value.slots.update(
            {key: _stored(each, stored) for key, each in kept.items() if type(each) in (Tensor, Function)}
        )
    elif type(value) is Items:
        value.items = [_stored(item, stored) if isinstance(item, (Tensor, Function)) else item for item in value.items]
    return value
