"""The environment, clocks and child processes."""

from msgspec.structs import replace

from gpulint.analysis.domain.events.ranks import Picked
from gpulint.analysis.domain.objects import Invocation
from gpulint.analysis.domain.traits import Mark, Trait
from gpulint.analysis.domain.values import Const, Entries, Exited, Items, Number, Thing, Value
from gpulint.analysis.interpreter.access import environment
from gpulint.analysis.interpreter.access.opaque import opaque_call
from gpulint.analysis.interpreter.apis.table import ANY_CLASS, function, method
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries.names import last_part
from gpulint.libraries.python import CHILD_STARTERS, CLOCKS, CLOCKS_BY_DEFAULT, EXITS, PER_PROCESS_NAMES, UNIQUE_NAMES
from gpulint.semantic.scopes import uses_of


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
    flow.emit(Picked, call.site)
    return Number(marks=frozenset({Mark(Trait.CLOCK, call.site)}))


@function(*CLOCKS_BY_DEFAULT)
def _time_or_clock(flow: Flow, name: str, call: Invocation) -> Value:
    if len(call.arguments) == CLOCKS_BY_DEFAULT[name] and not call.open:
        call = replace(call, arguments=[*call.arguments, _clock(flow, name, call)])
    return opaque_call(flow, last_part(name), None, call)


@method(ANY_CLASS, "getsockname")
def _own_address(flow: Flow, socket: Value, name: str, call: Invocation) -> Value:
    """A socket that connects is asked for the machine's address, and one that only binds for a free port."""
    if "connect" in uses_of(call.site.at(call.site.function or call.site.statement)).called:
        return Thing()
    flow.emit(Picked, call.site)
    return Items([Thing(), Number(marks=frozenset({Mark(Trait.PICKED, call.site)}))])


@function(*PER_PROCESS_NAMES)
def _per_process(flow: Flow, name: str, call: Invocation) -> Value:
    if name in UNIQUE_NAMES:
        flow.emit(Picked, call.site)
    return Thing(marks=frozenset({Mark(Trait.RANKED, call.site)}))


@function(*CHILD_STARTERS)
def _child(flow: Flow, name: str, call: Invocation) -> Value:
    environment.start_child(flow, call.site)
    return Thing()
