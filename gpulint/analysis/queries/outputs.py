"""Where the output of a wrapped model is."""

from gpulint.analysis.domain.events.wrappers import WrapperCall
from gpulint.analysis.domain.objects import Tensor
from gpulint.analysis.domain.values import Device, Kind, Value
from gpulint.analysis.queries.trace import Trace
from gpulint.syntax.sites import Site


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
