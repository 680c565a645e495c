"""Modules: making, calling and changing them."""

from collections.abc import Callable

from gpulint.libraries.names import last_part
from gpulint.libraries.torch import layers
from gpulint.libraries.words import words
from gpulint.migrate.tracing.domain.events import Called, Changed, Drawn, Normalised, Run, Used
from gpulint.migrate.tracing.domain.flow import Flow, Invocation
from gpulint.migrate.tracing.domain.marks import (
    BatchSize,
    Forward,
    Gradient,
    IsTensor,
    Output,
    Rows,
    Total,
    Weights,
    Word,
    has,
    of_kind,
    without,
)
from gpulint.migrate.tracing.domain.values import (
    NONE,
    REST,
    UNKNOWN,
    Kind,
    Object,
    Part,
    Value,
    Wrapped,
    marks_in,
    one,
    opaque,
    things_in,
    tree_of,
    union,
)
from gpulint.migrate.tracing.library import scales, tensors

MOVES = words("to cuda cpu float half double bfloat16 type to_empty")
_LISTS = words("parameters modules children buffers")
_ADDERS = words("add_module register_module register_parameter register_buffer")
_GROWERS = words("append extend insert update")
_HOOK_SETTERS = words("register_forward_hook register_forward_pre_hook")
_WEIGHTLESS = layers.STATELESS | layers.CONTAINERS


def make(flow: Flow, name: str, call: Invocation) -> Value:
    """One of torch's own."""
    is_weight = last_part(name) in ("Parameter", "Buffer")
    made = Object(Kind.WEIGHT if is_weight else Kind.MODULE, call.site, name)
    initialise(flow, made, call)
    if is_weight:
        return one(made, without(call.marks, Word) | {Weights(made)})
    return one(made)


def initialise(flow: Flow, module: Object, call: Invocation) -> None:
    module.arguments.update(call.by_place)
    tensors.note_device(flow, call, None, "device")
    if "sparse" in call.named and not (call.named["sparse"].constant and not call.named["sparse"].constant.value):
        flow.emit(Called, call.site, "sparse")
    if held := _layers_in(*call.values):
        flow.store(module.fields, REST, Value(held))
    flow.emit(Changed, call.site, module)


def _layers_in(*values: Value) -> tuple[Object | Part | Wrapped, ...]:
    kinds = (Kind.MODULE, Kind.FOREIGN, Kind.WEIGHT)
    return tuple(
        each
        for each in things_in(*values)
        if isinstance(each, Part | Wrapped) or (isinstance(each, Object) and each.kind in kinds)
    )


def holds_layers(value: Value) -> bool:
    return any(not isinstance(each, Object) or each.kind is not Kind.FOREIGN for each in _layers_in(value))


def has_weights(module: Object) -> bool:
    """Of its own."""
    name = last_part(module.name)
    if module.kind is Kind.WEIGHT:
        return name == "Parameter"
    return module.is_network or (name in layers.TRAINABLE and name not in _WEIGHTLESS)


def may_normalise(module: Object) -> bool:
    if module.kind is Kind.FOREIGN:
        known = layers.VISION_MODEL.match(module.name)
        return not known or bool(known["normalized"])
    return last_part(module.name).removeprefix("Lazy") in layers.RUNNING_STATISTICS


def run(flow: Flow, module: Object, call: Invocation, is_wrapped: bool, forward: Callable[[], Value]) -> Value:
    """What a network returns carries one mark for the call, in place of those of the layers that took part."""
    is_outermost = not flow.is_running_network
    event = flow.emit(Run, call.site, module, flow.has_gradients, is_wrapped) if is_outermost else None
    outer, flow.networks, flow.is_running_network = flow.networks, (*flow.networks, module), True
    result = _run_once(flow, module, call, forward) if is_outermost else forward()
    flow.networks, flow.is_running_network = outer, not is_outermost
    if not is_outermost:
        return result
    tree = tree_of(module)
    return _of_network(flow, result, event, frozenset(tree), 4) if any(map(has_weights, tree)) else result


def _run_once(flow: Flow, module: Object, call: Invocation, forward: Callable[[], Value]) -> Value:
    """Each round of each loop calls the network again. A call that leaves nothing behind need not be repeated."""
    trace = flow.trace
    literals = tuple(each for each in things_in(*call.values) if not isinstance(each, Object) or each.is_module)
    key = module, flow.has_gradients, tuple(call.named), tuple(map(marks_in, call.values)), literals
    if key not in flow.results:
        before, flow.run_began = (flow.side_effects, len(trace.of(Normalised))), flow.time
        result = forward()
        if flow.side_effects == before[0]:
            flow.results[key] = result, len(trace.of(Normalised)) > before[1]
        return result
    result, normalises = flow.results[key]
    if normalises:
        flow.emit(Normalised, call.site)
    return result


def _of_network(flow: Flow, result: Value, event: object, tree: frozenset[Object], depth: int) -> Value:
    own = [each for each in of_kind(result.marks, Weights) if each.owner in tree]
    if result.objects(Kind.INSTANCE) or any("distributions" in each.name for each in result.objects(Kind.FOREIGN)):
        return result  # DDP finds tensors in lists, tuples and dicts only
    things = list(result.things)
    for index, thing in enumerate(things):
        if isinstance(thing, Object) and thing.kind in (Kind.SEQUENCE, Kind.MAPPING) and depth:
            fields = {key: _of_network(flow, each, event, tree, depth - 1) for key, each in thing.fields.items()}
            things[index] = Object(thing.kind, thing.site, fields=fields)
    marks = result.marks.difference(own) | ({Forward(event, frozenset(each.owner for each in own))} if own else set())
    return Value(tuple(things), marks if result.constant or result.objects(Kind.SEQUENCE) else marks | {Output()})


