"""Passes arguments into a function and results out of it."""

from typing import final

from msgspec.structs import replace

from gpulint.analysis.domain.evidence import met_gpu
from gpulint.analysis.domain.frames import Function
from gpulint.analysis.domain.objects import ClassValue, Context, Instance, Invocation, Tensor, Unwrapped, Wrapper
from gpulint.analysis.domain.preference import weakened
from gpulint.analysis.domain.values import (
    Certainty,
    Const,
    Device,
    Entries,
    Input,
    Items,
    Kind,
    Library,
    Likely,
    Number,
    Rank,
    RankTest,
    Thing,
    Value,
    is_none,
    is_unknown,
    proved_if,
    text_of,
)
from gpulint.analysis.guesses import names
from gpulint.analysis.guesses.ranks import guess_in_place_of
from gpulint.analysis.interpreter.lookup import defaults
from gpulint.analysis.interpreter.lookup.instances import instantiate
from gpulint.analysis.interpreter.lookup.symbols import global_value
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.semantic.local.hints import Hint, hint_of
from gpulint.semantic.scopes import name_at
from gpulint.syntax import nodes

_PLAIN_DECORATORS = ("no_grad", "inference_mode", "staticmethod", "classmethod")
_TELLING_FIELDS = ("certainty", "scope", "modulus", "main", "passed_by", "holds", "name", "others")


@final
class Probe(Value):
    """A callable that notes where it is called."""

    called_in: list[Context]


def match(flow: Flow, function: Function, call: Invocation) -> dict[str, Value]:
    """The value of each parameter."""
    given = list(call.arguments) if function.receiver is None else [function.receiver, *call.arguments]
    keywords = dict(call.keywords)
    arguments: dict[str, Value] = {}
    for parameter in function.node.parameters:
        value: Value | None
        if parameter.kind == "*":
            value, given = Items(given or ([Thing()] if call.open else []), exact=not call.open), []
        elif parameter.kind == "**":
            value = Entries(flow.journal.new_slots(), [Thing()] if call.open else [])
            value.slots.update(keywords)
            value.is_complete = _spells_every_keyword(function, call)
        elif parameter.kind == "positional" and given and not (call.open and parameter.name in keywords):
            value = given.pop(0)
        else:
            value = keywords.pop(parameter.name, None) or _default(flow, function, parameter, call.open)
        arguments[parameter.name] = value
    return arguments


def _spells_every_keyword(function: Function, call: Invocation) -> bool:
    """A decorator may add some."""
    node = call.site.node
    if call.open or type(node) is not nodes.Call or node.unpacks:
        return False
    return all(name_at(function.site.at(each)) in _PLAIN_DECORATORS for each in function.node.decorators)


def _default(flow: Flow, function: Function, parameter: nodes.Parameter, may_be_given: bool) -> Value:
    default = parameter.default
    if default is None:
        return Thing(from_outside=True)
    if type(default) is nodes.Constant:
        if may_be_given and not isinstance(default.value, str):
            if default.value is None or isinstance(default.value, bool):
                return Thing(from_outside=True)
            stated = Const(default.value, certainty=Certainty.DEFAULT)
            return guess_in_place_of(stated, parameter.name, function.namespace.module, parameter) or _stated_number()
        return Const(default.value, function.site.at(default), certainty=proved_if(not may_be_given))
    value = defaults.value_of(flow, function, parameter, default)
    if may_be_given and type(value) is Items:
        return Items([weakened(item) for item in value.items], exact=False)
    return weakened(value) if may_be_given else value


def _stated_number() -> Number:
    """A default, a hint or one caller says so, and another caller may still pass None."""
    return Number(certainty=Certainty.DEFAULT)


def signature(arguments: dict[str, Value], in_model: bool) -> list[object]:
    """What tells two calls apart."""
    return [_signature(value, in_model) for value in arguments.values()]


def _signature(value: Value, in_model: bool, depth: int = 0) -> object:
    if type(value) is Const:
        return None if in_model and not isinstance(value.value, str) else (value.value, value.sure)
    if type(value) is Tensor or type(value) is Thing:
        device = value.device
        where = (device.kind, device.number, device.placements) if device is not None and device.placements else None
        identity = id(value.slots) if isinstance(value, Thing) and value.slots and not in_model else None
        return (where, value.marks, identity) if where or value.marks or identity else None
    if type(value) is Instance:
        return value
    if type(value) is Device:
        return (value.kind, value.borrowed, value.index and _signature(value.index, False))
    if type(value) is Items and depth < 2 and len(value.items) <= 4 and (in_model or value.items):
        return tuple(_signature(item, in_model, depth + 1) for item in value.items)
    if type(value) is Entries and not value.slots:
        return None if in_model or value.others else value
    if type(value) is Entries and value.removals:
        return (value, value.removals)  # a summary would not remove them again
    if type(value) is Function:
        return (value.node, value.receiver)
    if isinstance(value, (Rank, RankTest, Likely, Library, Number)):
        return (type(value), *(getattr(value, name, None) for name in _TELLING_FIELDS))
    return (type(value), value.wrap) if isinstance(value, (Wrapper, Unwrapped)) else value


