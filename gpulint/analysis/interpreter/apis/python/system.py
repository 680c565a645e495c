"""The environment, clocks and child processes."""

from gpulint.analysis.domain.objects import Invocation
from gpulint.analysis.domain.traits import Mark, Trait
from gpulint.analysis.domain.values import Const, Entries, Exited, Number, Thing, Value
from gpulint.analysis.interpreter.access import environment
from gpulint.analysis.interpreter.apis.table import function
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries.python import CHILD_STARTERS, CLOCKS, EXITS, PER_PROCESS_NAMES


@function(*EXITS)
def _exit(flow: Flow, name: str, call: Invocation) -> Value:
    return Exited()


@function("os.getenv", "os.environ.get")
def _getenv(flow: Flow, name: str, call: Invocation) -> Value:
    return environment.read_variable(flow, call.first, call.site)


@function("os.putenv", "os.environ.setdefault")
def _putenv(flow: Flow, name: str, call: Invocation) -> Value:
    environment.write_variable(flow, call.first, call.get(1) or Thing(), call.site, name.endswith("setdefault"))
    return Thing()


@function("os.environ.update")
def _update_environment(flow: Flow, name: str, call: Invocation) -> Value:
    given = call.get(0)
    for key, value in {**(given.slots if isinstance(given, Entries) else {}), **call.keywords}.items():
        environment.write_variable(flow, Const(key), value, call.site)
    return Thing()


@function(*CLOCKS)
def _clock(flow: Flow, name: str, call: Invocation) -> Value:
    return Number(marks=frozenset({Mark(Trait.CLOCK, call.site)}))


@function(*PER_PROCESS_NAMES)
def _per_process(flow: Flow, name: str, call: Invocation) -> Value:
    return Thing(marks=frozenset({Mark(Trait.RANKED, call.site)}))


@function(*CHILD_STARTERS)
def _child(flow: Flow, name: str, call: Invocation) -> Value:
    environment.start_child(flow, call.site)
    return Thing()
