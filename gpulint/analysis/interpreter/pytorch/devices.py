"""Reads device arguments, and moves tensors and modules."""

import re

from msgspec.structs import replace

from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.events.devices import (
    ConstantRead,
    CurrentDeviceUsed,
    DeviceReplaced,
    DiscardedMove,
    Form,
    GpuChosen,
    InvalidMove,
    Moved,
    Placement,
    Returned,
    UnselectedGpuUsed,
    placements_of,
)
from gpulint.analysis.domain.evidence import is_tensor, source_of
from gpulint.analysis.domain.frames import Function
from gpulint.analysis.domain.models import is_module, parts_of, place_of
from gpulint.analysis.domain.objects import Instance, Invocation, Tensor, bare
from gpulint.analysis.domain.values import (
    ELSEWHERE,
    Certainty,
    Const,
    Device,
    Items,
    Kind,
    Library,
    Rank,
    Status,
    Thing,
    Value,
    is_none,
    is_unknown,
    options_of,
)
from gpulint.analysis.guesses import names
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries.torch.cuda import DEVICE_TYPES
from gpulint.libraries.torch.tensors import LIKE_FACTORIES, SIZED_FACTORIES, VECTOR_FACTORIES
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_DEEPEST_MOVE = 4
_DEVICE_STRING = re.compile(r"([a-z]+)(?::(0|[1-9]\d*))?")
_MEANT_AS_GPU = re.compile(r"\s*(/?gpu|cuda|\d+(,\s*\d+)*$)", re.IGNORECASE)


def parse_device(flow: Flow, value: Value, site: Site, call: Invocation, subject: Value | None = None) -> Device:
    """The device that a value names when it is given to PyTorch as one."""
    if isinstance(value, Device):
        return value
    if isinstance(value, Rank):
        return Device(Kind.CUDA, value, site, marks=value.marks)
    if not isinstance(value, Const) or value.value is None:
        return Device(Kind.ELSEWHERE, marks=value.marks)
    spelled = value.site or site
    if not isinstance(value.value, str):
        if type(value.value) is not int or value.value < 0:
            return ELSEWHERE
        return Device(Kind.CUDA, value, spelled, certainty=value.certainty, marks=value.marks)
    match = _DEVICE_STRING.fullmatch(value.value)
    if match is None or match[1] not in DEVICE_TYPES:
        is_inline = call.site.holds(spelled) and isinstance(spelled.node, nodes.Constant)
        if (value.sure or is_inline) and _MEANT_AS_GPU.match(value.value):
            flow.emit(InvalidMove, call.site, subject, call, spelled, value.value)
        return ELSEWHERE
    if match[1] != "cuda":
        return Device(Kind.CPU, None, spelled) if match[1] == "cpu" and value.sure else ELSEWHERE
    index = Const(int(match[2]), spelled, certainty=value.certainty, marks=value.marks) if match[2] else None
    return Device(Kind.CUDA, index, spelled, certainty=value.certainty, marks=value.marks)


def parse_gpu(flow: Flow, value: Value | None, site: Site, call: Invocation) -> Device:
    """The device named by an argument that can only mean a GPU, such as that of `.cuda()`."""
    if value is None or (isinstance(value, Const) and value.value is None and value.sure):
        return Device(Kind.CUDA, None, call.site)
    device = parse_device(flow, value, site, call)
    if device.kind is Kind.ELSEWHERE and not device.borrowed:
        return Device(Kind.CUDA, Thing(marks=value.marks), site, marks=value.marks)
    return device


def use_device(flow: Flow, device: Device, site: Site) -> None:
    if device.kind is not Kind.CUDA or device.borrowed:
        return
    if device.index is None:
        use_current_device(flow, site)
    else:
        flow.emit(GpuChosen, site, device, flow.happened(Milestone.MASK))
    flow.record(Milestone.CUDA_STARTED, site)


def use_current_device(flow: Flow, site: Site) -> None:
    group = flow.happened(Milestone.GROUP)
    flow.emit(CurrentDeviceUsed, site, group)
    if Milestone.DEVICE_SELECTED not in flow.process and not flow.context.device_selected:
        flow.emit(UnselectedGpuUsed, site, group)


