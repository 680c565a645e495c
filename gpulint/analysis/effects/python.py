"""Builtins and the standard library."""

from msgspec.structs import replace

from gpulint.analysis import attributes, containers, environment, strings, truth
from gpulint.analysis.effects.registry import function
from gpulint.analysis.events import FirstParameter, ScalarUse
from gpulint.analysis.flow import Flow
from gpulint.analysis.marks import GRAPH, derived, history, without
from gpulint.analysis.modules import adopt
from gpulint.analysis.state import Invocation
from gpulint.analysis.traits import Mark, Trait
from gpulint.analysis.values import (
    EXIT,
    ClassValue,
    Const,
    Count,
    Device,
    Entries,
    Instance,
    Items,
    Library,
    Likely,
    Number,
    Partial,
    Rank,
    RankTest,
    Super,
    Tensor,
    Thing,
    Unwrapped,
    Value,
    Weights,
    Wrapper,
    contents_of,
    integer_of,
    text_of,
)
from gpulint.knowledge import distributed
from gpulint.knowledge.distributed import Parallel
from gpulint.knowledge.names import canonical
from gpulint.knowledge.words import words
from gpulint.syntax import nodes

_LONGEST_RANGE = 8
_BUILTIN_TYPES = words("int float str list tuple dict torch.device")


def _first(call: Invocation) -> Value:
    return call.get(0) or Thing()


@function(
    "print", "repr", "id", "callable", "issubclass", "logging.info", "warnings.warn", "os.path.exists", "os.path.isfile"
)
def _harmless(flow: Flow, name: str, call: Invocation) -> Value:
    return Thing()


@function("exit", "quit", "sys.exit", "os._exit")
def _exit(flow: Flow, name: str, call: Invocation) -> Value:
    return EXIT


@function("len")
def _length(flow: Flow, name: str, call: Invocation) -> Value:
    node = call.site_of(0).node
    counts_gpus = any(word in nodes.last_name(node).lower() for word in ("gpu", "device"))
    return Count() if counts_gpus else Number()


@function("int", "float", "bool", "round", "abs")
def _number(flow: Flow, name: str, call: Invocation) -> Value:
    value = _first(call)
    if name == "bool":
        return truth.truth(value, call.site)
    if isinstance(value, (Rank, Count, RankTest, Likely)):
        return value
    if isinstance(value, Tensor) and name == "float":
        flow.emit(ScalarUse, call.site, "item", value)
    marks = without(history([value]), GRAPH)
    if name == "int" and isinstance(value, Const) and str(value.value).strip().lstrip("-").isdecimal():
        return Const(int(str(value.value)), value.site, value.sure, marks=marks)
    return replace(value, marks=history([value])) if name == "abs" and value.device else Number(marks=marks)


@function("max", "min", "sum")
def _aggregate(flow: Flow, name: str, call: Invocation) -> Value:
    values = call.arguments if len(call.arguments) > 1 else [containers.element_of(_first(call))]
    rank = next((value for value in values if isinstance(value, (Rank, Count))), None)
    if rank is not None and name == "max":
        return rank
    if name == "sum" and isinstance(values[0], Tensor):
        return values[0]
    return Number(marks=history(values)) if all(isinstance(v, (Const, Number)) for v in values) else derived(values)


@function("math.sqrt", "math.log", "math.exp", "math.ceil", "math.floor", "math.prod")
def _math(flow: Flow, name: str, call: Invocation) -> Value:
    return Number(marks=history(call.values))


@function("str", "pathlib.Path", "os.fspath", "os.path.join", "os.path.abspath", "os.path.expanduser")
def _text(flow: Flow, name: str, call: Invocation) -> Value:
    return strings.join_with("/", call.arguments, call.site)


