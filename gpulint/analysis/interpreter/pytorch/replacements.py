"""Notes what is put into a module after it has been moved, and so does not follow it."""

from gpulint.analysis.domain.events.devices import PartReplaced
from gpulint.analysis.domain.models import holds_tensors, place_of
from gpulint.analysis.domain.objects import Instance, Tensor, bare
from gpulint.analysis.domain.values import Kind, Thing, Value
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def note_field(flow: Flow, module: Instance, name: str, value: Value, site: Site) -> None:
    """`module.name = value`"""
    if isinstance(value, Instance):
        is_left = value.parent is None and holds_tensors(value) and place_of(value) is None
    else:
        is_left = _is_on_cpu(value) and getattr(module.fields.get(name), "registered", False)
    if is_left:
        _note(flow, module, value, site)


def note_data(flow: Flow, tensor: Tensor, value: Value, site: Site) -> None:
    """`module.name.data = value`"""
    if not tensor.registered or not _is_on_cpu(value):
        return
    root, *path = (nodes.dotted(site.node) or "").split(".")
    holder = bare(flow.frame.slots.get(root) or Thing())
    for name in path[:-2]:
        holder = holder.fields.get(name, Thing()) if isinstance(holder, Instance) else holder
    if isinstance(holder, Instance):
        _note(flow, holder, value, site)


def _is_on_cpu(value: Value) -> bool:
    return isinstance(value, Tensor) and value.device is not None and value.device.kind is Kind.CPU


def _note(flow: Flow, module: Instance, part: Value, site: Site) -> None:
    place = place_of(module)
    if place is not None and place.kind is Kind.CUDA and not flow.context.default_device_set:
        flow.emit(PartReplaced, site, module, place, part)
