"""Collects and judges the signs that an argument is a tensor on the device that the model computes on."""

from collections.abc import Iterator

from msgspec.structs import replace

from gpulint.analysis.domain.events import placements_of
from gpulint.analysis.domain.objects import Context, Tensor
from gpulint.analysis.domain.traits import Marks
from gpulint.analysis.domain.values import Device, Input, Kind, Thing, Value


def handed_value(name: str, kind: Kind = Kind.INPUT, source: Input | None = None) -> Thing:
    """Something that may turn out to be a tensor."""
    handed = Input(name)
    return Thing(handed=handed, device=Device(kind, source=source or handed))


def item_of(holder: Value, marks: Marks) -> Thing:
    """A row of a tensor, or an entry of a container: which, may show only later."""
    device, handed = holder.device, Input("")
    if device is None:
        return Thing(marks=marks)
    return Thing(
        handed=handed, marks=marks, device=replace(device, part=handed) if device.kind is Kind.INPUT else device
    )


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
        for placement in placements_of(value.device):
            placement.needed_on_host = True


def is_tensor(value: Value) -> bool:
    """Whether the code treats it as a tensor somewhere. A fix needs more: see `anchors`."""
    if not isinstance(value, Thing):
        return isinstance(value, Tensor)
    source = source_of(value)
    if value.handed is not None and (value.handed.tensor_in or value.handed.given_tensor):
        return True
    if value.device is None or value.device.kind is Kind.MODEL:
        return value.device is not None and value.handed is None
    return any(each.tensor_in or each.given_tensor or each.primary for each in lineage(source))


def may_be_transferred(value: Value) -> None:
    if (source := source_of(value)) is not None:
        source.handed_on = True
