"""Events about what stands between a program and its model: wrappers, and `torch.compile`."""

from gpulint.analysis.domain.events import Event
from gpulint.analysis.domain.objects import Wrapper
from gpulint.analysis.domain.values import Value


class Compiled(Event):
    """`torch.compile` returns a new module, which the analysis takes for the one that it was given."""

    model: Value


class ClassTested(Event):
    """`isinstance` is asked about a wrapper."""

    wrapper: Wrapper
    classes: list[Value]


class MemberTested(Event):
    """`hasattr` is asked about a wrapper."""

    wrapper: Wrapper
    name: str


class PartsNamed(Event):
    """`named_parameters()` or its like, whose names depend on whether the model is wrapped."""

    model: Value