@function("range", "xrange")
def _range(flow: Flow, name: str, call: Invocation) -> Value:
    bounds = [integer_of(each) if getattr(each, "sure", False) else None for each in call.arguments]
    known = [bound for bound in bounds if bound is not None]
    if 0 < len(known) == len(bounds) < 3 and len(numbers := range(*known)) <= _LONGEST_RANGE:
        is_for_gpus = any(word in call.site.module.text[max(call.site.node.start - 30, 0) : call.site.node.end]
                          for word in ("gpu", "GPU", "device", "ids", "Parallel"))  # fmt: skip
        if is_for_gpus:
            return Items([Const(number, call.site) for number in numbers], site=call.site)
    return Items([Number(marks=history(call.arguments))], exact=False, site=call.site)


@function("list", "tuple", "set", "sorted", "reversed", "iter", "tqdm.tqdm", "itertools.cycle", "itertools.islice")
def _sequence(flow: Flow, name: str, call: Invocation) -> Value:
    value = call.get(0, "iterable")
    if value is None:
        return Items([], site=call.site) if name in ("list", "tuple", "set") else Thing()
    if isinstance(value, Items):
        return Items(list(value.items), value.exact and name in ("list", "tuple"), call.site)
    return Items([containers.element_of(value)], exact=False, site=call.site)


@function("enumerate", "zip")
def _pairs(flow: Flow, name: str, call: Invocation) -> Value:
    if name == "zip":
        row = Items([containers.element_of(each) for each in call.arguments], exact=not call.open)
    else:
        row = Items([Number(), containers.element_of(_first(call))])
    return Items([row], exact=False)


@function("map")
def _map(flow: Flow, name: str, call: Invocation) -> Value:
    source = call.get(1) or Thing()
    exact = isinstance(source, Items) and source.exact and len(source.items) <= _LONGEST_RANGE
    elements = contents_of(source) if exact else [containers.element_of(source)]
    more = len(call.arguments) > 2
    return Items([flow.call(_first(call), Invocation(call.site, [each], open=more)) for each in elements], exact)


@function("next")
def _next(flow: Flow, name: str, call: Invocation) -> Value:
    element = containers.element_of(_first(call))
    source = call.site_of(0).node
    while isinstance(source, nodes.Call) and nodes.last_name(source) == "iter" and source.arguments:
        source = source.arguments[0]
    if nodes.last_name(source) in ("parameters", "named_parameters") and len(call.arguments) == 1:
        flow.emit(FirstParameter, call.site, dict(flow.frame.slots))
    return element


@function("dict", "collections.OrderedDict")
def _dict(flow: Flow, name: str, call: Invocation) -> Value:
    entries, source = Entries(flow.slots(), [Thing()] if call.open else [], call.site), call.get(0)
    if isinstance(source, Entries):
        entries.slots.update(source.slots)
        entries.others += source.others
    elif source is not None:
        for pair in contents_of(source) or [containers.element_of(source)]:
            containers.set_item(flow, entries, *containers.unpack(pair, 2, starred=False))
    entries.slots.update(call.keywords)
    return entries


@function("isinstance")
def _isinstance(flow: Flow, name: str, call: Invocation) -> Value:
    value, given = _first(call), call.get(1) or Thing()
    classes = contents_of(given) or [given]
    kinds = {
        distributed.WRAPPERS.get(canonical(each.name)) if isinstance(each, Library) else each.cls.parallel
        for each in classes
        if isinstance(each, (Library, ClassValue))
    } - {None}
    if kinds and isinstance(value, Unwrapped):
        return Likely(False)
    if kinds and isinstance(value, Wrapper):
        kind = Parallel.DDP if value.wrap.kind is Parallel.ACCELERATE else value.wrap.kind
        if kind in kinds:
            return Likely(True)
    names = {getattr(each, "name", "?") for each in classes}
    if isinstance(value, Const) and value.sure and names <= _BUILTIN_TYPES and not isinstance(value.value, bool):
        return Const(type(value.value).__name__ in names, call.site)
    if isinstance(value, Items) and names <= _BUILTIN_TYPES - {"list", "tuple"}:
        return Const(False, call.site)
    return _type_test(value, call)


def _type_test(value: Value, call: Invocation) -> Value:
    return Thing(marks=frozenset({Mark(Trait.TYPE_TEST, call.site)})) if isinstance(value, Wrapper) else Thing()


