"""Executes statements."""

from collections.abc import Callable
from typing import Any, cast

from msgspec.structs import replace

from gpulint.analysis.domain.events.devices import Moved
from gpulint.analysis.domain.events.ranks import Exit
from gpulint.analysis.domain.events.training import GradientsSpent
from gpulint.analysis.domain.evidence import with_identity
from gpulint.analysis.domain.frames import Binding, Function
from gpulint.analysis.domain.marks import derived
from gpulint.analysis.domain.models import is_module
from gpulint.analysis.domain.objects import ClassValue, Instance, Invocation, Tensor
from gpulint.analysis.domain.values import (
    Certainty,
    Const,
    Device,
    Entries,
    Exited,
    Imported,
    Items,
    Kind,
    Likely,
    Number,
    Rank,
    RankTest,
    Slots,
    Thing,
    Value,
    is_unknown,
)
from gpulint.analysis.guesses.ranks import guess_in_place_of
from gpulint.analysis.interpreter.access import attributes, containers, environment, subscripts
from gpulint.analysis.interpreter.access.opaque import edited, escape
from gpulint.analysis.interpreter.apis.frameworks.accelerate import leave_block
from gpulint.analysis.interpreter.expressions import arithmetic, test_of
from gpulint.analysis.interpreter.handlers import failures_named, run_try
from gpulint.analysis.interpreter.lookup import defaults
from gpulint.analysis.interpreter.lookup.members import member_of
from gpulint.analysis.interpreter.lookup.registered import as_registry
from gpulint.analysis.interpreter.lookup.symbols import global_value
from gpulint.analysis.interpreter.loops import run_loop
from gpulint.analysis.interpreter.pytorch import devices
from gpulint.analysis.interpreter.pytorch.gathering import outside_graph
from gpulint.analysis.interpreter.pytorch.updates import note_overwrite
from gpulint.analysis.interpreter.state.branches import branch
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries.torch.parallel import UNSYNCED_BLOCKS
from gpulint.semantic.scopes import name_at, qualified_name, uses_of
from gpulint.syntax import nodes


def assign(flow: Flow, target: nodes.Expr, value: Value) -> None:
    if flow.context.no_grad and value.marks:
        value = outside_graph(flow, value)
    if type(target) is nodes.Name:
        if is_unknown(value) and (guessed := guess_in_place_of(value, target.id, flow.module, target)) is not None:
            value = guessed if not flow.frame.in_model or type(guessed) is Rank else value
        bind(flow, target.id, with_identity(value, target.id) if flow.frame.needs_anchors else value, target.start)
    elif type(target) is nodes.Attribute:
        if target.name == "data":
            note_overwrite(flow, target, [value], flow.site(target))
        attributes.write(flow, flow.evaluate(target.value), target.name, value, flow.site(target))
    elif type(target) is nodes.Subscript:
        subscripts.write(flow, target, value)
    elif type(target) is nodes.Display:
        starred = any(type(item) is nodes.Starred for item in target.items)
        named = len(target.items) - 1
        if starred and type(target.items[-1]) is nodes.Starred and type(value) is Items and value.exact:
            value, starred = Items([*value.items[:named], derived(value.items[named:])]), False  # `engine, *_ = ...`
        for item, part in zip(target.items, containers.unpack(value, len(target.items), starred), strict=True):
            flow.assign(item, part)
    elif type(target) is nodes.Starred:
        assign(flow, target.value, Items([value], exact=False))


def bind(flow: Flow, name: str, value: Value, offset: int) -> None:
    frame = flow.frame
    frame.bindings.setdefault(name, []).append(Binding(offset, value))
    slots = frame.slots
    if name in frame.declared:
        slots = _declared_scope(flow, name)
        devices.note_replacement(flow, slots.get(name), value)
    flow.journal.store(slots, name, value)


def _declared_scope(flow: Flow, name: str) -> Slots[str]:
    frame = flow.frame
    closure = frame.function.closure if frame.function and not frame.declared[name] else None
    return closure.slots if closure else frame.namespace.slots


def _evaluate(flow: Flow, node: nodes.Evaluate) -> Exit | None:
    flow.control.discarding = node.value.items if type(node.value) is nodes.Display else (node.value,)
    return "raise" if type(flow.evaluate(node.value)) is Exited else None


