"""Reading and writing attributes and items, and iterating."""

from dataclasses import replace

from gpulint.libraries.names import canonical
from gpulint.libraries.torch.cuda import MASK_VARIABLE
from gpulint.migrate.tracing.domain.events import Called, Changed, Drawn, RateSet, StateWritten, Unordered, Used
from gpulint.migrate.tracing.domain.flow import Flow, Invocation
from gpulint.migrate.tracing.domain.marks import (
    ONE_SAMPLE,
    Batch,
    BatchSize,
    Cause,
    Gradient,
    IsTensor,
    Mark,
    OneSample,
    Rows,
    SetOrder,
    Sized,
    Sliced,
    SomeLayers,
    Statistic,
    Weights,
    has,
    of_kind,
    only,
    without,
)
from gpulint.migrate.tracing.domain.values import (
    CONTAINERS,
    NOTHING,
    REST,
    UNKNOWN,
    Class,
    Function,
    Kind,
    Library,
    Object,
    Option,
    Package,
    Part,
    Super,
    Thing,
    Value,
    Wrapped,
    either,
    marks_in,
    one,
    opaque,
    union,
)
from gpulint.migrate.tracing.library import containers, networks, reflection, scales, tensors
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_SAME_ON_ALL_RANKS = ("device", "dtype", "ndim", "is_cuda", "is_xpu", "requires_grad", "__class__", "__name__")


def class_member(cls: Class, name: str, receiver: Thing, after: Class | None = None) -> Value:
    ancestry = cls.ancestry
    owners = ancestry[ancestry.index(after) + 1 :] if after in ancestry and after else ancestry
    found = next((each.members[name] for each in owners if name in each.members), NOTHING)
    return Value(tuple(_bound(each, cls, receiver) for each in found.things), found.marks)


def _bound(thing: Thing, cls: Class, receiver: Thing) -> Thing:
    if not isinstance(thing, Function) or thing.owner is None:
        return thing
    kinds = decorators_of(thing)
    if "staticmethod" in kinds or (receiver is cls and "classmethod" not in kinds):
        return thing
    return replace(thing, receiver=cls if "classmethod" in kinds else receiver)


def decorators_of(function: Function) -> set[str]:
    return {nodes.last_name(each) for each in function.node.decorators}


def own_member(flow: Flow, owner: Object, name: str, site: Site) -> Value:
    """A field, or a member of the project's class. Nothing if there is neither."""
    found = owner.fields.get(name, NOTHING)
    if owner.cls is not None and not found.things:
        found = class_member(owner.cls, name, owner)
        if any(decorators_of(each) & {"property", "cached_property"} for each in found.all_of(Function)):
            return flow.call(found, Invocation(site))
    return found


def attribute(flow: Flow, owner: Value, name: str, site: Site) -> Value:
    return union(_attribute(flow, thing, owner, name, site) for thing in owner.things or UNKNOWN.things)


def _attribute(flow: Flow, thing: Thing, owner: Value, name: str, site: Site) -> Value:
    if name == "__dict__":
        return one(thing) if isinstance(thing, Option) else reflection.namespace(flow, one(thing), Invocation(site))
    if isinstance(thing, Library):
        if thing.name.endswith("FLAGS"):
            return one(Option((name,)))
        return one(Library(f"{thing.name}.{name}"))
    if isinstance(thing, Package):
        return package_member(flow, thing, name)
    if isinstance(thing, Option):
        path = (*thing.path, name)[:6]
        return flow.options.get(path, one(Option(path, thing.parsed_at), owner.marks))
    if isinstance(thing, Class):
        found = class_member(thing, name, thing)
        return found if found.things else UNKNOWN
    if isinstance(thing, Super):
        cls = thing.receiver.cls if isinstance(thing.receiver, Object) else thing.after
        found = class_member(cls or thing.after, name, thing.receiver, thing.after)
        return found if found.things else UNKNOWN
    if isinstance(thing, Wrapped):
        flow.emit(Used, site, thing.module, name, True)
        return _of_object(flow, thing.module, owner, name, site)
    if isinstance(thing, Object) and thing.kind is not Kind.WEIGHT:
        return _of_object(flow, thing, owner, name, site)
    return _of_tensor(flow, one(thing, owner.marks), name, site)


