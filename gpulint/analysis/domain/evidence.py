"""Collects and judges the signs that an argument is a tensor on the device that the model computes on."""

from collections.abc import Iterator

from msgspec.structs import replace

from gpulint.analysis.domain.events.devices import watchers_of
from gpulint.analysis.domain.objects import Context, Tensor
from gpulint.analysis.domain.traits import Marks
from gpulint.analysis.domain.values import Device, Input, Kind, Thing, Value, is_unknown


def handed_value(name: str, kind: Kind = Kind.INPUT, source: Input | None = None) -> Thing:
    """Something that may turn out to be a tensor."""
    handed = Input(name)
    return Thing(handed=handed, device=Device(kind, source=source or handed))


def item_of(holder: Value, marks: Marks, index: object = None) -> Thing:
    """A row of a tensor, or an entry of a container: which, may show only later."""
    device, own = holder.device, holder.handed if isinstance(holder, Thing) else None
    if device is None:
        return Thing(marks=marks)
    handed = own.items.setdefault(index, Input("")) if own is not None and index is not None else Input("")
    is_row = not device.is_handed or (device.part is not None and is_whole_tensor(own))
    return Thing(handed=handed, marks=marks, device=device if is_row else replace(device, part=handed))


def with_identity(value: Value, name: str) -> Value:
    """A value of unknown place, made so that what is computed from it is known to be in the same one."""
    device = value.device
    if device is not None and (device.kind is not Kind.ELSEWHERE or device.is_source or device.placements):
        return value
    handed = Input(name)
    device = Device(Kind.ELSEWHERE, source=handed, is_source=True)
    if isinstance(value, Tensor):
        return replace(value, device=device)
    if not isinstance(value, Thing) or not is_unknown(value) or value.from_outside or value.slots or value.array:
        return value
    return value if value.template is not None else replace(value, handed=handed, device=device)


def source_of(value: Value) -> Input | None:
    return value.device.source if value.device is not None else None


def lineage(source: Input | None) -> Iterator[Input]:
    while source is not None:
        yield source
        source = source.parent


def used_as_tensor(value: Value, context: Context, shaped: bool = False) -> None:
    source = source_of(value)
    if source is not None:
        source.holds_tensors = True
    if isinstance(value, Thing) and value.handed is not None:
        value.handed.tensor_in.append(context)
        value.handed.shaped |= shaped


def needed_on_host(value: Value) -> None:
    """Notes that a value goes where only a CPU tensor may be welcome."""
    if value.device is not None:
        for placement in watchers_of(value.device):
            placement.needed_on_host = True


def is_tensor(value: Value) -> bool:
    """Whether the code treats it as a tensor somewhere. A fix needs more: see `anchors`."""
    if not isinstance(value, Thing):
        return isinstance(value, Tensor)
    source = source_of(value)
    if value.handed is not None and (value.handed.tensor_in or value.handed.given_tensor):
        return True
    if value.handed is not None and value.handed.is_size:
        return False
    if value.device is None or value.device.kind is Kind.MODEL:
        return value.device is not None and value.handed is None
    return any(each.tensor_in or each.given_tensor or each.primary for each in lineage(source))


def may_be_transferred(value: Value) -> None:
    if (source := source_of(value)) is not None:
        source.handed_on = True


def is_whole_tensor(source: Input | None) -> bool:
    return source is not None and bool(source.tensor_in or source.given_tensor)


def met_gpu(device: Device) -> None:
    """Notes that an argument, or an item of it, can only be on a GPU."""
    for each in (device.source, device.part) if device.is_handed else ():
        if each is not None:
            each.meets_gpu = True


def meets_gpu(device: Device) -> bool:
    """The items of a container need not share a device."""
    handed = device.source if device.part is None or is_whole_tensor(device.source) else device.part
    return device.is_handed and handed is not None and handed.meets_gpu
