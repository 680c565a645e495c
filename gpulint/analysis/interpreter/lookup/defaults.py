"""The values of default arguments, which Python computes once, at the `def`."""

from gpulint.analysis.domain.frames import Function
from gpulint.analysis.domain.objects import Context, Wrapper
from gpulint.analysis.domain.values import Imported, Thing, Value
from gpulint.analysis.interpreter.lookup.symbols import global_value
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.syntax import nodes


def define(flow: Flow, function: nodes.FunctionDef, runs_calls: bool) -> None:
    """Keeps those that could come out differently at a call, when other variables are bound."""
    frame = flow.frame
    for parameter in function.parameters:
        default = parameter.default
        if default is None or type(default) is nodes.Constant:
            continue
        if frame.function is not None or _reads_global(flow, default):
            flow.program.defaults[frame if frame.function else None, parameter] = flow.evaluate(default)
        elif runs_calls and isinstance(default, (nodes.Call, nodes.Conditional)):
            flow.evaluate(default)


def value_of(flow: Flow, function: Function, parameter: nodes.Parameter, default: nodes.Expr) -> Value:
    if (kept := flow.program.defaults.get((function.closure, parameter))) is not None:
        return kept
    with flow.out_of_order(function.closure or flow.top_frame(function.namespace), Context(guard=function.guard)):
        is_lost = function.closure is None and any(
            _is_wrapped_below(flow, name, default) for name in _names_in(default)
        )
        return Thing() if is_lost else flow.evaluate(default)


def _names_in(default: nodes.Expr) -> list[str]:
    return [each.id for each in nodes.walk(default) if type(each) is nodes.Name]


def _reads_global(flow: Flow, default: nodes.Expr) -> bool:
    """Only the root module's statements run in order."""
    held = map(flow.frame.slots.get, _names_in(default)) if flow.module is flow.program.root else ()
    return any(each is not None and type(each) is not Imported for each in held)


def _is_wrapped_below(flow: Flow, name: str, default: nodes.Expr) -> bool:
    """Of an imported module's global, only the last value is known."""
    namespace = flow.frame.namespace
    is_rebound = any(each.start > default.start for each in namespace.scope.binders.get(name, ()))
    return is_rebound and type(global_value(flow, namespace, name)) is Wrapper
