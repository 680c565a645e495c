"""What statements do."""

from collections.abc import Callable, Sequence
from typing import Any

from gpulint.migrate.tracing import expressions, imports, loops, members
from gpulint.migrate.tracing.calls import WITHOUT_GRADIENTS
from gpulint.migrate.tracing.domain.events import Caught, StateWritten, Step, Tallied
from gpulint.migrate.tracing.domain.flow import Flow, Invocation
from gpulint.migrate.tracing.domain.marks import ONE_SAMPLE, Disk, Tally, Total, has
from gpulint.migrate.tracing.domain.values import (
    NONE,
    NOTHING,
    REST,
    UNKNOWN,
    Class,
    Frame,
    Function,
    Kind,
    Object,
    Part,
    Value,
    Wrapped,
    marks_in,
    one,
    opaque,
    union,
)
from gpulint.migrate.tracing.library import containers, scales
from gpulint.syntax import nodes

_MOST_MOMENTS = 1_500_000
_EXPECTED = frozenset({"StopIteration", "KeyboardInterrupt", "ImportError", "ModuleNotFoundError"})
"""These reach all ranks alike."""


class TooLarge(Exception):
    pass


def execute(flow: Flow, body: Sequence[nodes.Stmt]) -> None:
    outer = flow.steps
    for statement in body:
        if flow.ended:
            break
        if flow.time > _MOST_MOMENTS:
            raise TooLarge
        flow.steps = (*outer, Step(flow.site(statement), flow.frame))
        flow.trace.visits[statement].append(flow.now())
        _EXECUTORS[type(statement)](flow, statement)
        _probe(flow, statement)
    flow.steps = outer


def _probe(flow: Flow, statement: nodes.Stmt) -> None:
    for probe in flow.probes:
        if probe.after is statement:
            *holders, last = probe.path
            cells = flow.frame.declared.get(probe.path[0], flow.frame.names)
            places = [cells]
            for name in holders:
                found = (each.get(name) or expressions.lookup(flow.frame, name) for each in places)
                places = [owner.fields for value in found for owner in value.all_of(Object)]
            for place in places:
                is_visible = not holders and not probe.wraps
                value = expressions.lookup(flow.frame, last) if is_visible else place.get(last, NOTHING)
                flow.trace.probed[probe].append(value)
                if probe.wraps:
                    things = (Wrapped(each) if isinstance(each, Object) else each for each in value.things)
                    flow.store(place, last, Value(tuple(things), value.marks))


def _assign(flow: Flow, node: nodes.Assign) -> None:
    value = flow.evaluate(node.value)
    if flow.frame.function is None and isinstance(node.value, nodes.Constant):
        value = containers.as_setting(value)
    if flow.loops and _adds_to_itself(node):
        value = _tallied(flow, node, _added(flow, node) or value)
    for target in node.targets:
        expressions.assign(flow, target, value if value.things else UNKNOWN, node.value)


def _adds_to_itself(node: nodes.Assign) -> bool:
    value, name = node.value, nodes.dotted(node.targets[0])
    is_sum = isinstance(value, nodes.Binary) and value.operator == "+"
    return bool(name) and is_sum and name in (nodes.dotted(value.left), nodes.dotted(value.right))  # type: ignore[union-attr]


def _added(flow: Flow, node: nodes.Assign) -> Value | None:
    """`total = total + term`, where the term comes from one sample and the total does not."""
    assert isinstance(node.value, nodes.Binary)
    name, sides = nodes.dotted(node.targets[0]), (node.value.left, node.value.right)
    old, term = sides if nodes.dotted(sides[0]) == name else sides[::-1]
    if not flow.loops[-1].is_over_samples and not any(ONE_SAMPLE in flow.trace.marks.get(e, ()) for e in sides):
        return None
    total = flow.evaluate(old)
    if ONE_SAMPLE in total.marks:
        return None
    return expressions.operate(flow, "+", total, _over_samples(flow, flow.evaluate(term), term), node.value)


def _update(flow: Flow, node: nodes.Update) -> None:
    old, given = flow.evaluate(node.target), flow.evaluate(node.value)
    lists = old.objects(Kind.SEQUENCE, Kind.SET)
    for each in lists:
        flow.add(each.fields, REST, flow.element(given, flow.site(node.value)))
    if old.all_of(Part) or old.objects(Kind.WEIGHT):
        flow.emit(StateWritten, flow.site(node), marks_in(given))
    elif not lists:
        if node.operator in "+-" and ONE_SAMPLE not in old.marks:
            given = _over_samples(flow, given, node.value)
        value = expressions.operate(flow, node.operator, old, given, node)
        value = _tallied(flow, node, value) if flow.loops and node.operator == "+" else value
        expressions.assign(flow, node.target, value, node.value)


def _over_samples(flow: Flow, term: Value, node: nodes.Expr) -> Value:
    return opaque(scales.over_samples(term.marks, flow.site(node))) if ONE_SAMPLE in term.marks else term


def _tallied(flow: Flow, node: nodes.Stmt, value: Value) -> Value:
    if flow.networks or not has(value.marks, Total):
        return value
    flow.emit(Tallied, flow.site(node), value.marks)
    return value.marked([Tally(flow.site(node))])


def _return(flow: Flow, node: nodes.Return) -> None:
    flow.frame.returned.append(flow.evaluate(node.value) if node.value else NONE)
    flow.ended = flow.ended or "return"


def _jump(flow: Flow, node: nodes.Jump) -> None:
    flow.ended = node.kind


