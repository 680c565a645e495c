"""Questions about where a tensor is."""

from gpulint.analysis.domain.evidence import is_tensor, lineage
from gpulint.analysis.domain.objects import Tensor
from gpulint.analysis.domain.values import Kind, Value
from gpulint.analysis.guesses import names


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
