"""`torch.cuda` and device objects."""

from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.events.devices import GpuChosen
from gpulint.analysis.domain.objects import Instance, Invocation
from gpulint.analysis.domain.traits import Mark, Trait
from gpulint.analysis.domain.values import ELSEWHERE, Count, Device, Kind, Likely, Rank, Thing, Value, is_none
from gpulint.analysis.interpreter.apis.table import ANY_CLASS, function, method
from gpulint.analysis.interpreter.pytorch import devices
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries.torch.cuda import CUDA_STARTERS, CURRENT_DEVICE_USERS, DEVICE_SETTERS
from gpulint.semantic.occurrences import occurrences_in
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


@function("torch.device")
def _device(flow: Flow, name: str, call: Invocation) -> Value:
    device = devices.parse_device(flow, call.get(0, "type") or Thing(), call.site, call)
    index = call.get(1, "index")
    if index is not None and device.kind is not Kind.CPU:
        device = devices.parse_gpu(flow, index, call.site, call) if device.kind is Kind.CUDA else ELSEWHERE
    if isinstance(device.index, Rank) and not device.borrowed:
        flow.emit(GpuChosen, call.site, device, None)
    return device


@function("torch.cuda.device_count")
def _count(flow: Flow, name: str, call: Invocation) -> Value:
    return Count(of_gpus=True)


@function(*CUDA_STARTERS)
def _start(flow: Flow, name: str, call: Invocation) -> Value:
    if name in CURRENT_DEVICE_USERS and is_none(call.get(0, "device")):
        devices.use_current_device(flow, call.site)
    flow.record(Milestone.CUDA_STARTED, call.site)
    if name == "torch.cuda.current_device":
        is_own = Milestone.DEVICE_SELECTED in flow.process or Milestone.FRAMEWORK in flow.process
        index = _own_index(call.site) if is_own else Thing()
        return Device(Kind.CUDA, index, call.site, borrowed=True)
    return Thing()


@function("torch.cuda.is_available")
def _is_available(flow: Flow, name: str, call: Invocation) -> Value:
    flow.record(Milestone.CUDA_ASKED, call.site)
    return Likely(True)


@function(*DEVICE_SETTERS)
def _set_device(flow: Flow, name: str, call: Invocation) -> Value:
    device = devices.parse_gpu(flow, call.get(0, "device") or Thing(), call.site_of(0, "device"), call)
    flow.record(Milestone.DEVICE_SELECTED, call.site, device)
    devices.use_device(flow, device, call.site)
    return Thing()


@method(ANY_CLASS, "set_device", "device_name")
def _accelerator_device(flow: Flow, receiver: Value, name: str, call: Invocation) -> Value | None:
    """DeepSpeed's `get_accelerator()` mirrors `torch.cuda`."""
    if name == "set_device":
        return _set_device(flow, name, call)
    if not isinstance(index := call.get(0), Rank):
        return None
    device = Device(Kind.CUDA, index, call.site)
    devices.use_device(flow, device, call.site)
    return device


@method(ANY_CLASS, "current_device", "current_device_name")
def _accelerators_own(flow: Flow, receiver: Value, name: str, call: Invocation) -> Value:
    return _own_index(call.site)


def _own_index(site: Site) -> Thing:
    """It sets a name or a number apart. What a call is merely told to put on that GPU may be the same on all ranks."""
    outer = occurrences_in(site.function_or_module).parents.get(site.node)
    is_counted = isinstance(outer, (nodes.Binary, nodes.FormattedText))
    return Thing(marks=frozenset({Mark(Trait.RANKED, site)} if is_counted else ()))


@function("torch.cuda.device", "torch.cuda.device_of")
def _device_scope(flow: Flow, name: str, call: Invocation) -> Value:
    if name == "torch.cuda.device":
        devices.use_device(flow, devices.parse_gpu(flow, call.get(0) or Thing(), call.site_of(0), call), call.site)
    return Instance(library="torch.cuda.device", slots=flow.journal.new_slots())