def forward_of(flow: Flow, module: Object, call: Invocation) -> Value:
    """Of a layer whose code is not in the project."""
    name = last_part(module.name)
    if name == "Sequential":
        value = call.get(0)
        for layer in _layers_in(*module.fields.values()):
            value = flow.call(one(layer), call.with_arguments(value))
        return value
    marks = without(call.marks, Word, BatchSize)
    if module.kind is Kind.MODULE and layers.is_loss(name):
        named = {key: value for key, value in module.arguments.items() if isinstance(key, str)}
        weights = {"weight": module.arguments[0]} if 0 in module.arguments and name in layers.WEIGHTED_LOSSES else {}
        return opaque(scales.of_loss(marks, named | weights, call.site))
    marks = without(marks, IsTensor) if module.kind is Kind.FOREIGN else marks
    if may_normalise(module):
        flow.emit(Normalised, call.site)
    weighted = [each for each in tree_of(module) if has_weights(each)]
    marks = marks.union(map(Weights, weighted))
    if weighted and has(marks, Total) and not has(marks, Rows):  # what was summed over cannot have been the batch
        marks = without(marks, Total) | {Rows(None)}
    marks = scales.per_sample(marks if flow.has_gradients else without(marks, Gradient))
    if name not in layers.RECURRENT:
        return opaque(marks)
    return flow.container(Kind.SEQUENCE, call.site, {0: opaque(marks), 1: opaque(scales.with_axis(marks, None))})


def escape(flow: Flow, call: Invocation) -> None:
    """Notes the modules and loaders that a library is handed."""
    for place, value in call.by_place.items():
        site = call.site_of(*((place, "") if isinstance(place, int) else (None, place)))
        for loader in value.objects(Kind.LOADER) if site else ():
            flow.emit(Drawn, site or call.site, loader)
    for thing in things_in(*call.values):
        if isinstance(thing, Wrapped):
            flow.emit(Used, call.site, thing.module, "", True)
        elif isinstance(thing, Object) and thing.kind in (Kind.MODULE, Kind.FOREIGN) and not flow.networks:
            flow.emit(Used, call.site, thing, "", False)


def method(flow: Flow, module: Object, held_as: Value, name: str, call: Invocation) -> Value | None:
    """None if `nn.Module` has no such method."""
    site = call.site
    is_container = last_part(module.name) in layers.CONTAINERS
    if name not in layers.MODULE_API and not (is_container and name in _GROWERS | {"items", "values", "keys"}):
        return None
    if module.kind is Kind.FOREIGN and (name.removeprefix("named_") in _LISTS or name in ("train", "eval")):
        module.is_network = True
    part = one(Part(module, site), frozenset({Weights(module)}))
    if name in MOVES or name in ("requires_grad_", "compile", *_ADDERS, *_GROWERS):
        flow.emit(Changed, site, module)
    if name in _ADDERS:
        _add(flow, module, name, call)
    elif name in _GROWERS:
        flow.add(module.fields, REST, Value(_layers_in(*call.values)))
    elif name == "apply":
        flow.call(call.get(0, "fn"), call.with_arguments(part))
    elif name in _HOOK_SETTERS:
        seen = opaque([Weights(module), Rows(None), Output()])
        flow.call(call.get(0, "hook"), call.with_arguments(part, seen, seen))
    elif name in _LISTS:
        return flow.bag(Kind.STREAM, site, part)
    elif name.removeprefix("named_") in _LISTS or name == "items":
        element = part if name != "items" else union(module.fields.values())
        return flow.bag(Kind.STREAM, site, flow.container(Kind.SEQUENCE, site, {0: UNKNOWN, 1: element}))
    elif name in ("values", "get_submodule", "get_parameter"):
        return held_as if name == "values" else part
    elif name in ("state_dict", "load_state_dict"):
        flow.emit(Called, site, name)
    return held_as if name in MOVES | layers.RETURNS_SELF else UNKNOWN if name != "zero_grad" else NONE


def _add(flow: Flow, module: Object, name: str, call: Invocation) -> None:
    key, value = call.get(0, "name").text or REST, call.get(1, "module")
    if name == "register_buffer":
        value = one(Object(Kind.WEIGHT, call.site, "Buffer"), call.get(1, "tensor").marks)
    flow.add(module.fields, key, value)


def checkpoint(flow: Flow, call: Invocation) -> Value:
    result = flow.call(call.get(0), Invocation(call.site, call.positional[1:], others=call.others))
    flow.emit(Called, call.site, "checkpoint")
    return result


def copy_of(flow: Flow, value: Value, call: Invocation, copies: dict[Object, Object]) -> Value:
    things = []
    for thing in value.things:
        thing = thing.module if isinstance(thing, Wrapped) else thing
        if isinstance(thing, Object) and thing.kind is not Kind.LOADER:
            if thing not in copies:
                made = Object(thing.kind, call.site, thing.name, thing.cls, {}, thing.arguments, flow.now())
                made.is_network = thing.is_network
                copies[thing] = made
                made.fields.update({key: copy_of(flow, each, call, copies) for key, each in thing.fields.items()})
                if made.kind in (Kind.MODULE, Kind.FOREIGN):
                    flow.emit(Changed, call.site, made)
            thing = copies[thing]
        things.append(thing)
    copied = (
        Weights(copies[each]) for each in things_in(value) if isinstance(each, Object) and each.kind is Kind.WEIGHT
    )
    return Value(tuple(things), without(value.marks, Gradient).union(copied))