def place(
    flow: Flow,
    form: Form,
    device: Device,
    call: Invocation,
    subject: Value | None,
    named_by: Site | None,
    api: str = "",
) -> Device:
    """Records a placement, and returns the device of its result."""
    use_device(flow, device, call.site)
    if device.borrowed:
        return device
    placement = flow.emit(Placement, call.site, form, device, call, subject, named_by, api)
    _note_surroundings(flow, placement)
    return replace(device, placements=(placement,), source=None, is_source=False)


def _note_surroundings(flow: Flow, placement: Placement) -> None:
    if placement.device.kind is not Kind.ELSEWHERE or placement.form is Form.READ:
        placement.visible = dict(flow.frame.slots) if flow.frame.function else {}
    module = flow.frame.receiver
    if module is not None and module.is_module and not module.generic and not flow.frame.in_model:
        placement.module_is_unplaced = place_of(module) is None and module.parent is None


def read_constant(flow: Flow, tensor: Tensor, site: Site) -> Tensor:
    """Each read collects what the tensor meets there."""
    device = tensor.device
    if device is None or not device.placements or flow.frame.builds_module:
        return tensor
    read = flow.emit(ConstantRead, site, Form.READ, device, Invocation(site), tensor, None)
    _note_surroundings(flow, read)
    return replace(tensor, device=replace(device, placements=(*device.placements, read)))


def of_output(result: Tensor, call: Site) -> Device:
    """The device of a wrapper's result. It names the call if the result is where the model is."""
    follows_model = result.device is not None and result.device.kind in (Kind.INPUT, Kind.MODEL)
    return Device(Kind.ELSEWHERE, site=call) if follows_model else ELSEWHERE


def was_never_moved(flow: Flow, layer: Instance) -> bool:
    """Neither by unseen code, nor as an item of a container, nor as a value that the trace has lost."""
    if layer.site is None or getattr(layer.site.statement, "value", None) is not layer.site.node:
        return False
    subjects = (each.subject for each in flow.events[Moved])
    return not layer.escaped and not any(is_unknown(each) and not (each.marks or is_tensor(each)) for each in subjects)


def made_by_default(value: Value) -> Value:
    """Of an argument that a new CPU tensor replaces when it is left out, that tensor."""
    device = value.device
    if type(value) is not Thing or device is None or device.kind is not Kind.ELSEWHERE or device.source is None:
        return value
    made = placements_of(device)
    if device.is_source or device.source.moved or not made or any(each.form is not Form.DEFAULT for each in made):
        return value
    has_dimensions = all(map(_has_dimensions, made))
    on_cpu = replace(made[0].device, placements=device.placements, certainty=Certainty.DEFAULT)
    return Tensor(False if has_dimensions else None, marks=value.marks, device=on_cpu, certainty=Certainty.DEFAULT)


def _has_dimensions(made: Placement) -> bool:
    size = made.call.first
    return made.api in VECTOR_FACTORIES or (made.api in SIZED_FACTORIES and getattr(size, "items", True) != [])


def receive_from(flow: Flow, helper: Function, call: Invocation, result: Value) -> Value:
    """Callers share one run of a helper, so each call collects for itself what the result meets."""
    if isinstance(result, Items):
        items = [receive_from(flow, helper, call, each) if each.device else each for each in result.items]
        return replace(result, items=items) if items != result.items else result
    device = result.device
    if device is None or device.kind is not Kind.CUDA or isinstance(result, Instance):
        return result
    moves = tuple(each for each in placements_of(device) if helper.site.holds(each.site))
    if not moves:
        return result
    is_made = all(each.subject is None or source_of(each.subject) is None for each in moves)
    given = None if is_made else next((each for each in call.values if each.device is not None), Thing())
    returned = flow.emit(Returned, call.site, Form.READ, device, call, given, None)
    returned.moves = moves
    _note_surroundings(flow, returned)
    return replace(result, device=replace(device, placements=(*device.placements, returned)))


