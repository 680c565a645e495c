"""What is done to a model and its parts."""

from gpulint.analysis.domain.events.base import Event
from gpulint.analysis.domain.objects import Instance, Invocation
from gpulint.analysis.domain.traits import Marks
from gpulint.analysis.domain.values import Value


class FieldRead(Event):
    """A module's attribute is read from outside its forward pass."""

    owner: Instance
    name: str


class FieldWritten(Event):
    owner: Value
    name: str
    value: Value
    in_place: bool = False
    """An item of the attribute is replaced, not the attribute itself."""


class FirstParameter(Event):
    """`next(module.parameters())`"""

    visible: dict[str, Value]


class Copied(Event):
    original: Instance
    copy: Instance


class Compiled(Event):
    """`torch.compile` returns a new module, which the analysis takes for the one that it was given."""

    model: Value


class NormsReplaced(Event):
    """apex gives a model new batch-norm layers, with parameters of their own. PyTorch's conversion keeps the old."""

    model: Value


class PartsNamed(Event):
    """`named_parameters()` or its like, whose names depend on whether the model is wrapped."""

    model: Value


class StateTaken(Event):
    """`state_dict()` is called on a wrapper."""


class StateLoaded(Event):
    target: Value
    state: Value
    call: Invocation


class TrainingSwitched(Event):
    """`requires_grad` is set on the weights of a module."""

    module: Value
    flag: Value
    picks_some: bool


class WeightOverwritten(Event):
    """A layer's weight is changed in place with something that differs between ranks."""

    layer: Instance
    marks: Marks
