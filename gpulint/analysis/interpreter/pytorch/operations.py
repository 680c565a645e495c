"""Tensor operations: which device and shape each result has, and which operands meet."""

from collections.abc import Sequence

from msgspec.structs import replace

from gpulint.analysis.domain.events.devices import Form, Meeting, TypeUsed, placements_of, watchers_of
from gpulint.analysis.domain.events.training import NumberTaken
from gpulint.analysis.domain.evidence import is_tensor, item_of, met_gpu, needed_on_host, source_of, used_as_tensor
from gpulint.analysis.domain.joins import merged_placements
from gpulint.analysis.domain.marks import GRAPH, history, without
from gpulint.analysis.domain.objects import Invocation, Tensor
from gpulint.analysis.domain.traits import NO_MARKS, Marks, Trait
from gpulint.analysis.domain.values import (
    ELSEWHERE,
    Const,
    Device,
    Input,
    Items,
    Kind,
    Library,
    Number,
    Thing,
    Value,
    contents_of,
    is_none,
    is_surely_true,
    text_of,
)
from gpulint.analysis.domain.variation import cause_in, picked_by
from gpulint.analysis.interpreter.pytorch import devices
from gpulint.analysis.interpreter.pytorch.factories import legacy_type
from gpulint.analysis.interpreter.state.agreeing import agree_on
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries.torch import tensors
from gpulint.semantic.occurrences import shape_of
from gpulint.semantic.scopes import name_at
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_PRECEDENCE = {Kind.MODEL: 0, Kind.INPUT: 1, Kind.CUDA: 2, Kind.ELSEWHERE: 3, Kind.CPU: 4}
_MOST_OPERANDS = 8
_PICKERS = ("masked_select", "nonzero")
_TWO_TENSORS = tensors.LOSS_FUNCTIONS | {"matmul", "mm", "bmm", "masked_fill", "masked_fill_", "masked_select"}


def combine(flow: Flow, site: Site, operands: Sequence[Value], elementwise: bool) -> Value:
    """The result of an operation whose tensor operands must share a device."""
    placed = [(operand, operand.device) for operand in operands if operand.device is not None][:_MOST_OPERANDS]
    marks = history(operands)
    if elementwise:
        for operand in operands:
            marks |= operand.marks
    if not placed or (any(map(_is_array, operands)) and all(_is_unplaced(each) for each, _ in placed)):
        is_plain = all(isinstance(operand, (Const, Number)) for operand in operands)
        return Number(marks=marks) if is_plain else Thing(marks=marks, array=any(map(_is_array, operands)))
    for position, (left, _) in enumerate(placed):
        for right, _ in placed[position + 1 :]:
            meet(flow, site, left, right, elementwise)
    leader, device = min(placed, key=lambda pair: (not _decides_device(pair[0]), _PRECEDENCE[pair[1].kind]))
    if len({each.number for _, each in placed} - {None}) > 1:
        device = ELSEWHERE  # it crashes here, and nothing after it is a second bug
    elif device.kind is Kind.CUDA and len(placed) > 1:
        device = replace(device, placements=merged_placements(*(each for _, each in placed if each.kind is Kind.CUDA)))
    if not any(type(operand) is Tensor for operand, _ in placed):
        return Thing(marks=marks, device=device)
    shapes = [_scalar(operand) for operand in operands]
    scalar = False if False in shapes else None if None in shapes else True
    if device.kind is Kind.CPU and scalar is None:
        device = ELSEWHERE  # a 0-dim CPU tensor follows its partner
    stored = leader.stored if type(leader) is Tensor else None
    return Tensor(scalar, stored=stored, marks=marks, device=device)


def _is_array(value: Value) -> bool:
    return isinstance(value, Thing) and value.array


def _may_be_cpu_scalar(value: Value) -> bool:
    is_on_cpu = value.device is not None and value.device.kind is Kind.CPU
    return is_on_cpu and isinstance(value, Tensor) and value.scalar is not False


