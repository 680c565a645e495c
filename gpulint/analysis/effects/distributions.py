"""`torch.distributions`, whose samples are made wherever the parameters are."""

from gpulint.analysis import devices
from gpulint.analysis.effects.registry import function, method
from gpulint.analysis.events import Form
from gpulint.analysis.flow import Flow
from gpulint.analysis.marks import history
from gpulint.analysis.state import Invocation
from gpulint.analysis.values import Const, Device, Instance, Kind, Tensor, Thing, Value
from gpulint.knowledge.words import words

_DISTRIBUTIONS = words("Normal Uniform Bernoulli Beta Gumbel Laplace Categorical", "torch.distributions.")


@function(*_DISTRIBUTIONS)
def _distribution(flow: Flow, name: str, call: Invocation) -> Value:
    return Instance(site=call.site, library=name, built_with=call, slots=flow.slots(), marks=history(call.values))


def _sample(flow: Flow, distribution: Value, name: str, call: Invocation) -> Value:
    assert isinstance(distribution, Instance) and distribution.built_with is not None
    built = distribution.built_with
    is_on_cpu = not built.open and all(isinstance(each, Const) and each.sure for each in built.values)
    if not is_on_cpu or distribution.fields or flow.context.default_device_set or not call.values:
        return Thing(marks=distribution.marks)
    return Tensor(False, device=devices.place(flow, Form.DEFAULT, Device(Kind.CPU, site=call.site), call, None, None))


for _name in _DISTRIBUTIONS:
    method(_name, "sample", "rsample")(_sample)
