"""Executes statements."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec.structs import replace

from gpulint.analysis import attributes, containers, environment, subscripts
from gpulint.analysis.branches import branch, close_region, merge, run_arm
from gpulint.analysis.classes import Class
from gpulint.analysis.events import Iteration
from gpulint.analysis.expressions import arithmetic, test_of
from gpulint.analysis.flow import Flow, Region
from gpulint.analysis.naming import by_convention
from gpulint.analysis.opaque import edited
from gpulint.analysis.state import Binding, Invocation
from gpulint.analysis.traits import Mark, Trait
from gpulint.analysis.values import (
    EXIT,
    ClassValue,
    Const,
    Device,
    Function,
    Imported,
    Instance,
    Items,
    Likely,
    Number,
    Rank,
    RankTest,
    Slots,
    Thing,
    Unwrapped,
    Value,
    Wrapper,
    contents_of,
    is_unknown,
)
from gpulint.knowledge import distributed
from gpulint.syntax import nodes

_INCREMENTED = re.compile(r"\n[ \t]+(\w+) *\+= *1\b")
_CUDA_QUERY = re.compile(r"torch\.cuda\.")


def assign(flow: Flow, target: nodes.Expr, value: Value) -> None:
    if isinstance(target, nodes.Name):
        if is_unknown(value) and not value.marks and isinstance(guess := by_convention(flow, target.id, target), Value):
            value = guess if not flow.frame.in_model or isinstance(guess, Rank) else value
        bind(flow, target.id, value, target.start)
    elif isinstance(target, nodes.Attribute):
        attributes.write(flow, flow.evaluate(target.value), target.name, value, flow.site(target))
    elif isinstance(target, nodes.Subscript):
        subscripts.write(flow, target, value)
    elif isinstance(target, nodes.Display):
        starred = any(isinstance(item, nodes.Starred) for item in target.items)
        for item, part in zip(target.items, containers.unpack(value, len(target.items), starred), strict=True):
            assign(flow, item, part)
    elif isinstance(target, nodes.Starred):
        assign(flow, target.value, Items([value], exact=False))


def bind(flow: Flow, name: str, value: Value, offset: int) -> None:
    frame = flow.frame
    frame.bindings.append(Binding(name, offset, value))
    flow.store(_declared_scope(flow, name) if name in frame.declared else frame.slots, name, value)


def _declared_scope(flow: Flow, name: str) -> Slots:
    frame = flow.frame
    closure = frame.function.closure if frame.function and not frame.declared[name] else None
    return closure.slots if closure else frame.namespace.slots


def _evaluate(flow: Flow, node: nodes.Evaluate) -> str | None:
    flow.discarding = node.value.items if isinstance(node.value, nodes.Display) else (node.value,)
    return "raise" if flow.evaluate(node.value) is EXIT else None


def _assign(flow: Flow, node: nodes.Assign) -> None:
    value = flow.evaluate(node.value)
    for target in node.targets:
        assign(flow, target, value)


def _update(flow: Flow, node: nodes.Update) -> None:
    current, change = flow.evaluate(node.target), flow.evaluate(node.value)
    if isinstance(current, Items) and node.operator == "+":
        containers.extend(flow, current, change)
        return
    if isinstance(current, Instance) and current.is_module and node.operator == "+":
        flow.call_method(current, "extend", Invocation(flow.site(node), [change]))
        return
    value = arithmetic(flow, node.operator, current, change, flow.site(node))
    if isinstance(node.target, nodes.Subscript) and nodes.last_name(node.target.value) == "environ":
        value = Thing()
    assign(flow, node.target, Number() if isinstance(value, Const) and type(value.value) is int else value)


def _delete(flow: Flow, node: nodes.Delete) -> None:
    for target in node.target.items if isinstance(node.target, nodes.Display) else [node.target]:
        if isinstance(target, nodes.Name):
            bind(flow, target.id, Const(None, sure=False), target.start)
        elif isinstance(target, nodes.Attribute):
            assign(flow, target, Const(None, sure=False))
        elif isinstance(target, nodes.Subscript):
            edited(flow.evaluate(target.value))


def _return(flow: Flow, node: nodes.Return) -> str:
    value = flow.evaluate(node.value) if node.value else Const(None, flow.site(node))
    flow.frame.results.append((value, flow.context))
    return flow.jump("return", node)


def _assert(flow: Flow, node: nodes.Assert) -> None:
    test = test_of(flow, node.test)
    if (isinstance(test, Likely) and not test.holds) or (isinstance(test, RankTest) and test.cause is None):
        branch(flow, flow.site(node.test), test, lambda: None, lambda: "raise")


def _declare(flow: Flow, node: nodes.Declare) -> None:
    flow.frame.declared.update(dict.fromkeys(node.names, node.is_global))


def _import(flow: Flow, node: nodes.Import) -> None:
    path = flow.frame.namespace.module.path
    for alias in node.aliases:
        if alias.bound != "*":
            flow.store(flow.frame.slots, alias.bound, Imported(alias.target, path))
        if flow.frame.namespace.module is flow.root:
            flow.imported += [(alias.loads, path), (alias.target, path)]
            environment.import_mask(flow, alias)


def _if(flow: Flow, node: nodes.If) -> str | None:
    is_for_type_checkers = nodes.last_name(node.test) == "TYPE_CHECKING"
    test = Const(True) if is_for_type_checkers else test_of(flow, node.test)
    site = flow.site(node.test)
    return branch(flow, site, test, lambda: flow.execute(node.body), lambda: flow.execute(node.otherwise))


def _loop(flow: Flow, node: nodes.Loop) -> None:
    outer = flow.context
    subject = flow.evaluate(node.subject)
    element = containers.element_of(subject)
    first_collective, backward_passes = len(flow.collectives), flow.backward_passes
    _forget_counters(flow, node)

    def one_pass() -> str | None:
        flow.regions.append(Region(len(flow.collectives)))
        if node.target is not None:
            assign(flow, node.target, element)
        exit = flow.execute(node.body)
        close_region(flow, keep_locals=True)
        return None if exit in ("break", "continue") else exit

    for _ in range(2):
        wrappers = {name for name, value in flow.frame.slots.items() if isinstance(value, Wrapper)}
        arm = run_arm(flow, one_pass, replace(outer, loops=outer.loops + 1))
        arm.end = arm.start
        merge(flow, [run_arm(flow, lambda: None, outer), arm])
        flow.context = outer
        # Later passes differ from the first only if one has left a model unwrapped.
        if not any(isinstance(flow.frame.slots.get(name), Unwrapped) for name in wrappers):
            break
    if node.target is None:
        _end_while_loop(flow, node, first_collective)
    for mark in _batches_in(element):
        collectives = flow.collectives[first_collective:]
        trains = flow.backward_passes > backward_passes
        flow.emit(Iteration, flow.site(node), mark.about, collectives, trains)
    if node.otherwise:
        merge(flow, [run_arm(flow, lambda: None, outer), run_arm(flow, lambda: flow.execute(node.otherwise), outer)])
        flow.context = outer


def _forget_counters(flow: Flow, node: nodes.Loop) -> None:
    """The body runs once here, but `if step > 0` must not be judged by the first pass alone."""
    for name in _INCREMENTED.findall(flow.frame.namespace.module.text, node.header_end, node.end):
        value = flow.frame.slots.get(name)
        if isinstance(value, Const) and type(value.value) is int:
            flow.store(flow.frame.slots, name, Number())


def _end_while_loop(flow: Flow, node: nodes.Loop, first_collective: int) -> None:
    """Ranks that disagree on the test leave the loop at different times."""
    inside = flow.collectives[first_collective:]
    if inside:
        del flow.collectives[first_collective:]
        outer = flow.context
        test = test_of(flow, node.subject)
        if isinstance(test, (Const, Likely)):
            flow.collectives += inside
        else:
            branch(flow, flow.site(node.subject), test, lambda: flow.collectives.extend(inside), lambda: None)
        flow.context = outer


def _batches_in(element: Value, depth: int = 0) -> list[Mark]:
    marks = [mark for mark in element.marked(Trait.BATCH) if isinstance(mark.about, Instance)]
    return marks + [mark for part in contents_of(element) if depth < 2 for mark in _batches_in(part, depth + 1)]


def _with(flow: Flow, node: nodes.With) -> str | None:
    outer = flow.context
    for expression, target in zip(node.contexts, node.targets, strict=True):
        value = flow.evaluate(expression)
        name = value.library if isinstance(value, Instance) else ""
        if name == "torch.no_grad":
            flow.context = replace(flow.context, no_grad=True)
        elif name == "torch.cuda.device":
            flow.context = replace(flow.context, device_selected=True)
        elif isinstance(value, Device):
            flow.context = replace(flow.context, default_device_set=True)
        if target is not None:
            assign(flow, target, containers.element_of(value) if isinstance(value, Items) else value)
    first = len(flow.collectives)
    exit = flow.execute(node.body)
    if any(nodes.last_name(each) in distributed.UNSYNCED_BLOCKS for each in node.contexts):
        for collective in flow.collectives[first:]:
            collective.sure = collective.sure and collective.wrap is None and collective.operation != "backward"
    flow.context = replace(
        flow.context,
        no_grad=outer.no_grad,
        device_selected=outer.device_selected,
        default_device_set=outer.default_device_set,
    )
    return exit


def _try(flow: Flow, node: nodes.Try) -> str | None:
    outer = flow.context

    def attempt() -> str | None:
        exit = flow.execute(node.body)
        flow.context = replace(flow.context, tried=outer.tried)
        return exit or flow.execute(node.otherwise)

    arms = [run_arm(flow, attempt, replace(outer, tried=outer.tried or bool(node.handlers)))]
    for handler in node.handlers:
        arms.append(run_arm(flow, partial(flow.execute, handler), replace(outer, fallback=True)))
    if arms[0].exit == "raise":
        arms[0].exit = None
    exit = merge(flow, arms, flow.site(node), Likely(True))
    flow.context = replace(flow.context, fallback=outer.fallback)
    return flow.execute(node.final) or exit


def _match(flow: Flow, node: nodes.Match) -> str | None:
    flow.evaluate(node.subject)
    site = flow.site(node.subject)

    def cases(position: int) -> str | None:
        if position == len(node.cases):
            return None
        return branch(flow, site, Thing(), lambda: flow.execute(node.cases[position]), lambda: cases(position + 1))

    return cases(0)


def _function(flow: Flow, node: nodes.FunctionDef) -> None:
    frame = flow.frame
    for parameter in node.parameters:
        if isinstance(parameter.default, (nodes.Call, nodes.Conditional)):
            flow.evaluate(parameter.default)
    function = Function(node, frame.namespace, frame if frame.function else None)
    _define(flow, node, function)


def _class(flow: Flow, node: nodes.ClassDef) -> None:
    known = flow.classes.get(node) if flow.frame.function is None else None
    cls = flow.classes[node] = known or Class(flow, node)
    if flow.mentions(flow.frame.namespace.module, node, _CUDA_QUERY):
        for statement in node.body:
            if isinstance(statement, nodes.Assign):
                flow.evaluate(statement.value)
            elif isinstance(statement, nodes.FunctionDef):
                for parameter in statement.parameters:
                    if isinstance(parameter.default, (nodes.Call, nodes.Conditional)):
                        flow.evaluate(parameter.default)
    _define(flow, node, ClassValue(cls))


def _define(flow: Flow, node: nodes.FunctionDef | nodes.ClassDef, value: Value) -> None:
    flow.store(flow.frame.slots, node.name, value)
    if flow.frame.namespace.module is flow.root:
        flow.definitions.setdefault(node, value)


EXECUTORS: dict[type, Callable[[Flow, Any], str | None]] = {
    nodes.Evaluate: _evaluate,
    nodes.Assign: _assign,
    nodes.Update: _update,
    nodes.Delete: _delete,
    nodes.Return: _return,
    nodes.Jump: lambda flow, node: flow.jump(node.kind, node),
    nodes.Assert: _assert,
    nodes.Declare: _declare,
    nodes.Import: _import,
    nodes.If: _if,
    nodes.Loop: _loop,
    nodes.With: _with,
    nodes.Try: _try,
    nodes.Match: _match,
    nodes.FunctionDef: _function,
    nodes.ClassDef: _class,
}