def _decides_device(value: Value) -> bool:
    if isinstance(value, Tensor):
        return not _may_be_cpu_scalar(value)
    return is_tensor(value) or (
        value.device is not None and value.device.kind is not Kind.INPUT and not _is_unplaced(value)
    )


def _is_unplaced(value: Value) -> bool:
    """It has a device only so that it can be told from others, and may as well be a number."""
    return (
        type(value) is Thing
        and value.device is not None
        and value.device.kind is Kind.ELSEWHERE
        and value.device.is_source
    )


def _scalar(value: Value) -> bool | None:
    if isinstance(value, Tensor):
        return value.scalar
    return True if isinstance(value, (Const, Number)) else None


def meet(flow: Flow, site: Site, left: Value, right: Value, accepts_scalar: bool) -> None:
    a, b = left.device, right.device
    if a is None or b is None:
        return
    for device, other in ((a, right), (b, left)):
        if isinstance(other, Tensor) and other.device is not None and _is_gpu(other.device):
            met_gpu(device)
    if not a.placements and not b.placements and Kind.CPU not in (a.kind, b.kind):
        return
    for device, own, other in ((a, left, right), (b, right, left)):
        # A CPU tensor without dimensions may meet a GPU one, so that tells nothing of where it belongs.
        is_free = accepts_scalar and device.kind is Kind.CPU and getattr(own, "scalar", None) is not False
        for placement in watchers_of(device):
            placement.meets.append(other)
            if other.device is not None and other.device.kind is not Kind.CPU and not is_free:
                placement.met_at.append((site, flow.context, other))
    if a.kind is not b.kind or a.number != b.number:
        flow.emit(Meeting, site, left, right, accepts_scalar)


def _is_gpu(device: Device) -> bool:
    """Not by what one caller has passed."""
    if device.is_handed:
        return False
    return device.kind in (Kind.CUDA, Kind.MODEL) or any(
        each.device.kind is Kind.CUDA for each in placements_of(device)
    )


def operate(flow: Flow, name: str, subject: Value, call: Invocation) -> Value | None:
    """`subject.name(...)`, or `torch.name(subject, ...)` with `subject` taken out of `call`. None if not known."""
    result = _computed(flow, name, subject, call)
    if name == "copy_" and nodes.dotted(call.site.receiver) and not cause_in(history(call.values)):
        agree_on(flow, call.site.receiver)
    if type(subject) is not Tensor or not subject.registered or type(result) is not Tensor:
        return result
    if name.endswith("_"):  # it works in place, and returns the parameter or buffer itself
        return replace(subject, scalar=result.scalar, marks=result.marks, trainable=_stays_trained(name, subject, call))
    if name in tensors.MAY_RETURN_SELF and flow.frame.builds_module and _is_fresh_parameter(call):
        return replace(result, device=ELSEWHERE)
    return result


def _stays_trained(name: str, weight: Tensor, call: Invocation) -> bool:
    flag = call.get(0, "requires_grad") if name == "requires_grad_" else None
    return weight.trainable and name != "detach_" and (flag is None or is_surely_true(flag))


def _is_fresh_parameter(call: Invocation) -> bool:
    receiver = call.site.receiver
    return type(receiver) is nodes.Call and name_at(call.site.at(receiver)) in ("Parameter", "Buffer")


