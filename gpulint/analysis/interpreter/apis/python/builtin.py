"""Python's numbers, strings and containers."""

from msgspec.structs import replace

from gpulint.analysis.domain import strings, truth
from gpulint.analysis.domain.events.models import FirstParameter
from gpulint.analysis.domain.events.training import NumberTaken, OptimizerMade
from gpulint.analysis.domain.marks import GRAPH, derived, history, without
from gpulint.analysis.domain.objects import Instance, Invocation, Partial, Tensor
from gpulint.analysis.domain.traits import NO_MARKS, Trait
from gpulint.analysis.domain.values import (
    Certainty,
    Const,
    Count,
    Entries,
    Items,
    Likely,
    Number,
    Rank,
    RankTest,
    Thing,
    Value,
    contents_of,
    integer_of,
)
from gpulint.analysis.domain.variation import picked_by, same_length_as
from gpulint.analysis.guesses import names
from gpulint.analysis.interpreter.access import containers
from gpulint.analysis.interpreter.access.opaque import opaque_call
from gpulint.analysis.interpreter.apis.frameworks.accelerate import length_marks
from gpulint.analysis.interpreter.apis.table import function, method
from gpulint.analysis.interpreter.apis.torch.training import show
from gpulint.analysis.interpreter.lookup.instances import library_object
from gpulint.analysis.interpreter.pytorch import shuffles
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries.others import RECORDS
from gpulint.semantic.scopes import uses_of
from gpulint.syntax import nodes

_LONGEST_RANGE = 8


@function(
    "print", "repr", "id", "callable", "issubclass", "logging.info", "warnings.warn", "os.path.exists", "os.path.isfile"
)
def _harmless(flow: Flow, name: str, call: Invocation) -> Value:
    if name in ("print", "logging.info"):
        show(flow, call)
    return Thing()


@function("len")
def _length(flow: Flow, name: str, call: Invocation) -> Value:
    node = call.site_of(0).node
    if marks := length_marks(call.first):
        return Number(marks=marks)
    return Count(certainty=Certainty.GUESSED) if names.is_about_gpus(nodes.last_name(node)) else Number()


@function("int", "float", "bool", "round", "abs")
def _number(flow: Flow, name: str, call: Invocation) -> Value:
    value = call.first
    if name == "bool":
        return truth.truth(value, call.site)
    if isinstance(value, (Rank, Count, RankTest, Likely)):
        return value
    if isinstance(value, Tensor) and name == "float":
        flow.emit(NumberTaken, call.site, value)
    marks = without(history([value]), GRAPH)
    if name == "int" and isinstance(value, Const) and str(value.value).strip().lstrip("-").isdecimal():
        return Const(int(str(value.value)), value.site, certainty=value.certainty, marks=marks)
    if name == "int" and isinstance(value, Thing) and value.from_outside and value.device is None:
        return Thing(from_outside=True, marks=marks)
    return replace(value, marks=history([value])) if name == "abs" and value.device else Number(marks=marks)


@function("max", "min", "sum")
def _aggregate(flow: Flow, name: str, call: Invocation) -> Value:
    values = call.arguments if len(call.arguments) > 1 else [containers.element_of(call.first)]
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
    bounds = [integer_of(each) if each.sure else None for each in call.arguments]
    known = [bound for bound in bounds if bound is not None]
    if 0 < len(known) == len(bounds) < 3 and len(numbers := range(*known)) <= _LONGEST_RANGE:
        statement = call.site.statement
        header = [statement.target, statement.subject] if isinstance(statement, nodes.Loop) else [statement]
        if any(names.lists_gpus(uses_of(call.site.at(each))) for each in header if each):
            return Items([Const(number, call.site) for number in numbers], site=call.site)
    is_every_gpu = len(call.arguments) == 1 and isinstance(call.first, Count) and call.first.of_gpus
    marks = history(call.arguments)
    length = picked_by(call.first, call.site) if len(call.arguments) == 1 else NO_MARKS
    return Items([Number(marks=marks)], exact=False, site=call.site, every_gpu=is_every_gpu, marks=length)


