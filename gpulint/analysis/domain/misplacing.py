"""Events that show a tensor or layer landing somewhere other than the process's own GPU."""

from gpulint.analysis.domain.events import Event
from gpulint.analysis.domain.objects import Instance
from gpulint.analysis.domain.values import Device, Happened, Value


class UnselectedGpuUsed(Event):
    """The current GPU is used before the trace has seen the process select one."""

    group: Happened | None


class PartReplaced(Event):
    """A module that is on a GPU gets a new layer, or new data for a weight or buffer."""

    module: Instance
    place: Device
    part: Value


class GradientGiven(Event):
    """`backward` starts from a tensor that the caller supplies."""

    loss: Value
    gradient: Value
