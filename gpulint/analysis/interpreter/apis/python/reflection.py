"""Code that looks at or names other code: `isinstance`, `getattr`, `importlib` and their kin."""

from msgspec.structs import replace

from gpulint.analysis.domain.events.models import Copied
from gpulint.analysis.domain.events.wrappers import ClassTested, MemberTested
from gpulint.analysis.domain.marks import derived
from gpulint.analysis.domain.models import adopt, may_be_frozen
from gpulint.analysis.domain.objects import ClassValue, Instance, Invocation, Super, Tensor, Unwrapped, Weights, Wrapper
from gpulint.analysis.domain.preference import one_of
from gpulint.analysis.domain.traits import Mark, Trait
from gpulint.analysis.domain.values import (
    Const,
    Device,
    Imported,
    Items,
    Library,
    Likely,
    Members,
    Package,
    Status,
    Thing,
    Value,
    contents_of,
    text_of,
)
from gpulint.analysis.interpreter.access import attributes, containers
from gpulint.analysis.interpreter.apis.table import function
from gpulint.analysis.interpreter.lookup.symbols import resolved
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries.names import canonical
from gpulint.libraries.strategies import WRAPPERS
from gpulint.libraries.torch.tensors import KIND_TESTS
from gpulint.libraries.words import words
from gpulint.semantic.resolution import Importable

_BUILTIN_TYPES = words("int float str list tuple dict torch.device")


@function("isinstance")
def _isinstance(flow: Flow, name: str, call: Invocation) -> Value:
    value, given = call.first, call.get(1) or Thing()
    classes = contents_of(given) or [given]
    if isinstance(value, Wrapper):
        flow.emit(ClassTested, call.site, value, classes)
    kinds = {
        WRAPPERS.get(canonical(each.name)) if isinstance(each, Library) else each.cls.strategy
        for each in classes
        if isinstance(each, (Library, ClassValue))
    } - {None}
    if kinds and isinstance(value, Unwrapped):
        return Likely(False)
    if isinstance(value, Wrapper) and any(each is not None and each.name == value.wrap.strategy.name for each in kinds):
        return Likely(True)
    if kinds:
        return Thing(marks=frozenset({Mark(Trait.TYPE_TEST, call.site)}))
    spelled = {getattr(each, "name", "?") for each in classes}
    if isinstance(value, Const) and value.sure and spelled <= _BUILTIN_TYPES and not isinstance(value.value, bool):
        return Const(type(value.value).__name__ in spelled, call.site)
    if isinstance(value, Device) and value.borrowed and spelled == {"torch.device"}:
        return Likely(True)
    if isinstance(value, Items) and spelled <= _BUILTIN_TYPES - {"list", "tuple"}:
        return Const(False, call.site)
    return _type_test(value, call)


@function(*KIND_TESTS)
def _ask_for_kind(flow: Flow, name: str, call: Invocation) -> Value:
    """The answer is the same whatever numbers a tensor holds."""
    return Thing()


def _type_test(value: Value, call: Invocation) -> Value:
    return Thing(marks=frozenset({Mark(Trait.TYPE_TEST, call.site)})) if isinstance(value, Wrapper) else Thing()


@function("hasattr")
def _hasattr(flow: Flow, name: str, call: Invocation) -> Value:
    value = call.first
    if text_of(call.get(1)) == "module" and isinstance(value, (Wrapper, Unwrapped)):
        return Likely(isinstance(value, Wrapper))
    if isinstance(value, Wrapper) and (wanted := text_of(call.get(1))) is not None:
        flow.emit(MemberTested, call.site, value, wanted)
    return _type_test(value, call)


@function("getattr")
def _getattr(flow: Flow, name: str, call: Invocation) -> Value:
    owner, attribute = call.first, call.get(1)
    wanted = text_of(attribute)
    if isinstance(owner, Wrapper) and len(call.arguments) > 2:
        return Unwrapped(owner.wrap, call.site) if wanted == "module" else Thing()
    if wanted in ("module", "_orig_mod") and call.get(2) is owner:
        return owner
    return attributes.named_by(flow, owner, attribute, call.site.node)


@function("globals", "vars")
def _members(flow: Flow, name: str, call: Invocation) -> Value:
    if name == "globals":
        return Members(Package(Importable(".", flow.module.path, flow.module.path)))
    if isinstance(call.first, Wrapper):
        call.first.wrap.has_unknown_fields = True
    return Members(call.first) if isinstance(call.first, (Library, Package)) else Thing(from_outside=True)


@function("importlib.import_module")
def _import_module(flow: Flow, name: str, call: Invocation) -> Value:
    given = call.get(0, "name") or Thing()
    wanted = text_of(given)
    found = resolved(flow, Imported(wanted, flow.module.path)) if wanted and wanted.strip(".") else Thing()
    return found if given.sure else one_of(found, Thing())


@function("setattr")
def _setattr(flow: Flow, name: str, call: Invocation) -> Value:
    owner, attribute, value = call.first, text_of(call.get(1)), call.get(2) or Thing()
    if attribute is not None:
        attributes.write(flow, owner, attribute, value, call.site)
    elif isinstance(owner, Instance):
        adopt(owner, value)
        owner.children.append(value)
    elif isinstance(owner, Wrapper):
        listed = containers.listed_names(flow, call.site_of(1))
        owner.wrap.has_unknown_fields |= listed is None
        owner.wrap.fields.update(dict.fromkeys(listed or (), value))
    return Thing()


@function("super")
def _super(flow: Flow, name: str, call: Invocation) -> Value:
    method = flow.frame.function
    if method is None or method.owner is None or method.receiver is None:
        return Thing()
    named = call.get(0)
    return Super(method.receiver, named.cls if isinstance(named, ClassValue) else method.owner)


@function("copy.deepcopy", "copy.copy")
def _copy(flow: Flow, name: str, call: Invocation) -> Value:
    value = call.first
    if isinstance(value, Instance) and value.is_module:
        copy = replace(value, slots=flow.journal.new_slots(), parent=None, children=[], escaped=bool(value.children))
        copy.maker = flow.frame.nearest_receiver
        flow.emit(Copied, call.site, value, copy)
        if may_be_frozen(value):
            flow.journal.set_status(copy, Status.FROZEN, Const(True))
        if value.cls is not None:
            copy.unbuilt, copy.assigned = flow.context, {}
        return copy
    if isinstance(value, Thing) and value.slots is not None and not value.device and not value.slots.status:
        twin = replace(value, slots=flow.journal.new_slots())  # of a model and its copy, only one may be sharded
        for key, field in value.slots.items():
            flow.journal.store_on(twin, key, field)
        return twin
    return value if isinstance(value, (Const, Tensor, Device, Weights)) else derived([value])
