"""Whether a line runs only without an argument that every caller passes."""

from gpulint.analysis.domain.answers import settled_parts
from gpulint.analysis.domain.frames import Frame, Function
from gpulint.analysis.domain.values import Condition, Route
from gpulint.analysis.queries.callers import calls_of
from gpulint.analysis.queries.trace import Trace
from gpulint.semantic.everywhere.presence import is_present
from gpulint.semantic.local.reaching import binding_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def needs_argument_left_out(trace: Trace, route: Route) -> bool:
    return any(_is_ruled_out(trace, each) for each in route.conditions())


def _is_ruled_out(trace: Trace, condition: Condition) -> bool:
    frame = condition.frame
    if not isinstance(frame, Frame) or frame.function is None or frame.in_model:
        return False  # model code is judged for every caller
    for subject in _taken_for_none(condition.site.node, condition.holds):
        parameter = binding_of(condition.site.at(subject))
        if isinstance(parameter, nodes.Parameter) and parameter in frame.function.node.parameters:
            calls = calls_of(trace, frame.function)
            if calls and all(_passes(trace, each, frame.function, parameter) for each in calls):
                return True
    return False


def _taken_for_none(test: nodes.Node, holds: bool) -> list[nodes.Expr]:
    """What must be None for the test to have this answer."""
    return [each for part in settled_parts(test, holds) for each in _found_to_be_none(*part)]


def _found_to_be_none(test: nodes.Node, holds: bool) -> list[nodes.Expr]:
    if not isinstance(test, nodes.Compare) or test.operators not in (
        (["is"], ["=="]) if holds else (["is not"], ["!="])
    ):
        return []
    subject, other = test.operands
    return [subject] if isinstance(other, nodes.Constant) and other.value is None else []


def _passes(trace: Trace, call: Site, function: Function, parameter: nodes.Parameter) -> bool:
    node = call.node
    assert isinstance(node, nodes.Call)
    if any(isinstance(each, nodes.Starred) for each in node.arguments):
        return False
    has_receiver = function.owner is not None and not function.has_decorator("staticmethod")
    position = function.node.parameters.index(parameter) - has_receiver
    given = node.argument(
        position if parameter.kind == "positional" and position >= 0 else len(node.arguments), parameter.name
    )
    return given is not None and is_present(trace.project, call.at(given))