def package_member(flow: Flow, package: Package, name: str) -> Value:
    path = flow.sources.resolve(package.name, package.importer)
    names = flow.trace.modules[path].names if path in flow.trace.modules else {}
    if name in names:
        return names[name]
    found = flow.module_named(package.name + ("" if package.name.endswith(".") else ".") + name, package.importer)
    return found if found.all_of(Package) else starred_member(names.get(REST, NOTHING), name)


def starred_member(libraries: Value, name: str) -> Value:
    """What `from library import *` may have brought in."""
    found = [Library(canonical(f"{each.name}.{name}")) for each in libraries.all_of(Library)]
    known = [each for each in found if each.name.startswith("torch.")]
    return Value(tuple(known[-1:] or found[-1:])) if found else UNKNOWN


def _of_object(flow: Flow, owner: Object, held_as: Value, name: str, site: Site) -> Value:
    if owner.kind is Kind.MAPPING:
        return containers.item(owner, containers.key_value(name))
    found = own_member(flow, owner, name, site)
    if owner.kind is Kind.INSTANCE and not found.all_of(Function):
        found = union([found, containers.entry_of_rest(owner.fields, name)])
    if found.things:
        return found.marked(only(held_as.marks, Cause))
    if name == "module" and owner.kind in (Kind.MODULE, Kind.FOREIGN):  # DataParallel is traced as what it holds
        return one(owner)
    if name == "__class__" and owner.cls is not None:
        return one(owner.cls)
    if owner.kind is Kind.FOREIGN and not has(held_as.marks, Rows) and name not in _SAME_ON_ALL_RANKS:
        child = Object(Kind.FOREIGN, site, f"{owner.name}.{name}"[:200], made=flow.now())
        owner.fields[name] = one(child)
        return one(child, held_as.marks | ({Weights(owner)} if owner.is_network else set()))
    if owner.kind is Kind.MODULE and owner.cls is not None and REST in owner.fields:
        return union([owner.fields[REST], UNKNOWN])
    if owner.kind is Kind.MODULE and (name.startswith(("weight", "bias", "running_")) or REST in owner.fields):
        return one(Part(owner, site), frozenset({Weights(owner)}))
    return _of_tensor(flow, opaque(marks_in(held_as)), name, site)


def _of_tensor(flow: Flow, tensor: Value, name: str, site: Site) -> Value:
    if name == "shape":
        return tensors.shape_of(flow, tensor, site)
    if name in _SAME_ON_ALL_RANKS:
        return UNKNOWN
    marks = scales.transposed(tensor.marks) if name == "T" else tensor.marks
    marks = without(marks, Gradient) if name in ("data", "grad") else marks
    is_weight = tensor.all_of(Part) or tensor.objects(Kind.WEIGHT)
    return Value(tensor.things, marks) if is_weight else opaque(marks)


def set_attribute(flow: Flow, owner: Value, name: object, value: Value, site: Site) -> None:
    write = flow.store if len(owner.things) == 1 and name is not REST else flow.add
    for thing in owner.things:
        if isinstance(thing, Wrapped):
            flow.emit(Used, site, thing.module, "", True)
            thing = thing.module
        if isinstance(thing, Option) and name is not REST:
            write(flow.options, (*thing.path, name), containers.as_setting(value))
        elif isinstance(thing, Package) and (path := flow.sources.resolve(thing.name, thing.importer)):
            write(flow.trace.modules[path].names, name, value)
        elif isinstance(thing, Class):
            flow.add(thing.members, name, value)
        elif isinstance(thing, Part) or (isinstance(thing, Object) and thing.kind is Kind.WEIGHT):
            _write_weight(flow, thing, name, value, site)
        elif isinstance(thing, Object):
            if thing.kind in (Kind.MODULE, Kind.FOREIGN) and networks.holds_layers(value):
                flow.emit(Changed, site, thing)
            is_temporary = thing.kind in CONTAINERS or (thing.made is not None and thing.made.time > flow.run_began)
            flow.side_effects += not is_temporary
            buffers = thing.fields.get(name, NOTHING).objects(Kind.WEIGHT)
            if buffers and not value.objects(Kind.WEIGHT):
                flow.emit(StateWritten, site, marks_in(value))
            write(thing.fields, name, Value((*value.things, *buffers), value.marks))
        elif name == "grad":
            flow.emit(StateWritten, site, marks_in(value))