def _assign(flow: Flow, node: nodes.Assign) -> None:
    value = as_registry(flow, node) or flow.evaluate(node.value)
    for target in node.targets:
        flow.assign(target, value)


def _update(flow: Flow, node: nodes.Update) -> None:
    current, change = flow.evaluate(node.target), flow.evaluate(node.value)
    if isinstance(current, Items) and node.operator == "+":
        containers.extend(flow, current, change)
        return
    if is_module(current) and node.operator == "+":
        flow.call_method(current, "extend", Invocation(flow.site(node), [change]))
        return
    updated = flow.frame.slots.get(nodes.callee_name(node.target).removesuffix(".data"))
    if isinstance(updated, Tensor) and updated.parameter_of is not None:
        flow.emit(GradientsSpent, flow.site(node), True)  # an optimizer written by hand
    if is_unknown(current) and isinstance(change, Items):
        escape(change)  # it may be a `ModuleList`
    value = arithmetic(flow, node.operator, current, change, flow.site(node))
    if isinstance(node.target, nodes.Subscript) and nodes.last_name(node.target.value) == "environ":
        value = Thing()
    assign(flow, node.target, Number() if isinstance(value, Const) and type(value.value) is int else value)


def _delete(flow: Flow, node: nodes.Delete) -> None:
    for target in node.target.items if isinstance(node.target, nodes.Display) else [node.target]:
        if isinstance(target, nodes.Name):
            bind(flow, target.id, Const(None, certainty=Certainty.DEFAULT), target.start)
        elif isinstance(target, nodes.Attribute):
            assign(flow, target, Const(None, certainty=Certainty.DEFAULT))
        elif isinstance(target, nodes.Subscript):
            edited(subject := flow.evaluate(target.value))
            if isinstance(subject, Entries):
                containers.remove_item(flow, subject, flow.evaluate(target.index), flow.site(target.index))


def _return(flow: Flow, node: nodes.Return) -> Exit:
    value = flow.evaluate(node.value) if node.value else Const(None, flow.site(node))
    flow.frame.results.append((value, flow.context))
    return flow.jump("return", node)


def _assert(flow: Flow, node: nodes.Assert) -> None:
    test = test_of(flow, node.test)
    if (isinstance(test, Likely) and not test.holds) or (isinstance(test, RankTest) and test.cause is None):
        branch(flow, flow.site(node.test), test, lambda: None, lambda: "raise")


def _declare(flow: Flow, node: nodes.Declare) -> None:
    flow.frame.declared.update(dict.fromkeys(node.names, node.is_global))
    if node.is_global and flow.module is not flow.program.root:
        for name in node.names:  # the first value, if computed later, would overwrite the function's
            global_value(flow, flow.frame.namespace, name)


def _import(flow: Flow, node: nodes.Import) -> None:
    path = flow.module.path
    for alias in node.aliases:
        if alias.bound != "*":
            flow.journal.store(flow.frame.slots, alias.bound, Imported(alias.target, path))
        if flow.module is flow.program.root:
            flow.program.imported += [alias.loads, alias.target]
            environment.import_mask(flow, alias)


def _if(flow: Flow, node: nodes.If) -> Exit | None:
    name = nodes.last_name(node.test)
    is_for_type_checkers = flow.frame.namespace.scope.aliases.get(name, name).endswith("TYPE_CHECKING")
    test = Const(True) if is_for_type_checkers else test_of(flow, node.test)
    site = flow.site(node.test)
    return branch(flow, site, test, lambda: flow.execute(node.body), lambda: flow.execute(node.otherwise))