@function("hasattr")
def _hasattr(flow: Flow, name: str, call: Invocation) -> Value:
    value = _first(call)
    if text_of(call.get(1)) == "module" and isinstance(value, (Wrapper, Unwrapped)):
        return Likely(isinstance(value, Wrapper))
    return _type_test(value, call)


@function("getattr")
def _getattr(flow: Flow, name: str, call: Invocation) -> Value:
    owner, attribute = _first(call), call.get(1)
    wanted = text_of(attribute) if getattr(attribute, "sure", False) else None
    if wanted is None:
        return Thing()
    if isinstance(owner, Wrapper) and len(call.arguments) > 2:
        return Unwrapped(owner.wrap, call.site) if wanted == "module" else Thing()
    if wanted in ("module", "_orig_mod") and call.get(2) is owner:
        return owner
    return flow.attribute(owner, wanted, call.site.node)


@function("setattr")
def _setattr(flow: Flow, name: str, call: Invocation) -> Value:
    owner, attribute, value = _first(call), text_of(call.get(1)), call.get(2) or Thing()
    if attribute is not None:
        attributes.write(flow, owner, attribute, value, call.site)
    elif isinstance(owner, Instance):
        adopt(owner, value)
        owner.children.append(value)
    elif isinstance(owner, Wrapper):
        owner.wrap.slots["<any>"] = value
    return Thing()


@function("super")
def _super(flow: Flow, name: str, call: Invocation) -> Value:
    method = flow.frame.function
    if method is None or method.owner is None or method.receiver is None:
        return Thing()
    named = call.get(0)
    return Super(method.receiver, named.cls if isinstance(named, ClassValue) else method.owner)


@function("functools.partial")
def _partial(flow: Flow, name: str, call: Invocation) -> Value:
    return Partial(_first(call), replace(call, arguments=call.arguments[1:]))


@function("typing.cast")
def _cast(flow: Flow, name: str, call: Invocation) -> Value:
    return call.get(1) or Thing()


@function("copy.deepcopy", "copy.copy")
def _copy(flow: Flow, name: str, call: Invocation) -> Value:
    value = _first(call)
    if isinstance(value, Instance) and value.is_module:
        copy = replace(value, slots=flow.slots(), parent=None, children=[], escaped=bool(value.children))
        copy.maker = flow.frame.nearest_receiver
        if value.cls is not None:
            copy.unbuilt, copy.assigned = flow.context, {}
        return copy
    if isinstance(value, Thing) and value.slots is not None and not value.device and "<place>" not in value.slots:
        return value if "<wrapped by>" not in value.slots else Thing()
    return value if isinstance(value, (Const, Tensor, Device, Weights)) else derived([value])


@function("os.getenv", "os.environ.get")
def _getenv(flow: Flow, name: str, call: Invocation) -> Value:
    return environment.read_variable(flow, _first(call), call.site)


@function("os.putenv", "os.environ.setdefault")
def _putenv(flow: Flow, name: str, call: Invocation) -> Value:
    environment.write_variable(flow, _first(call), call.get(1) or Thing(), call.site, name.endswith("setdefault"))
    return Thing()


@function("os.environ.update")
def _update_environment(flow: Flow, name: str, call: Invocation) -> Value:
    given = call.get(0)
    for key, value in {**(given.slots if isinstance(given, Entries) else {}), **call.keywords}.items():
        environment.write_variable(flow, Const(key), value, call.site)
    return Thing()


@function(*distributed.CLOCKS)
def _clock(flow: Flow, name: str, call: Invocation) -> Value:
    return Number(marks=frozenset({Mark(Trait.CLOCK, call.site)}))


@function(*distributed.PER_PROCESS_NAMES)
def _per_process(flow: Flow, name: str, call: Invocation) -> Value:
    return Thing(marks=frozenset({Mark(Trait.RANKED, call.site)}))


@function(*distributed.CHILD_STARTERS)
def _child(flow: Flow, name: str, call: Invocation) -> Value:
    environment.start_child(flow, call.site)
    return Thing()
