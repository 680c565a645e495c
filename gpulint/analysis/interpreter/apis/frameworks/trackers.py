"""Experiment trackers: who opens a run, and who needs one."""

from gpulint.analysis.domain.events.files import RunOpened, RunOpenedOnMain, RunUsed
from gpulint.analysis.domain.objects import Invocation
from gpulint.analysis.domain.values import Value
from gpulint.analysis.interpreter.access.opaque import opaque_call
from gpulint.analysis.interpreter.apis.python.paths import group_of
from gpulint.analysis.interpreter.apis.table import function, method
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries.accelerate import ACCELERATOR
from gpulint.libraries.names import last_part
from gpulint.libraries.others import TRACKER, TRACKER_USERS


@function(TRACKER)
def _open_run(flow: Flow, name: str, call: Invocation) -> Value:
    flow.emit(RunOpened, call.site, call, group_of(flow))
    return opaque_call(flow, last_part(name), None, call)


@method(ACCELERATOR, "init_trackers")
def _open_runs_on_main(flow: Flow, accelerator: Value, name: str, call: Invocation) -> None:
    flow.emit(RunOpenedOnMain, call.site)


@function(*TRACKER_USERS)
def _use_run(flow: Flow, name: str, call: Invocation) -> Value:
    flow.emit(RunUsed, call.site)
    return opaque_call(flow, last_part(name), None, call)