def _with(flow: Flow, node: nodes.With) -> Exit | None:
    outer = flow.context
    for expression, target in zip(node.contexts, node.targets, strict=True):
        earlier_moves = len(flow.events[Moved])
        value = flow.evaluate(expression)
        if isinstance(value, Items):  # a generator has run to its end here, past what it undoes after the block
            devices.forget_moves(flow, flow.events[Moved][earlier_moves:])
        name = value.library if isinstance(value, Instance) else ""
        if name == "torch.no_grad":
            flow.context = replace(flow.context, no_grad=True)
        elif name == "torch.cuda.device":
            flow.context = replace(flow.context, device_selected=True)
        elif isinstance(expression, nodes.Call) and qualified_name(flow.site(expression)) == "contextlib.suppress":
            suppressed = (failures_named(flow, each) for each in expression.arguments)
            flow.context = replace(flow.context, caught=flow.context.caught.union(*suppressed))
        elif isinstance(value, Device):
            on_meta = "meta" in uses_of(flow.site(expression)).strings
            flow.context = replace(flow.context, default_device_set=value.kind is not Kind.CPU, on_meta=on_meta)
        if target is not None:
            is_generator = isinstance(value, Items) and not (value.site and name_at(value.site) == "tqdm")
            assign(flow, target, containers.element_of(value) if is_generator else value)
    unsynced = next((site for site in map(flow.site, node.contexts) if name_at(site) in UNSYNCED_BLOCKS), None)
    if unsynced is not None:
        flow.context = replace(flow.context, unsynced=unsynced)
    first = len(flow.control.collectives)
    exit = flow.execute(node.body)
    leave_block(flow, node, first)
    if unsynced is not None:
        for collective in flow.control.collectives[first:]:
            collective.reportable = collective.reportable and not collective.is_by_wrapper
    flow.context = replace(
        flow.context,
        caught=outer.caught,
        no_grad=outer.no_grad,
        unsynced=outer.unsynced,
        device_selected=outer.device_selected,
        default_device_set=outer.default_device_set,
        on_meta=outer.on_meta,
    )
    return exit


def _match(flow: Flow, node: nodes.Match) -> Exit | None:
    flow.evaluate(node.subject)
    site = flow.site(node.subject)

    def cases(position: int) -> Exit | None:
        if position == len(node.cases):
            return None
        return branch(flow, site, Thing(), lambda: flow.execute(node.cases[position]), lambda: cases(position + 1))

    return cases(0)


def _function(flow: Flow, node: nodes.FunctionDef) -> None:
    frame = flow.frame
    defaults.define(flow, node, runs_calls=True)
    function = Function(node, frame.namespace, frame if frame.function else None, guard=flow.context.guard)
    _define(flow, node, function)


def _class(flow: Flow, node: nodes.ClassDef) -> None:
    cls = flow.program.hierarchy.class_at(flow.site(node))
    if flow.frame.function is not None:
        flow.program.closures[cls] = flow.frame
        for name in cls.members:
            flow.program.members.pop((cls, name), None)
    may_start_cuda = "cuda" in uses_of(cls.site).words  # its attributes and defaults are evaluated now
    for statement in node.body:
        if isinstance(statement, nodes.FunctionDef):
            defaults.define(flow, statement, runs_calls=may_start_cuda)
        elif may_start_cuda and isinstance(statement, nodes.Assign):
            flow.evaluate(statement.value)
    for name, member in cls.members.items():
        if isinstance(member, nodes.Assign) and _reads_model(flow, member):
            member_of(flow, cls, name)  # by its first use, the variable may hold a wrapper
    _define(flow, node, ClassValue(cls))


def _reads_model(flow: Flow, member: nodes.Node) -> bool:
    owners = (each.value for each in nodes.walk(member) if type(each) is nodes.Attribute)
    held = (flow.frame.slots.get(each.id) for each in owners if type(each) is nodes.Name)
    return any(type(each) in (Instance, Thing) for each in held)


def _define(flow: Flow, node: nodes.FunctionDef | nodes.ClassDef, value: Value) -> None:
    flow.journal.store(flow.frame.slots, node.name, value)
    if flow.module is flow.program.root:
        flow.program.definitions.setdefault(node, value)


EXECUTORS: dict[type, Callable[[Flow, Any], Exit | None]] = {
    nodes.Evaluate: _evaluate,
    nodes.Assign: _assign,
    nodes.Update: _update,
    nodes.Delete: _delete,
    nodes.Return: _return,
    nodes.Jump: lambda flow, node: flow.jump(cast("Exit", node.kind), node),
    nodes.Assert: _assert,
    nodes.Declare: _declare,
    nodes.Import: _import,
    nodes.If: _if,
    nodes.Loop: run_loop,
    nodes.With: _with,
    nodes.Try: run_try,
    nodes.Match: _match,
    nodes.FunctionDef: _function,
    nodes.ClassDef: _class,
}