def _write_weight(flow: Flow, weight: Part | Object, name: object, value: Value, site: Site) -> None:
    if name == "requires_grad":
        flow.emit(Changed, site, weight.owner if isinstance(weight, Part) else weight)
    elif name in ("data", "grad", REST):
        flow.emit(StateWritten, site, marks_in(value))


def item(flow: Flow, owner: Value, key: Value, site: Site) -> Value:
    found = either(_item(flow, one(thing, owner.marks), key, site) for thing in owner.things or UNKNOWN.things)
    return found.marked(only(marks_in(key), Cause))


def _item(flow: Flow, owner: Value, key: Value, site: Site) -> Value:
    (thing,) = owner.things
    if isinstance(thing, Wrapped):
        flow.emit(Used, site, thing.module, "", True)
        thing = thing.module
    if isinstance(thing, Option):
        return attribute(flow, owner, key.text or "?", site)
    if isinstance(thing, Library):
        return owner if thing.name != "os.environ" else UNKNOWN
    if isinstance(thing, Object) and thing.kind in CONTAINERS:
        index = getattr(site.node, "index", None)
        if isinstance(index, nodes.Slice):
            return containers.part_of(flow, thing, index, site).marked(owner.marks)
        return containers.item(thing, key).marked(owner.marks)
    if isinstance(thing, Object) and thing.cls and class_member(thing.cls, "__getitem__", thing).things:
        # A data set's items are made in the loader's workers, where nothing needs to change.
        is_dataset = any("data" in each.lower() for each in thing.cls.library_bases)
        return UNKNOWN if is_dataset else flow.call_method(owner, "__getitem__", Invocation(site, [key]))
    if isinstance(thing, Object) and thing.kind is Kind.MODULE:
        return element(flow, one(thing), site).marked([SomeLayers()])
    sized = [Sized(each.trail) for each in of_kind(marks_in(key), BatchSize)]
    marks = owner.marks.union(sized, only(marks_in(key), Rows, Sized, Gradient, OneSample), _sliced(owner, key, site))
    is_weight = isinstance(thing, Part) or (isinstance(thing, Object) and thing.kind is Kind.WEIGHT)
    return one(thing, marks) if is_weight else opaque(marks)


def _sliced(tensor: Value, key: Value, site: Site) -> list[Mark]:
    """`x[:2]` means other samples once the batch is divided, unless the bound comes from its size."""
    assert isinstance(site.node, nodes.Subscript)
    index = site.node.index
    first = index.items[0] if isinstance(index, nodes.Display) and index.items else index
    is_batch = has(tensor.marks, IsTensor) and {each.axis for each in of_kind(tensor.marks, Rows)} == {0}
    is_fixed = isinstance(first, nodes.Slice) and first.bounds and not has(marks_in(key), Batch, BatchSize)
    is_offset = isinstance(first, nodes.Slice) and first.has_start and has(marks_in(key), BatchSize)
    if (is_batch and is_fixed and has(tensor.marks, Batch)) or (is_offset and not has(tensor.marks, Rows)):
        return [Sliced(site)]
    is_mask = isinstance(first, nodes.Compare | nodes.Unary) or "mask" in nodes.last_name(first)
    return [Statistic(site)] if is_mask and has(key.marks, Rows) and has(tensor.marks, Gradient) else []


