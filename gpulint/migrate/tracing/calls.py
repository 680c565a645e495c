"""Calls of the project's functions, classes and modules."""

from functools import lru_cache

from gpulint.libraries.names import canonical
from gpulint.migrate.tracing import members
from gpulint.migrate.tracing.domain.events import Called, Changed, Normalised, Stepped, Used
from gpulint.migrate.tracing.domain.flow import Flow, Invocation
from gpulint.migrate.tracing.domain.marks import Cause, Decided, Rows, SomeLayers, Weights, has, only
from gpulint.migrate.tracing.domain.values import (
    CONTAINERS,
    NONE,
    NOTHING,
    REST,
    UNKNOWN,
    Cells,
    Class,
    Constant,
    Frame,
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
    one,
    opaque,
    tree_of,
    union,
)
from gpulint.migrate.tracing.library import containers, dispatch, networks, training
from gpulint.syntax import nodes

_MOST_RECURSIONS = 2
WITHOUT_GRADIENTS = frozenset({"no_grad", "inference_mode"})
_PLAIN_BASES = ("object", "abc.", "typing.", "enum.")


def call(flow: Flow, callee: Value, invocation: Invocation) -> Value:
    things = [each for each in callee.things if not isinstance(each, Constant)] or list(UNKNOWN.things)
    if len(things) == 1:
        result = _call(flow, things[0], callee, invocation)
    else:
        result = _any_of(flow, invocation, [lambda each=each: _call(flow, each, callee, invocation) for each in things])
    return result.marked(only(callee.marks, SomeLayers))


def _any_of(flow: Flow, invocation: Invocation, choices: list) -> Value:  # type: ignore[type-arg]
    results: list[Value] = []
    arms = [lambda choice=choice: results.append(choice()) for choice in choices]
    flow.branch(flow.condition(invocation.site, frozenset()), arms)
    return either(results)


def _call(flow: Flow, thing: Thing, callee: Value, invocation: Invocation) -> Value:
    if isinstance(thing, Function):
        return _run_function(flow, thing, invocation)
    if isinstance(thing, Class):
        return _instantiate(flow, thing, invocation)
    if isinstance(thing, Library):
        return dispatch.function(flow, canonical(thing.name), invocation)
    if isinstance(thing, Wrapped):
        return _run_module(flow, thing.module, invocation, is_wrapped=True)
    if isinstance(thing, Part):
        return _run_part(flow, thing.owner, invocation)
    if isinstance(thing, Object) and thing.cls and members.class_member(thing.cls, "__call__", thing).things:
        return flow.call(members.class_member(thing.cls, "__call__", thing), invocation)
    if isinstance(thing, Object) and thing.kind is Kind.FOREIGN and has(invocation.marks, Rows):
        if thing.name.startswith("pytorch_metric_learning."):
            flow.emit(Called, invocation.site, "pairs")
        thing.is_network |= not thing.name.startswith(("torchvision.transforms.", "torchmetrics."))
    if isinstance(thing, Object) and thing.is_module:
        return _run_module(flow, thing, invocation, is_wrapped=False).marked(callee.marks)
    return dispatch.unknown_call(flow, one(thing, callee.marks), invocation)


def _run_module(flow: Flow, module: Object, invocation: Invocation, is_wrapped: bool) -> Value:
    def forward() -> Value:
        own = members.own_member(flow, module, "forward", invocation.site)
        is_own = own.all_of(Function)
        return flow.call(own, invocation) if is_own else networks.forward_of(flow, module, invocation)

    if sum(each is module for each in flow.networks) > _MOST_RECURSIONS:
        return UNKNOWN.marked(invocation.marks)
    return networks.run(flow, module, invocation, is_wrapped, forward)


def _run_part(flow: Flow, owner: Object, invocation: Invocation) -> Value:
    """Any of a module's layers. The code of each runs once, for the sake of what it may need changed."""
    tree = tree_of(owner)
    for layer in (each for each in tree if each.cls is not None and each is not owner and each not in flow.networks):
        forwards = members.own_member(flow, layer, "forward", invocation.site).all_of(Function)
        if any(each.node not in flow.trace.functions for each in forwards):
            _run_module(flow, layer, invocation, is_wrapped=False)
    if any(map(networks.may_normalise, tree)):
        flow.emit(Normalised, invocation.site)
    weights = [Weights(each) for each in tree if networks.has_weights(each) and flow.has_gradients]
    return opaque([*invocation.marks, *weights, SomeLayers()])


