"""Whether a call into the project is followed."""

from gpulint.analysis.domain.events.calls import Reason
from gpulint.analysis.domain.frames import Function
from gpulint.analysis.domain.objects import Instance, Invocation, Unwrapped, Wrapper
from gpulint.analysis.guesses.programs import may_choose_device, may_start_run, tells_rank
from gpulint.analysis.interpreter.lookup.instances import is_telling, may_need_anchor
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.semantic.effects import Effect

_DEEPEST = 16
_DEEPEST_TELLING = 64
_RESERVE_STEPS = 1_000
_MOST_RUNS = 4
_MOST_TELLING_RUNS = 12
_SHORT_FUNCTION = 28
"""In words. Such a function is cheap to follow and may only pass the work on."""


def reason_to_skip(flow: Flow, function: Function, call: Invocation) -> Reason | None:
    node, frame, budget = function.node, flow.frame, flow.budget
    running = sum(each.function is not None and each.function.node is node for each in frame.stack())
    if running and running > any(isinstance(each, Unwrapped) for each in call.values):  # unwrapping helpers recurse
        return Reason.RECURSION
    if not budget.follows_all and not frame.in_model and not frame.builds_module:
        budget.follows_all = may_start_run(function.uses)
    if not budget.follows_all and not _is_relevant(flow, function, call):
        return Reason.IRRELEVANT
    if _only_tells_rank(function):
        return None
    if frame.depth >= _DEEPEST and (frame.depth >= _DEEPEST_TELLING or not any(map(is_telling, call.values))):
        return Reason.DEPTH
    if budget.steps_left <= 0 and (budget.steps_left <= -_RESERVE_STEPS or not _matters_most(flow, function, call)):
        return Reason.STEPS
    return None


def _is_relevant(flow: Flow, function: Function, call: Invocation) -> bool:
    if function.namespace.module is flow.program.root or function.node.name == "__init__":
        return True
    if any(map(is_telling, call.values)):
        return True
    if may_need_anchor(flow, call):
        return True
    if not flow.frame.in_model and not flow.frame.builds_module:
        return False
    is_owned = isinstance(function.receiver, Instance) and function.receiver.holder is not None
    return is_owned or _is_short(function) or may_choose_device(function.uses)


def _is_short(function: Function) -> bool:
    return function.node.mentions.size < _SHORT_FUNCTION


def _only_tells_rank(function: Function) -> bool:
    """Which ranks reach a collective must no more depend on a budget than the collective does."""
    return _is_short(function) and tells_rank(function.uses)


def _matters_most(flow: Flow, function: Function, call: Invocation) -> bool:
    """Reading options and data can use up the steps before the model has even been wrapped."""
    if not flow.budget.follows_all:
        return False
    return any(isinstance(each, (Wrapper, Unwrapped)) for each in call.values) or may_start_run(function.uses)


def has_run_enough(flow: Flow, function: Function, call: Invocation) -> bool:
    runs = flow.memory.runs.get(function.node, 0)
    if runs < _MOST_RUNS or runs >= _MOST_TELLING_RUNS:
        return runs >= _MOST_RUNS and not _only_tells_rank(function)
    if flow.context.guard is not None or flow.context.replica is not None or function.node.name == "__init__":
        return False
    return not any(map(is_telling, call.values)) and not _is_short(function)


def may_matter(flow: Flow, function: Function, call: Invocation, reason: Reason) -> bool:
    """Whether a finding may be lost with the call. Its collectives are not: they are summarised."""
    if not reason.is_budget:
        return False
    if any(isinstance(each, (Wrapper, Unwrapped)) for each in call.values):
        return True
    if reason is Reason.REPEATS:
        return may_start_run(function.uses)
    if reason is Reason.DEPTH:
        return flow.budget.follows_all
    return flow.budget.follows_all and bool(flow.program.call_graph.effects(function.callee) - {Effect.PLACES})


def may_communicate(flow: Flow, function: Function, reason: Reason) -> bool:
    """The call graph does not know the methods of arguments and fields, so where ranks have parted, anything may."""
    if reason is Reason.RECURSION or flow.context.fallback:
        return False
    if (
        flow.context.guard is not None
        or flow.budget.for_collectives
        or (reason is Reason.DEPTH and flow.budget.follows_all)
    ):
        return True
    return flow.budget.follows_all and Effect.COMMUNICATES in flow.program.call_graph.effects(function.callee)