def move(flow: Flow, subject: Value, method: str, call: Invocation) -> Value:
    """`.cuda(...)`, `.to(...)` and `.cpu()`."""
    argument, named_by = call.get(0, "device"), call.site_of(0, "device")
    if method == "cpu":
        if not is_tensor(subject):
            flow.emit(Moved, call.site, subject)
        return _relocate(flow, subject, Device(Kind.CPU, site=call.site))
    if method == "cuda":
        # What one caller leaves out of `.cuda(*args)`, another may give.
        is_passed_on = argument is None and type(call.site.node) is nodes.Call and call.site.node.unpacks
        device = ELSEWHERE if call.open or is_passed_on else parse_gpu(flow, argument, named_by, call)
    elif argument is None or is_none(argument) or _names_dtype(argument, named_by):
        return _relocate(flow, subject, ELSEWHERE) if call.open else subject
    elif argument.device is not None and is_tensor(argument):
        device = replace(argument.device, borrowed=True)
    else:
        device = parse_device(flow, argument, named_by, call, subject)
    if nodes.last_name(call.site.receiver) in LIKE_FACTORIES and isinstance(subject, Tensor):
        subject = replace(subject, device=ELSEWHERE)  # moving a new tensor says nothing of the one it is shaped after
    if (source := source_of(subject)) is not None and device.kind is not Kind.CPU:
        source.moved = source.moved or device.source is not source
    if device.source is None or device.source is not source:
        flow.emit(Moved, call.site, subject)
    if call.site.node in flow.control.discarding:
        flow.emit(DiscardedMove, call.site, subject, device)
    form = Form.CUDA if method == "cuda" else Form.TO
    moved = _relocate(flow, subject, place(flow, form, device, call, subject, named_by if argument else None))
    if type(moved) is Thing and isinstance(receiver := call.site.receiver, nodes.Attribute) and receiver.name == "data":
        return Tensor(marks=moved.marks, device=moved.device) if flow.frame.in_model else moved
    return moved


def forget_moves(flow: Flow, moves: list[Moved]) -> None:
    """The modules among their subjects may be anywhere from now on."""
    for each in moves:
        if is_module(each.subject):
            _relocate(flow, each.subject, ELSEWHERE)


def note_replacement(flow: Flow, previous: Value | None, value: Value) -> None:
    """A global or a field gets a new value."""
    if isinstance(previous, (Device, Const)) and previous.site is not None and is_chosen_device(value):
        flow.emit(DeviceReplaced, previous.site)


def is_chosen_device(value: Value) -> bool:
    """Neither a fixed GPU nor the CPU."""
    return type(value) is Rank or (type(value) is Device and value.kind is not Kind.CPU and value.number is None)


def _names_dtype(argument: Value, site: Site) -> bool:
    return isinstance(argument, Library) or names.is_dtype(nodes.last_name(site.node))


def _relocate(flow: Flow, subject: Value, device: Device) -> Value:
    if isinstance(subject, Tensor):
        return Tensor(subject.scalar, marks=subject.marks, device=device)
    for option in options_of(bare(subject)):
        if isinstance(option, Thing):
            _move_module(flow, option, device, depth=0)
    if type(subject) is not Thing:
        return subject
    if is_tensor(subject) and subject.handed and (subject.handed.tensor_in or subject.handed.given_tensor):
        return Tensor(marks=subject.marks, device=device)
    # It may be a module, which moves in place, or a tensor, which is copied.
    return Thing(subject.slots, from_outside=subject.from_outside, marks=subject.marks, device=device)


def _move_module(flow: Flow, module: Thing, device: Device, depth: int, is_placed_itself: bool = True) -> None:
    """A child follows its parent, unless it has a place of its own or is shared and so has another parent."""
    if is_placed_itself or module.status(Status.PLACE) is not None:
        flow.journal.set_status(module, Status.PLACE, device)
    if isinstance(module, Instance) and depth < _DEEPEST_MOVE:
        for child in parts_of(module):
            _move_module(flow, child, device, depth + 1, is_placed_itself=child.parent is not module)