def _assert(flow: Flow, node: nodes.Assert) -> None:
    test = flow.evaluate(node.test)
    if has(test.marks, Disk):
        flow.branch(
            flow.condition(flow.site(node.test), test.marks), [lambda: None, lambda: setattr(flow, "ended", "raise")]
        )


def _declare(flow: Flow, node: nodes.Declare) -> None:
    for name in node.names:
        frame = flow.frame
        while frame.outer is not None and (node.is_global or frame is flow.frame or name not in frame.names):
            frame = frame.outer
        flow.frame.declared[name] = frame.names


def _if(flow: Flow, node: nodes.If) -> None:
    test = flow.evaluate(node.test)
    if (outcome := expressions.truth(test)) is not None:
        flow.execute(node.body if outcome else node.otherwise)
    else:
        condition = flow.condition(flow.site(node.test), test.marks)
        flow.branch(condition, [lambda: flow.execute(node.body), lambda: flow.execute(node.otherwise)])


def _with(flow: Flow, node: nodes.With) -> None:
    had_gradients, entered = flow.has_gradients, []
    for context, target in zip(node.contexts, node.targets, strict=True):
        value, name = flow.evaluate(context), nodes.last_name(context)
        if name in WITHOUT_GRADIENTS or name == "enable_grad":
            flow.has_gradients = name == "enable_grad"
        elif name == "set_grad_enabled" and isinstance(context, nodes.Call) and context.arguments:
            flow.has_gradients = expressions.truth(flow.evaluate(context.arguments[0])) is not False
        if any(each.cls and members.class_member(each.cls, "__enter__", each).things for each in value.all_of(Object)):
            entered.append(value)
            value = flow.call_method(value, "__enter__", Invocation(flow.site(context)))
        if target is not None:
            expressions.assign(flow, target, value)
    flow.execute(node.body)
    flow.has_gradients = had_gradients
    for value in entered:
        _finally(flow, lambda value=value: flow.call_method(value, "__exit__", Invocation(flow.site(node))))  # type: ignore[misc]


def _finally(flow: Flow, action: Callable[[], object]) -> None:
    ended, flow.ended = flow.ended, ""
    action()
    flow.ended = flow.ended or ended


def _try(flow: Flow, node: nodes.Try) -> None:
    flow.execute(node.body)
    ended, flow.ended = flow.ended, ""

    def go_on() -> None:
        flow.ended = ended
        flow.execute(node.otherwise)

    arms: list[Callable[[], object]] = [go_on]
    for caught, handler in zip(node.caught, node.handlers, strict=True):
        names = {nodes.last_name(each) for each in (caught.items if isinstance(caught, nodes.Display) else [caught])}
        raises = bool(handler) and isinstance(handler[-1], nodes.Jump) and handler[-1].kind == "raise"
        is_always_raising = raises and not any(isinstance(each, nodes.Compound) for each in handler)
        if not names <= _EXPECTED and not is_always_raising:
            flow.emit(Caught, flow.site(node), names == {"OutOfMemoryError"})
        if names != {"OutOfMemoryError"}:  # such a handler starts training anew, and holds nothing new
            arms.append(lambda handler=handler: flow.execute(handler))  # type: ignore[misc]
    flow.branch(flow.condition(flow.site(node), frozenset()), arms)
    _finally(flow, lambda: flow.execute(node.final))


def _match(flow: Flow, node: nodes.Match) -> None:
    condition = flow.condition(flow.site(node.subject), flow.evaluate(node.subject).marks)
    flow.branch(condition, [lambda case=case: flow.execute(case) for case in [*node.cases, []]])


def _define(flow: Flow, node: nodes.FunctionDef | nodes.ClassDef, value: Value) -> None:
    for decorator in reversed(node.decorators):
        found = flow.evaluate(decorator)
        if found.all_of(Function):  # those of libraries leave what is decorated much as it is
            decorated = flow.call(found, Invocation(flow.site(decorator), [value]))
            value = decorated if any(isinstance(each, Function | Class) for each in decorated.things) else value
    if not any(nodes.last_name(each) in ("setter", "deleter") for each in node.decorators):
        flow.store(flow.frame.declared.get(node.name, flow.frame.names), node.name, value)


def _function(flow: Flow, node: nodes.FunctionDef) -> None:
    _define(flow, node, one(Function(flow.site(node), flow.frame)))


def _class(flow: Flow, node: nodes.ClassDef) -> None:
    cls = Class(flow.site(node), [flow.evaluate(each) for each in node.bases], {})
    body = Frame(flow.frame.module, cls.members, flow.frame)
    with flow.entering(body):
        flow.execute(node.body)
    for name, member in cls.members.items():
        methods = (
            Function(each.site, flow.frame if each.closure is body else each.closure, cls)
            if isinstance(each, Function)
            else each
            for each in member.things
        )
        cls.members[name] = union([Value(tuple(methods), member.marks)])
    _define(flow, node, one(cls))


_EXECUTORS: dict[type, Callable[[Flow, Any], object]] = {
    nodes.Evaluate: lambda flow, node: flow.evaluate(node.value),
    nodes.Assign: _assign,
    nodes.Update: _update,
    nodes.Delete: lambda flow, node: None,
    nodes.Return: _return,
    nodes.Jump: _jump,
    nodes.Assert: _assert,
    nodes.Declare: _declare,
    nodes.Import: imports.run,
    nodes.If: _if,
    nodes.Loop: loops.run,
    nodes.With: _with,
    nodes.Try: _try,
    nodes.Match: _match,
    nodes.FunctionDef: _function,
    nodes.ClassDef: _class,
}