@lru_cache(4096)
def _is_generator(function: nodes.FunctionDef) -> bool:
    own = (each for each in nodes.statements_in_scope(function.body) if not isinstance(each, nodes.Compound))
    return any(isinstance(node, nodes.Yield) for statement in own for node in nodes.walk(statement))


def _run_function(flow: Flow, function: Function, invocation: Invocation) -> Value:
    node = function.node
    frames = {step.frame for step in flow.steps if step.frame.function and step.frame.function.node is node}
    if len(frames) >= _MOST_RECURSIONS and not (flow.networks and len(frames) < 2 * _MOST_RECURSIONS):
        return UNKNOWN.marked(invocation.marks)
    flow.trace.functions.add(node)
    frame = Frame(function.site.module, {}, function.closure, function, is_generator=_is_generator(node))
    decorators, had_gradients, jumps = members.decorators_of(function), flow.has_gradients, len(flow.jumps)
    with flow.entering(frame):
        _bind(flow, function, invocation, frame.names)
        flow.has_gradients = "enable_grad" in decorators or (had_gradients and not decorators & WITHOUT_GRADIENTS)
        flow.execute(node.body)
    flow.has_gradients = had_gradients
    results = [*frame.returned, *([] if flow.ended else [NONE])]
    decided = [Decided(each.site) for jump in flow.land(jumps, ("return",)) for each in jump.conditions]
    if frame.is_generator:
        return flow.bag(Kind.STREAM, invocation.site, union(frame.yielded))
    return either(results).marked(decided)


def _bind(flow: Flow, function: Function, invocation: Invocation, names: Cells) -> None:
    receiver = [one(function.receiver)] if function.receiver else []
    positional = [*receiver, *function.given, *invocation.positional]
    named = {**dict(function.given_by_name), **invocation.named}
    rest = {REST: invocation.others} if invocation.others.things else {}
    for parameter in function.node.parameters:
        name = parameter.name
        if parameter.kind == "*":
            value = flow.container(Kind.SEQUENCE, invocation.site, {**dict(enumerate(positional)), **rest})
            positional = []
        elif parameter.kind == "**":
            value = flow.container(Kind.MAPPING, invocation.site, {**named, **rest})  # type: ignore[dict-item]
        elif parameter.kind == "positional" and positional:
            value = positional.pop(0)
        elif name in named:
            value = named.pop(name)
        else:
            default = flow.evaluate(parameter.default) if parameter.default else NOTHING
            value = union([default, containers.entry_of_rest(rest, name)])
            # A command-line library fills in the arguments of a function that it calls or decorates.
            if not value.things or (not flow.loops and _is_command(function, invocation)):
                value = one(Option(() if name in ("cfg", "config", "args") else (name,)))
        names[name] = value


def _is_command(function: Function, invocation: Invocation) -> bool:
    return nodes.last_name(invocation.site.node) in ("Fire", "run", "cli") and function.receiver is None


def _instantiate(flow: Flow, cls: Class, invocation: Invocation) -> Value:
    bases = [canonical(each) for each in cls.library_bases if not each.startswith(_PLAIN_BASES)]
    for base in bases:
        flow.emit(Called, invocation.site, base)
    made = Object(Kind.INSTANCE, invocation.site, next(iter(bases), ""), cls, made=flow.now())
    has_forward = members.class_member(cls, "forward", made).things
    outer = flow.networks
    if any(each.startswith("torch.nn.") or (has_forward and "autograd" not in each) for each in bases):
        made.kind, flow.networks = Kind.MODULE, (*outer, made)
    initialiser = members.class_member(cls, "__init__", made)
    if initialiser.things:
        flow.call(initialiser, invocation)
    else:
        _initialise_base(flow, made, invocation)
    flow.networks = outer
    if made.kind is Kind.MODULE:
        flow.emit(Changed, invocation.site, made)
    return one(made)


def _initialise_base(flow: Flow, made: Object, invocation: Invocation) -> None:
    if training.is_loader(made.name):
        training.make_loader(flow, made, made.name, invocation)
    elif training.is_optimizer(made.name):
        training.make_optimizer(flow, made, invocation)
    elif made.kind is Kind.MODULE:
        networks.initialise(flow, made, invocation)
    elif not made.name:  # a dataclass, or a named tuple
        flow.add(made.fields, REST, union([*invocation.positional, invocation.others]))
        for name, value in invocation.named.items():
            flow.store(made.fields, name, value)


