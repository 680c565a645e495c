"""`torch.distributions`, whose samples are made wherever the parameters are."""

from gpulint.analysis.domain.events.devices import Form
from gpulint.analysis.domain.marks import history
from gpulint.analysis.domain.objects import Instance, Invocation, Tensor
from gpulint.analysis.domain.values import Const, Device, Kind, Thing, Value
from gpulint.analysis.interpreter.apis.table import function, method
from gpulint.analysis.interpreter.pytorch import devices
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries.words import words

_DISTRIBUTIONS = words("Normal Uniform Bernoulli Beta Gumbel Laplace Categorical", "torch.distributions.")


@function(*_DISTRIBUTIONS)
def _distribution(flow: Flow, name: str, call: Invocation) -> Value:
    return Instance(
        site=call.site, library=name, built_with=call, slots=flow.journal.new_slots(), marks=history(call.values)
    )


def _sample(flow: Flow, distribution: Value, name: str, call: Invocation) -> Value:
    assert isinstance(distribution, Instance) and distribution.built_with is not None
    built = distribution.built_with
    is_on_cpu = not built.open and all(isinstance(each, Const) and each.sure for each in built.values)
    if not is_on_cpu or distribution.fields or flow.context.default_device_set or not call.values:
        return Thing(marks=distribution.marks)
    return Tensor(False, device=devices.place(flow, Form.DEFAULT, Device(Kind.CPU, site=call.site), call, None, None))


for _name in _DISTRIBUTIONS:
    method(_name, "sample", "rsample")(_sample)