def receive(flow: Flow, arguments: dict[str, Value], is_entry: bool) -> None:
    """Binds the parameters of the frame that has just been entered."""
    frame = flow.frame
    assert frame.function is not None
    is_first = is_entry
    for parameter in frame.function.node.parameters:
        name, value = parameter.name, arguments[parameter.name]
        if name not in ("self", "cls", "ctx") and parameter.kind in ("positional", "keyword"):
            value = _received(flow, parameter, value, is_first and names.may_be_tensor(name), is_entry)
            is_first = False
        frame.slots[name] = value


def _received(flow: Flow, parameter: nodes.Parameter, value: Value, primary: bool, is_entry: bool) -> Value:
    frame, name = flow.frame, parameter.name
    if frame.in_model and type(value) is Const and text_of(value) is None:
        # Model code is judged for every caller, so one caller's flags must not hide a branch.
        value = Thing() if is_none(value) else _stated_number()
    hint = hint_of(flow.site(parameter.annotation)) if parameter.annotation else None
    if is_unknown(value):
        known = guess_in_place_of(value, name, flow.module, parameter) or _hinted(flow, parameter, hint, value)
        if known is not None:
            return known
    elif type(value) is not Tensor:
        return value
    given = value.device
    handed = frame.inputs[name] = Input(name, given.source if given else None, primary)
    is_placed = given is not None and given.kind is not Kind.INPUT
    if is_entry and not (frame.caller and frame.caller.in_model):
        is_placed = given is not None and given.number is not None  # a script may try its model on the CPU
    device = (
        replace(given, source=handed, part=None, is_source=True)
        if given and is_placed
        else Device(Kind.INPUT, source=handed)
    )
    handed.given_tensor = type(value) is Tensor and value.sure
    if type(value) is Tensor and is_placed:
        return replace(value, device=device)
    if hint is Hint.TENSOR and parameter.default is None:
        handed.tensor_in.append(flow.context)
        handed.holds_tensors = True
    handed.is_part = given is not None and given.part is not None
    if isinstance(value, Thing) and value.slots is None and not frame.in_model:
        value.slots = flow.journal.new_slots()
        value.slots.born = 0
    if not isinstance(value, Thing):
        return Thing(handed=handed, marks=value.marks, device=device)
    return replace(value, handed=handed, device=None if value.template is not None or value.array else device)


def _hinted(flow: Flow, parameter: nodes.Parameter, hint: Hint | None, value: Value) -> Value | None:
    if hint is Hint.NUMBER and not value.marks:
        return _stated_number()
    if hint is Hint.NUMBERS and not value.marks:
        return Items([Number()], exact=False)
    if flow.budget.follows_all and isinstance(parameter.annotation, nodes.Name) and not getattr(value, "slots", None):
        named = global_value(flow, flow.frame.namespace, parameter.annotation.id)
        if isinstance(named, ClassValue) and named.cls.is_module and named.cls.strategy is None:
            return instantiate(flow, named.cls, Invocation(flow.site(parameter), open=True), generic=True)
    return None


def returned(result: Value, inputs: dict[str, Input], arguments: dict[str, Value]) -> Value:
    """Hands what the callee learned about its arguments, and its result, back in the caller's terms."""
    sources: dict[Input, Value] = {}
    for name, handed in inputs.items():
        argument = sources[handed] = arguments[name]
        source = argument.device.source if argument.device is not None else None
        if source is not None and argument.device is not None:
            source.holds_tensors |= handed.holds_tensors
            source.moved |= handed.moved
            source.on_device |= handed.on_device and not handed.moved and argument.device.kind is Kind.INPUT
            source.handed_on |= handed.handed_on
            source.feeds_layer |= handed.feeds_layer
            if handed.meets_gpu and not handed.moved:
                met_gpu(argument.device)
            source.on_host |= handed.on_host
    return _translated(result, sources, 0) if sources else result


def _translated(value: Value, sources: dict[Input, Value], depth: int) -> Value:
    if type(value) is Items and depth < 2:
        items = [_translated(item, sources, depth + 1) for item in value.items]
        return replace(value, items=items) if items != value.items else value
    device = value if type(value) is Device else value.device
    if type(value) is Instance or device is None or device.source not in sources:
        return value
    argument = sources[device.source]
    if isinstance(value, Thing) and value.handed is device.source and device.kind is Kind.INPUT:
        return argument
    given = argument.device or Device(Kind.ELSEWHERE)
    if device.kind is Kind.INPUT:
        moved = replace(given, borrowed=device.borrowed)
    else:
        moved = replace(device, source=given.source, part=given.part, is_source=device.is_source and given.is_handed)
    return moved if type(value) is Device else replace(value, device=moved)