@function("list", "tuple", "set", "sorted", "reversed", "iter", "tqdm.tqdm", "itertools.cycle", "itertools.islice")
def _sequence(flow: Flow, name: str, call: Invocation) -> Value:
    value = call.get(0, "iterable")
    if value is None:
        return Items([], site=call.site) if name in ("list", "tuple", "set") else Thing()
    length = same_length_as(value) if not name.startswith("itertools.") else NO_MARKS
    if name == "iter" or "." in name:
        length |= shuffles.drawing_from(value)
    else:
        shuffles.draw(flow, value, call.site)
    if isinstance(value, Items):
        exact = value.exact and name in ("list", "tuple")
        marks = without(value.marks, (Trait.UNEVEN, Trait.SHARES_SHUFFLE)) | length
        return replace(value, items=list(value.items), exact=exact, site=call.site, marks=marks)
    return Items([containers.element_of(value)], exact=False, site=call.site, marks=length)


@function("itertools.chain")
def _chain(flow: Flow, name: str, call: Invocation) -> Value:
    return Items([containers.element_of(each) for each in call.arguments], exact=False, site=call.site)


@function("enumerate", "zip")
def _pairs(flow: Flow, name: str, call: Invocation) -> Value:
    lazy = shuffles.drawing_from(*call.arguments)
    if name == "zip":
        row = Items([containers.element_of(each) for each in call.arguments], exact=not call.open)
        return Items([row], exact=False, marks=lazy)
    row = Items([Number(), containers.element_of(call.first)])
    return Items([row], exact=False, site=call.site, marks=same_length_as(call.first) | lazy)


@function("map")
def _map(flow: Flow, name: str, call: Invocation) -> Value:
    source = call.get(1) or Thing()
    exact = isinstance(source, Items) and source.exact and len(source.items) <= _LONGEST_RANGE
    elements = contents_of(source) if exact else [containers.element_of(source)]
    more = len(call.arguments) > 2
    return Items([flow.call(call.first, Invocation(call.site, [each], open=more)) for each in elements], exact)


@function("filter")
def _filter(flow: Flow, name: str, call: Invocation) -> Value:
    """Picking the parameters that need a gradient leaves all that are trained."""
    test, source = call.site_of(0), call.get(1)
    if isinstance(test.node, nodes.Lambda) and isinstance(source, Items):
        results = [getattr(each, "value", None) for each in test.node.function.body]
        if [*map(nodes.last_name, results)] == ["requires_grad"]:
            return replace(source, items=list(source.items), exact=False, site=call.site)
    return opaque_call(flow, name, None, call)


@function("next")
def _next(flow: Flow, name: str, call: Invocation) -> Value:
    element = containers.element_of(call.first)
    shuffles.draw(flow, call.first, call.site)
    source = call.site_of(0).node
    while isinstance(source, nodes.Call) and nodes.last_name(source) == "iter" and source.arguments:
        source = source.arguments[0]
    if nodes.last_name(source) in ("parameters", "named_parameters") and len(call.arguments) == 1:
        flow.emit(FirstParameter, call.site, dict(flow.frame.slots))
    return element


@function("dict", "collections.OrderedDict")
def _dict(flow: Flow, name: str, call: Invocation) -> Value:
    entries, source = Entries(flow.journal.new_slots(), [Thing()] if call.open else [], call.site), call.get(0)
    if isinstance(source, Entries):
        containers.copy_into(entries, source)
    elif source is not None:
        for pair in contents_of(source) or [containers.element_of(source)]:
            containers.set_item(flow, entries, *containers.unpack(pair, 2, starred=False))
    entries.slots.update(call.keywords)
    return entries


@function("functools.partial")
def _partial(flow: Flow, name: str, call: Invocation) -> Value:
    return Partial(call.first, replace(call, arguments=call.arguments[1:]))


@function("typing.cast")
def _cast(flow: Flow, name: str, call: Invocation) -> Value:
    return call.get(1) or Thing()


def plain_object(flow: Flow, name: str, call: Invocation) -> Value:
    """An optimizer, a scheduler or a record: known to be no model."""
    made = library_object(flow, name, call)
    if name.startswith("torch.optim.") and ".lr_scheduler." not in name:
        flow.emit(OptimizerMade, call.site, made)
    if name in RECORDS:
        for key, value in {**(call.first.slots if isinstance(call.first, Entries) else {}), **call.keywords}.items():
            flow.journal.store_on(made, key, value)
    return made


def _update_record(flow: Flow, record: Value, name: str, call: Invocation) -> None:
    """Any of its entries may be replaced, as by its own wrapper."""
    for held in record.fields.values() if isinstance(record, Instance) else ():
        if isinstance(held, Instance):
            held.escaped = True


for _record in RECORDS:
    method(_record, "update")(_update_record)