def _computed(flow: Flow, name: str, subject: Value, call: Invocation) -> Value | None:
    if name in tensors.SAME_SHAPE:
        marks = without(subject.marks, GRAPH) if name.startswith("detach") else subject.marks
        return like(subject, _scalar(subject) if isinstance(subject, Tensor) else None, marks=marks)
    if name in _PICKERS or (name == "unique" and not call.values):
        return _picked(flow, name, subject, call)
    if name in tensors.WITH_DIMENSIONS:
        return like(subject, False)
    if name in tensors.ELEMENTWISE:
        result = as_tensor(combine(flow, call.site, [subject, *call.arguments], elementwise=True))
        return replace(result, marks=without(result.marks, GRAPH)) if name in tensors.COMPARISONS else result
    if name in tensors.SAME_DEVICE or name in tensors.LOSS_FUNCTIONS:
        return _strict_operation(flow, name, subject, call)
    if name in ("max", "min") and (call.arguments or call.keywords):
        other = call.get(0, "other")
        if other is not None and other.device is not None and is_tensor(other):
            return as_tensor(combine(flow, call.site, [subject, other], elementwise=True))
        is_pair = other is None or isinstance(other, Const)
        return Items([like(subject, None), like(subject, None)]) if is_pair else None
    if name in tensors.REDUCTIONS or name in ("max", "min"):
        return like(subject, True if name != "squeeze" and not call.values else None)
    if name in tensors.SPLITTERS:
        return Items([like(subject, None if name == "unbind" else False)], exact=False)
    if name == "meshgrid":
        axes = contents_of(subject) or [subject, *call.arguments]
        return Items([like(axis, False) for axis in axes], exact=not isinstance(subject, Items) or subject.exact)
    if name in tensors.PAIR_RESULTS:
        return Items([like(subject, False), like(subject, False)])
    if name in tensors.NEW_METHODS or name in tensors.LIKE_FACTORIES:
        return _made_like(flow, name, subject, call)
    return _conversion(flow, name, subject, call)


def _picked(flow: Flow, name: str, subject: Value, call: Invocation) -> Value:
    if name == "masked_select":
        result, chooser = _strict_operation(flow, name, subject, call), call.get(0, "mask") or Thing()
    else:
        result, chooser = like(subject, False), subject
    result.marks |= picked_by(chooser, call.site)
    return result


def like(subject: Value, scalar: bool | None, marks: Marks | None = None) -> Tensor:
    """A tensor computed from `subject` alone."""
    stored = subject.stored if isinstance(subject, Tensor) else None
    marks = marks if marks is not None else history([subject]) if subject.marks else subject.marks
    return Tensor(scalar, stored=stored, marks=marks, device=subject.device or ELSEWHERE)


def as_tensor(value: Value) -> Tensor:
    return value if isinstance(value, Tensor) else Tensor(marks=value.marks, device=value.device or ELSEWHERE)


def _strict_operation(flow: Flow, name: str, subject: Value, call: Invocation) -> Value:
    given = [subject, *call.values]
    if name.startswith(("masked_fill", "index_fill")):
        given = given[:2] if name.startswith("masked") else given[:3]  # the fill value may be a CPU scalar
    operands = [each for value in given for each in (value.items if isinstance(value, Items) else [value])]
    for operand in subject.items if isinstance(subject, Items) else given[1:2] if name in _TWO_TENSORS else ():
        used_as_tensor(operand, flow.context, shaped=True)
    if name in tensors.ELEMENTWISE_LOSSES:
        operands[1:] = [each for each in operands[1:] if not _may_be_cpu_scalar(each)]
    result = as_tensor(combine(flow, call.site, operands, elementwise=False))
    if name not in tensors.LOSS_FUNCTIONS:
        return replace(result, scalar=None if name in ("dot", "einsum", "matmul") else False)
    return replace(result, scalar=True if reduces_to_scalar(call) else None)


def reduces_to_scalar(call: Invocation) -> bool:
    """Whether a loss with these arguments returns one number."""
    reduction = call.keywords.get("reduction")
    if call.open or "reduce" in call.keywords:
        return False
    return reduction is None or (isinstance(reduction, Const) and reduction.sure and reduction.value != "none")


def _made_like(flow: Flow, name: str, subject: Value, call: Invocation) -> Value:
    device = subject.device or ELSEWHERE
    if not is_none(given := call.keywords.get("device")):
        assert given is not None
        named_by = call.site_of(None, "device")
        device = devices.parse_device(flow, given, named_by, call)
        device = devices.place(flow, Form.KEYWORD, device, call, None, named_by, name)
    scalar = subject.scalar if isinstance(subject, Tensor) and name in tensors.LIKE_FACTORIES else None
    return Tensor(scalar, device=device)


