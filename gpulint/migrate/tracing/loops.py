"""Loops run until a round reaches no new statement, and at least twice, so that each round sees the last one's work."""

from gpulint.migrate.tracing import expressions
from gpulint.migrate.tracing.domain.events import Loop
from gpulint.migrate.tracing.domain.flow import Flow
from gpulint.migrate.tracing.domain.marks import ONE_SAMPLE, BatchSize, Cause, Sized, Total, has, of_kind, only
from gpulint.migrate.tracing.domain.values import Kind, Value, modules_in, one, opaque
from gpulint.migrate.tracing.library import containers
from gpulint.syntax import nodes

_MOST_ROUNDS = 4
_DEEPEST_REPEATED = 4


def run(flow: Flow, node: nodes.Loop) -> None:
    loop, jumps, outer = Loop(flow.site(node), flow.now()), len(flow.jumps), (flow.loops, flow.arms)
    subject = flow.evaluate(node.subject) if node.target else None
    flow.loops = (*flow.loops, loop)
    if subject is None:
        _repeat(flow, node, None)
    elif (rounds := containers.rounds_of(subject) or _layers_of(flow, subject, node)) is not None:
        for element in rounds:
            if not flow.ended:
                _round(flow, node, element)
    else:
        if isinstance(node.subject, nodes.Call) and nodes.last_name(node.subject) in ("range", "trange"):
            subject = _over_range(flow, loop, node, subject)
        _repeat(flow, node, subject)
    flow.loops, flow.arms = outer
    loop.ended = flow.time
    if flow.ended and node.target:  # there may have been no round at all
        flow.ended = "break"
    flow.land(jumps, ("break",))
    flow.execute(node.otherwise)


def _layers_of(flow: Flow, subject: Value, node: nodes.Loop) -> list[Value] | None:
    """Each layer of a list runs in turn."""
    is_list = flow.is_running_network and subject.objects(Kind.MODULE) == list(subject.things)
    element = flow.element(subject, flow.site(node.subject)) if is_list else None
    return list(map(one, element.things)) if element and modules_in(element) else None


def _over_range(flow: Flow, loop: Loop, node: nodes.Loop, bounds: Value) -> Value:
    condition = flow.condition(flow.site(node.subject), bounds.marks, is_length=True)
    flow.arms = (*flow.arms, (condition, True))
    assert isinstance(node.subject, nodes.Call)
    is_count = has(bounds.marks, BatchSize) or any(each.is_count for each in of_kind(bounds.marks, Total))
    loop.is_over_samples = is_count and len(node.subject.arguments) < 3
    sized = [Sized(each.trail) for each in of_kind(bounds.marks, BatchSize) if loop.is_over_samples]
    return opaque([*sized, *([ONE_SAMPLE, *only(bounds.marks, Cause)] if loop.is_over_samples else ())])


def _repeat(flow: Flow, node: nodes.Loop, subject: Value | None) -> None:
    is_repeated = not flow.networks and len(flow.loops) <= _DEEPEST_REPEATED
    for number in range(_MOST_ROUNDS if is_repeated else 1):
        reached = len(flow.trace.visits)
        if subject is None:
            test = flow.evaluate(node.subject)
            flow.arms = (*flow.arms, (flow.condition(flow.site(node.subject), test.marks), True))
        _round(flow, node, subject and flow.draw(subject, flow.site(node.subject)))
        if flow.ended or (number and reached == len(flow.trace.visits)):
            break


def _round(flow: Flow, node: nodes.Loop, element: Value | None) -> None:
    jumps = len(flow.jumps)
    if node.target is not None and element is not None:
        expressions.assign(flow, node.target, element)
    flow.execute(node.body)
    flow.land(jumps, ("continue",))
