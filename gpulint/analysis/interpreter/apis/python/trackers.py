"""Calls that open a run in an experiment tracker."""

from gpulint.analysis.domain.events.files import RunOpened, RunOpenedOnMain
from gpulint.analysis.domain.objects import Invocation
from gpulint.analysis.domain.values import Value
from gpulint.analysis.interpreter.access.opaque import opaque_call
from gpulint.analysis.interpreter.apis.python.paths import group_of
from gpulint.analysis.interpreter.apis.table import function, method
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries.accelerate import ACCELERATOR
from gpulint.libraries.names import last_part
from gpulint.libraries.others import TRACKER


@function(TRACKER)
def _open_run(flow: Flow, name: str, call: Invocation) -> Value:
    flow.emit(RunOpened, call.site, call, group_of(flow))
    return opaque_call(flow, last_part(name), None, call)


@method(ACCELERATOR, "init_trackers")
def _open_runs_on_main(flow: Flow, accelerator: Value, name: str, call: Invocation) -> None:
    flow.emit(RunOpenedOnMain, call.site)
