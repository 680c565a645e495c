"""Learning-rate schedules that have a length."""

from gpulint.analysis.domain.events.frameworks import ScheduleMade, ScheduleStepped
from gpulint.analysis.domain.objects import Invocation
from gpulint.analysis.domain.values import Thing, Value
from gpulint.analysis.interpreter.apis.table import function, method
from gpulint.analysis.interpreter.lookup.instances import library_object
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries.schedules import LAMBDA_SCHEDULER, SCHEDULES


@function(*SCHEDULES)
def _schedule(flow: Flow, name: str, call: Invocation) -> Value:
    scheduler = library_object(flow, name if name.startswith("torch.") else LAMBDA_SCHEDULER, call)
    flow.emit(ScheduleMade, call.site, scheduler, SCHEDULES[name], call)
    return scheduler


def _step(flow: Flow, scheduler: Value, name: str, call: Invocation) -> Value:
    if not call.values:  # given the epoch, it does not count its calls
        flow.emit(ScheduleStepped, call.site, scheduler)
    return Thing()


for _name in (LAMBDA_SCHEDULER, *SCHEDULES):
    method(_name, "step")(_step)
