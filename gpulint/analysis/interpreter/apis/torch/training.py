"""What a training loop does with its results: it steps and it logs."""

from gpulint.analysis.domain.events.training import Shown, Stepped
from gpulint.analysis.domain.marks import history
from gpulint.analysis.domain.objects import Instance, Invocation
from gpulint.analysis.domain.values import Thing, Value
from gpulint.analysis.domain.variation import cause_in
from gpulint.analysis.interpreter.apis.table import ANY_CLASS, method
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries.accelerate import ACCELERATOR
from gpulint.libraries.lightning import FABRIC


@method(ANY_CLASS, "step")
def _step(flow: Flow, receiver: Value, name: str, call: Invocation) -> None:
    flow.emit(Stepped, call.site, receiver, call)


@method(ANY_CLASS, "info", "log", "print", "add_scalar", "add_scalars", "log_metric", "log_metrics")
def _log(flow: Flow, receiver: Value, name: str, call: Invocation) -> None:
    show(flow, call, isinstance(receiver, Instance) and receiver.library in (ACCELERATOR, FABRIC))


@method(ACCELERATOR, "no_sync")
@method(FABRIC, "no_backward_sync")
def _without_sync(flow: Flow, receiver: Value, name: str, call: Invocation) -> Value:
    """Unlike unseen code, it does not run the model that it is given."""
    return Thing()


def show(flow: Flow, call: Invocation, by_framework: bool = False) -> None:
    if cause_in(marks := history(call.values)):
        flow.emit(Shown, call.site, marks, by_framework)