def _conversion(flow: Flow, name: str, subject: Value, call: Invocation) -> Value | None:
    other = call.get(0)
    if name in tensors.SIZE_METHODS:
        return Number()
    if name in tensors.TO_HOST:
        if name == "item":
            flow.emit(NumberTaken, call.site, subject)
        else:
            needed_on_host(subject)
        if name == "numpy" and (source := source_of(subject)) and subject.device and subject.device.kind is Kind.INPUT:
            source.on_host = True
        return Thing(marks=without(history([subject]), GRAPH), array=name == "numpy")
    if name == "get_device":
        return borrowed_device(subject)
    if name == "type_as" and other is not None:
        used_as_tensor(other, flow.context)
        if (source := source_of(subject)) is not None and source is not source_of(other) and not source.on_device:
            source.moved = source.moved or (isinstance(subject, Thing) and subject.handed is source)
        return Tensor(_scalar(subject), marks=subject.marks, device=borrowed_device(other))
    if name == "type" and other is not None:
        return _retyped(flow, subject, other, call)
    return None


def _retyped(flow: Flow, subject: Value, new_type: Value, call: Invocation) -> Value:
    name = new_type.name if isinstance(new_type, Library) else text_of(new_type) or ""
    legacy = legacy_type(name)
    flow.emit(TypeUsed, call.site, new_type)
    if legacy is None:
        result = like(subject, _scalar(subject), marks=subject.marks)
        return result if name.startswith("torch.") else replace(result, device=ELSEWHERE, stored=None)
    if not name.startswith("torch.cuda."):
        device = subject.device if subject.device and subject.device.kind is Kind.CPU else ELSEWHERE
        return Tensor(_scalar(subject), marks=subject.marks, device=device)
    if (source := source_of(subject)) is not None:
        source.moved = True
    named_by = call.site_of(0)
    device = Device(Kind.CUDA, None, named_by, certainty=new_type.certainty)
    device = devices.place(flow, Form.LEGACY_TYPE, device, call, subject, named_by, legacy)
    return Tensor(_scalar(subject), marks=subject.marks, device=device)


def borrowed_device(value: Value) -> Device:
    return replace(value.device or ELSEWHERE, borrowed=True)


def index_into(flow: Flow, site: Site, subject: Value, index: Value, keeps_dimensions: bool) -> Value:
    """`subject[index]`, where the subject is a tensor or may hold some."""
    device = subject.device
    marks = history([subject, index]) | frozenset(subject.marked(Trait.BATCH) if not keeps_dimensions else ())
    picked = picked_by(index, site) if index.marks and index.marked(Trait.OWN_MASK) else NO_MARKS
    if not isinstance(subject, Tensor):
        if keeps_dimensions and isinstance(subject, Thing) and subject.handed is not None:
            subject.handed.shaped = True
        kept = (
            marks
            | picked
            | (without(subject.marks, {Trait.RNN_STATE, Trait.UNEVEN}) if not keeps_dimensions else frozenset())
        )
        if isinstance(index, Items):  # only arrays take several indices
            return Thing(marks=kept, device=device, handed=Input("") if device else None, array=_is_array(subject))
        return replace(item_of(subject, kept, _constant_index(site)), array=_is_array(subject))
    if device is not None and device.kind is Kind.CPU:
        for part in index.items if isinstance(index, Items) else [index]:
            # An index without dimensions is read as a number, wherever it is.
            is_argument = isinstance(part, Thing) and part.handed is not None and part.handed.primary
            is_computed = isinstance(getattr(site.node, "index", None), nodes.Call) and not _scalar(part)
            if is_argument or (isinstance(part, Tensor) and (part.scalar is False or is_computed)):
                meet(flow, site, subject, part, accepts_scalar=False)
    return like(subject, False if keeps_dimensions else None, marks=history([subject, index]) | picked)


def _constant_index(site: Site) -> object:
    index = getattr(site.node, "index", None)
    return shape_of(index) if isinstance(getattr(index, "operand", index), nodes.Constant) else None