def set_item(flow: Flow, owner: Value, key: Value, value: Value, site: Site, source: Site | None) -> None:
    if key.text == "lr" and source is not None:
        flow.emit(RateSet, source, marks_in(value))
    if key.text == MASK_VARIABLE:
        flow.emit(Called, site, MASK_VARIABLE)
    for thing in owner.things:
        if isinstance(thing, Object) and thing.kind in CONTAINERS:
            name = key.constant.value if key.constant and thing.kind is Kind.MAPPING else REST
            if thing.kind is Kind.SEQUENCE:
                for index in list(thing.fields):
                    flow.add(thing.fields, index, value)
            set_attribute(
                flow, Value((thing,) if len(owner.things) == 1 else (thing, *UNKNOWN.things)), name, value, site
            )
        elif isinstance(thing, Option | Wrapped | Part | Object):
            set_attribute(flow, one(thing), key.text or REST, value, site)


def element(flow: Flow, iterable: Value, site: Site) -> Value:
    return union(_element(flow, one(thing, iterable.marks), site) for thing in iterable.things or UNKNOWN.things)


def _element(flow: Flow, iterable: Value, site: Site) -> Value:
    (thing,) = iterable.things
    if isinstance(thing, Wrapped):
        flow.emit(Used, site, thing.module, "", True)
        thing = thing.module
    if not isinstance(thing, Object):
        is_batch = (
            has(iterable.marks, IsTensor) and Rows() in iterable.marks and not isinstance(site.node, nodes.Display)
        )
        return iterable if isinstance(thing, Part) else opaque(iterable.marks).marked([ONE_SAMPLE] * is_batch)
    if thing.kind is Kind.LOADER:
        return opaque([Batch(thing, None), Rows(None if tensors.is_padded(thing) else 0)])
    if thing.kind is Kind.MAPPING:
        return union(map(containers.key_value, thing.fields)) if thing.fields else UNKNOWN
    for name in ("__next__", "__iter__"):
        if thing.cls is not None and class_member(thing.cls, name, thing).things:
            return _own_element(flow, thing, name, site)
    found = union(thing.fields.values()) if thing.kind in (*CONTAINERS, Kind.MODULE) else NOTHING
    if thing.kind is Kind.SET and not flow.networks:
        flow.emit(Unordered, site, True)
        return opaque([*marks_in(found), SetOrder(site)])
    return (found if found.things else UNKNOWN).marked(iterable.marks)


def _own_element(flow: Flow, iterable: Object, name: str, site: Site) -> Value:
    started = flow.call_method(one(iterable), "__iter__", Invocation(site))
    if name == "__next__":
        return flow.call_method(one(iterable), name, Invocation(site))
    return element(flow, Value(tuple(each for each in started.things if each is not iterable)), site)


def draw(flow: Flow, iterable: Value, site: Site) -> Value:
    """Takes the next element. In a generator, that waits until someone iterates over the generator."""
    found = element(flow, iterable, site)
    loaders = {each.loader for each in of_kind(marks_in(found), Batch) if each.drawn_at is None}
    if not loaders or flow.frame.is_generator:
        return found
    for loader in sorted((each for each in loaders if isinstance(each, Object)), key=lambda each: each.site.order):
        flow.emit(Drawn, site, loader)
    return _drawn(found, site, 5)


def _drawn(value: Value, site: Site, depth: int) -> Value:
    marks = (
        Batch(each.loader, site) if isinstance(each, Batch) and not each.drawn_at else each for each in value.marks
    )
    things = (
        Object(each.kind, each.site, fields={key: _drawn(field, site, depth - 1) for key, field in each.fields.items()})
        if isinstance(each, Object) and each.kind in CONTAINERS and depth
        else each
        for each in value.things
    )
    return Value(tuple(things), frozenset(marks))
