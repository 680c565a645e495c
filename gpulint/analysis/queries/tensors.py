"""Questions about where a tensor is."""

from gpulint.analysis.domain.events.wrappers import WrapperCall
from gpulint.analysis.domain.evidence import is_tensor, lineage
from gpulint.analysis.domain.objects import Tensor
from gpulint.analysis.domain.values import Device, Kind, Value
from gpulint.analysis.guesses import names
from gpulint.analysis.queries.trace import Trace
from gpulint.syntax.sites import Site


def is_on_compute_device(value: Value) -> bool:
    """Whether it is a tensor that is on a GPU whenever the model is."""
    device = value.device
    if device is None:
        return False
    if device.kind in (Kind.MODEL, Kind.CUDA):
        return isinstance(value, Tensor) or is_tensor(value) or device.kind is Kind.MODEL
    if device.kind is not Kind.INPUT or not is_tensor(value):
        return False
    sources = list(lineage(device.source))
    if any(each.moved or each.on_host for each in sources):
        return False
    if any(each.on_device for each in sources):
        return True
    return not any(names.stays_on_host(each.name) for each in sources)


def gpu_of_output(trace: Trace, value: Value) -> Device | None:
    """The model's GPU, for a tensor that comes from a wrapper's call and has not been moved since."""
    device = value.device
    if not isinstance(value, Tensor) or device is None or device.kind is not Kind.ELSEWHERE or device.site is None:
        return None
    return None if device.placements else trace.once(_places_by_call).get(device.site)


def _places_by_call(trace: Trace) -> dict[Site, Device | None]:
    found: dict[Site, Device | None] = {}
    for call in trace.events(WrapperCall):
        is_on_gpu = call.device is not None and call.device.kind is Kind.CUDA
        found[call.site] = found.get(call.site, call.device) if is_on_gpu else None
    return found