def call_method(flow: Flow, receiver: Value, name: str, invocation: Invocation) -> Value:
    known = [each for each in receiver.things if not (isinstance(each, Constant) and each.value is None)]
    things = known or list(UNKNOWN.things)
    if len(things) == 1:
        return _method(flow, things[0], receiver, name, invocation)
    choices = [lambda each=each: _method(flow, each, receiver, name, invocation) for each in things]
    return _any_of(flow, invocation, choices)


def _method(flow: Flow, thing: Thing, receiver: Value, name: str, invocation: Invocation) -> Value:
    site, held_as = invocation.site, one(thing, receiver.marks)
    if isinstance(thing, Library | Package | Class):
        return _of_namespace(flow, thing, name, invocation)
    if isinstance(thing, Super):
        return _inherited(flow, thing, name, invocation)
    owner = thing.module if isinstance(thing, Wrapped) else thing
    if isinstance(owner, Object) and owner.kind in (Kind.MODULE, Kind.FOREIGN):
        if name in ("forward", "__call__"):
            return flow.call(held_as, invocation)
        if not flow.networks or isinstance(thing, Wrapped):
            flow.emit(Used, site, owner, name, isinstance(thing, Wrapped))
    if isinstance(owner, Object) and owner.kind not in CONTAINERS:
        own = members.own_member(flow, owner, name, site)
        if own.things and not (owner.kind is Kind.FOREIGN and not any(e.is_module for e in own.all_of(Object))):
            if name == "step" and training.is_optimizer(owner.name):
                flow.emit(Stepped, site)
            return flow.call(own, invocation).marked(only(receiver.marks, Cause))
    return _library_method(flow, owner, held_as, name, invocation)


def _of_namespace(flow: Flow, thing: Thing, name: str, invocation: Invocation) -> Value:
    member = flow.attribute(one(thing), name, invocation.site)
    if isinstance(thing, Class) and member == UNKNOWN:
        if name == "apply":  # of an autograd function, whose `forward` takes a context first
            forward = members.class_member(thing, "forward", thing)
            return flow.call(forward, invocation.with_arguments(UNKNOWN, *invocation.positional))
        if name == "from_pretrained":
            return _instantiate(flow, thing, invocation.with_arguments())
    if isinstance(thing, Library) and name == "__init__" and invocation.positional:
        rest = Invocation(invocation.site, invocation.positional[1:], invocation.named, invocation.others)
        for made in invocation.positional[0].all_of(Object):
            _initialise_base(flow, made, rest)
        return NONE
    return flow.call(member, invocation)


def _inherited(flow: Flow, base: Super, name: str, invocation: Invocation) -> Value:
    found, owner = flow.attribute(one(base), name, invocation.site), base.receiver
    if found.all_of(Function) or not isinstance(owner, Object):
        return flow.call(found, invocation)
    if name == "__init__":
        _initialise_base(flow, owner, invocation)
        return NONE
    if name in ("forward", "__call__"):
        return networks.forward_of(flow, owner, invocation)
    return _library_method(flow, owner, one(owner), name, invocation)


def _library_method(flow: Flow, owner: Thing, held_as: Value, name: str, invocation: Invocation) -> Value:
    dispatch.note_move(flow, name, invocation)
    if isinstance(owner, Part) and name in ("requires_grad_", "parameters", "modules", "children"):
        return networks.method(flow, owner.owner, held_as, name, invocation) or UNKNOWN
    if not isinstance(owner, Object):
        return dispatch.method(flow, held_as, name, invocation)
    if owner.kind in CONTAINERS and not (name == "to" and owner.kind is Kind.MAPPING):
        return containers.method(flow, owner, name, invocation)
    if owner.kind is Kind.GENERATOR:
        return training.of_generator(flow, owner, name, invocation)
    if owner.kind in (Kind.MODULE, Kind.FOREIGN):
        result = networks.method(flow, owner, held_as, name, invocation)
        if result is not None:
            return result
    if owner.kind is Kind.FOREIGN or (owner.kind is Kind.INSTANCE and name in ("step", "add_param_group")):
        return dispatch.foreign_method(flow, owner, held_as, name, invocation)
    if owner.kind is Kind.LOADER and name == "__iter__":
        return flow.bag(Kind.STREAM, invocation.site, containers.lazy_element(flow, held_as, invocation.site))
    return dispatch.method(flow, held_as, name, invocation)
