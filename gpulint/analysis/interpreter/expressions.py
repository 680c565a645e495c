"""Evaluates expressions."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from gpulint.analysis.domain import strings, truth
from gpulint.analysis.domain.events.training import Compared
from gpulint.analysis.domain.frames import Function
from gpulint.analysis.domain.marks import GRAPH, PER_RANK, derived, history, remarked
from gpulint.analysis.domain.objects import Instance, Invocation, Tensor
from gpulint.analysis.domain.preference import one_of
from gpulint.analysis.domain.traits import Mark, Trait
from gpulint.analysis.domain.values import (
    Certainty,
    Const,
    Count,
    Either,
    Entries,
    Imported,
    Items,
    Library,
    Likely,
    Number,
    Rank,
    RankTest,
    Thing,
    Value,
    contents_of,
    integer_of,
    is_unknown,
    text_of,
)
from gpulint.analysis.domain.variation import cause_in, same_length_as
from gpulint.analysis.guesses.ranks import is_main_test, spans_machines
from gpulint.analysis.interpreter.access import containers, subscripts
from gpulint.analysis.interpreter.lengths import end_loop_over
from gpulint.analysis.interpreter.lookup import defaults
from gpulint.analysis.interpreter.lookup.symbols import look_up
from gpulint.analysis.interpreter.pytorch.operations import combine, like
from gpulint.analysis.interpreter.pytorch.updates import note_overwrite, note_sync_switch
from gpulint.analysis.interpreter.state.branches import branch, merge_values, narrowed
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.analysis.interpreter.state.one_sided import read_from_slot, used_as_object
from gpulint.libraries.torch.data import LOADER
from gpulint.libraries.torch.distributed import RankScope
from gpulint.libraries.torch.gradients import OVERWRITERS, SYNC_METHOD, WITHOUT_GRADIENT
from gpulint.libraries.words import words
from gpulint.semantic.scopes import name_at, qualified_name, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

SLICE = Library("slice")
_LONGEST_UNROLLED = 8
_TAKE_PATHS = words("os.path.join os.makedirs os.listdir pathlib.Path torch.load")
"""They fail if their first argument is None."""


def _constant(flow: Flow, node: nodes.Constant) -> Value:
    return Const(node.value, flow.site(node))


def _name(flow: Flow, node: nodes.Name) -> Value:
    frame = flow.frame
    value = frame.slots.get(node.id) if frame.function is not None else None
    if value is None or type(value) is Imported:  # most names are plain locals
        value = look_up(flow, node)
    return read_from_slot(flow, value, node) if type(value) is Either else value


def _attribute(flow: Flow, node: nodes.Attribute) -> Value:
    owner = flow.evaluate(node.value)
    if type(owner) is Either:
        used_as_object(flow, owner, node.value)
    value = flow.attribute(owner, node.name, node)
    if type(value) is Either:
        value = read_from_slot(flow, value, node)
    return (_configured_test(flow, node) or value) if flow.program.main_process_tests else value


def _call(flow: Flow, node: nodes.Call) -> Value:
    function = node.function
    if type(function) is nodes.Attribute:
        receiver = flow.evaluate(function.value)
        if type(receiver) is Either:
            used_as_object(flow, receiver, function.value)
        call = invocation(flow, node)
        value = flow.call_method(receiver, function.name, call)
        if function.name in WITHOUT_GRADIENT:
            value = remarked(value, drop=GRAPH)
        elif function.name in OVERWRITERS:
            note_overwrite(flow, function.value, call.values, call.site)
        elif function.name == SYNC_METHOD:
            note_sync_switch(flow, receiver, call.first, call.site)
    else:
        callee = flow.evaluate(function)
        value = flow.call(callee, invocation(flow, node))
    return (_configured_test(flow, node) or value) if flow.program.main_process_tests else value


def _configured_test(flow: Flow, node: nodes.Node) -> RankTest | None:
    """The project's own main-process test, which outranks whatever its code seems to do."""
    if name_at(flow.site(node)) not in flow.program.main_process_tests:
        return None
    return RankTest(flow.site(node), RankScope.GLOBAL, main=True)


def invocation(flow: Flow, node: nodes.Call) -> Invocation:
    call = Invocation(flow.site(node))
    for argument in node.arguments:
        if type(argument) is not nodes.Starred:
            value = flow.evaluate(argument)
            if type(value) is Either and not call.arguments and value.present_if and _takes_path(call.site):
                used_as_object(flow, value, argument)
            call.arguments.append(value)
            continue
        spread = flow.evaluate(argument.value)
        if isinstance(spread, Items) and spread.exact:
            call.arguments += spread.items
        else:
            call.open = True
            call.arguments += spread.items if isinstance(spread, Items) else [containers.element_of(spread)]
    for keyword in node.keywords:
        value = flow.evaluate(keyword.value)
        if keyword.name is not None:
            call.keywords[keyword.name] = value
            continue
        if isinstance(value, Entries):
            containers.spread_into(call, value)
        call.spread += (value,)
        call.open = call.open or not isinstance(value, Entries) or bool(value.others)
    return call


def _takes_path(call: Site) -> bool:
    return qualified_name(call) in _TAKE_PATHS


def _subscript(flow: Flow, node: nodes.Subscript) -> Value:
    subject = flow.evaluate(node.value)
    if type(subject) is Either:
        used_as_object(flow, subject, node.value)
    return subscripts.read(flow, subject, flow.evaluate(node.index), node)


def _slice(flow: Flow, node: nodes.Slice) -> Value:
    bounds = [flow.evaluate(bound) for bound in node.bounds]
    is_share = len(bounds) == 2 and type(bounds[0]) is Rank and type(bounds[1]) is Count
    return subscripts.STRIDE_BY_RANK if is_share else SLICE


def _binary(flow: Flow, node: nodes.Binary) -> Value:
    left = flow.evaluate(node.left)
    if type(left) is Either:
        used_as_object(flow, left, node.left)
    return arithmetic(flow, node.operator, left, flow.evaluate(node.right), flow.site(node))


def arithmetic(flow: Flow, symbol: str, left: Value, right: Value, site: Site) -> Value:
    if symbol == "%" and (text := text_of(left)) is not None:
        return strings.percent_format(text, right, site)
    if symbol in "+/" and (strings.is_text(left) or strings.is_text(right)):
        return strings.concatenate([left, right] if symbol == "+" else [left, Const("/"), right], site)
    if type(left) is Items or type(right) is Items:
        lists = [side for side in (left, right) if type(side) is Items]
        exact = symbol == "+" and len(lists) == 2 and all(side.exact for side in lists)
        if not any(type(side) is Tensor for side in (left, right)):
            rest = [containers.element_of(side) for side in (left, right) if symbol == "+" and side not in lists]
            items = [*(item for side in lists for item in side.items), *rest]
            return Items(items[:16], exact and len(items) <= 16, site)
    if type(left) is Rank or type(right) is Rank:
        return _rank_arithmetic(symbol, left, right, site)
    a, b = integer_of(left), integer_of(right)
    if a is not None and b is not None and symbol in "+-*" and abs(a) + abs(b) < 10**6:
        sure = left.sure and right.sure and flow.context.loops == 0
        return Const({"+": a + b, "-": a - b, "*": a * b}[symbol], site) if sure else Number()
    if symbol == "*" and Count in (type(left), type(right)):
        is_total = type(left) is type(right)  # machines times GPUs
        return Count(certainty=min(left.certainty, right.certainty)) if is_total else Number()
    return combine(flow, site, (left, right), elementwise=symbol != "@")


def _rank_arithmetic(symbol: str, left: Value, right: Value, site: Site) -> Value:
    if symbol == "%" and isinstance(left, Rank):
        scope = RankScope.LOCAL if left.scope is not RankScope.SPAWNED else left.scope
        return Rank(scope, site, integer_of(right) or None, certainty=left.certainty)
    rank, other = (left, right) if isinstance(left, Rank) else (right, left)
    assert isinstance(rank, Rank)
    node = site.node
    spans_nodes = isinstance(node, nodes.Binary) and any(
        isinstance(side, nodes.Binary) and side.operator == "*" for side in (node.left, node.right)
    )
    if (
        symbol == "+"
        and spans_nodes
        and rank.scope in (RankScope.LOCAL, RankScope.SPAWNED)
        and spans_machines(uses_of(site))
    ):
        return Rank(RankScope.GLOBAL, site, certainty=Certainty.GUESSED)
    return like(other, None) if isinstance(other, Tensor) else Thing(marks=history((left, right)))


def _unary(flow: Flow, node: nodes.Unary) -> Value:
    if node.operator == "not":
        return truth.negated(test_of(flow, node.operand))
    value = flow.evaluate(node.operand)
    if isinstance(value, Tensor):
        return like(value, value.scalar, marks=value.marks)
    return Number() if isinstance(value, (Const, Number)) else Thing(marks=value.marks, device=value.device)


def test_of(flow: Flow, node: nodes.Expr) -> Value:
    value = flow.evaluate(node)
    if type(value) is Function and not value.node.decorators and is_main_test(value.node.name):
        return Const(True, flow.site(node))  # the call has been forgotten
    return truth.truth(value, flow.site(node))


def _logical(flow: Flow, node: nodes.Logical) -> Value:
    left = flow.evaluate(node.left)
    site = flow.site(node.left)
    test, is_and = truth.truth(left, site), node.operator == "and"
    if isinstance(test, Const) and bool(test.value) is not is_and and not flow.frame.in_model:
        return left
    if not is_and and type(left) is Instance and left.library == LOADER:
        return left
    outer = flow.context
    flow.context = narrowed(flow, site, test, is_and)
    right = flow.evaluate(node.right)
    flow.context = outer
    if isinstance(test, Const) and bool(test.value) is is_and:
        return right
    if not is_and and isinstance(left, (Rank, Count)) and isinstance(right, Const):
        return left
    other = truth.truth(right, flow.site(node.right))
    if any(isinstance(side, (Likely, RankTest)) for side in (test, other)):
        return truth.both(test, other) if is_and else truth.either(test, other)
    if isinstance(right, Const) and isinstance(right.value, bool) and right.sure and right.value is not is_and:
        return right
    # Neither side's truth differs between ranks here, whatever a loader or a list on it holds.
    return remarked(derived((left, right)), drop=PER_RANK) if is_and else one_of(left, right)


def _compare(flow: Flow, node: nodes.Compare) -> Value:
    values = [flow.evaluate(operand) for operand in node.operands]
    if len(values) > 2:
        return Thing()
    symbol, (left, right), site = node.operators[0], values, flow.site(node)
    subject = node.operands[0]
    if type(subject) is nodes.Call and nodes.dotted(subject.function) == "type" and len(subject.arguments) == 1:
        test = flow.call(Library("isinstance"), Invocation(site, [flow.evaluate(subject.arguments[0]), right]))
        return truth.negated(test) if symbol in ("is not", "!=", "not in") else test
    listed = node.operands[1]
    if type(listed) is nodes.Call and nodes.dotted(listed.function) == "dir" and len(listed.arguments) == 1:
        test = flow.call(Library("hasattr"), Invocation(site, [flow.evaluate(listed.arguments[0]), left]))
        return truth.negated(test) if symbol == "not in" else test
    known = truth.compare(symbol, left, right, site)
    if known is not None:
        return known
    if symbol.startswith(("i", "n")) or strings.is_text(right):
        return Thing()
    result = combine(flow, site, values, elementwise=True)
    result = remarked(result, drop=GRAPH)  # a comparison has no gradient
    if result.marks and cause_in(result.marks):
        result = replace(result, marks=result.marks | {Mark(Trait.OWN_MASK, site)})
        if symbol[0] in "<>":
            flow.emit(Compared, site, result.marks)
    return Thing(marks=result.marks) if type(result) is Number else result


def _conditional(flow: Flow, node: nodes.Conditional) -> Value:
    site, test = flow.site(node.test), test_of(flow, node.test)
    results: list[Value] = []
    branch(
        flow,
        site,
        test,
        lambda: results.append(flow.evaluate(node.then)),
        lambda: results.append(flow.evaluate(node.otherwise)),
    )
    return results[0] if len(results) == 1 else merge_values(flow, None, results[0], results[1], site, test) or Thing()


def _display(flow: Flow, node: nodes.Display) -> Value:
    items = Items([], site=flow.site(node))
    for item in node.items:
        if type(item) is nodes.Starred:
            containers.extend(flow, items, flow.evaluate(item.value))
        else:
            items.items.append(flow.evaluate(item))
    return items


def _dict(flow: Flow, node: nodes.DictDisplay) -> Value:
    entries = Entries(flow.journal.new_slots(), site=flow.site(node))
    for key, item in zip(node.keys, node.values, strict=True):
        index, value = flow.evaluate(key) if key else Thing(), flow.evaluate(item)
        if key is None and isinstance(value, Entries):
            containers.copy_into(entries, value)
        else:
            containers.set_item(flow, entries, index, value)
    return entries


def _is_worth_unrolling(source: Value) -> bool:
    """A short run of constants, or of pairs that start with one."""
    if not isinstance(source, Items) or not source.exact or len(source.items) > _LONGEST_UNROLLED:
        return False
    return all(isinstance((contents_of(item) or [item])[0], Const) for item in source.items)


def _comprehension(flow: Flow, node: nodes.Comprehension) -> Value:
    slots, outer = flow.frame.slots, flow.context
    names = [n.id for clause in node.clauses for n in nodes.walk(clause.target) if isinstance(n, nodes.Name)]
    shadowed = {name: slots.get(name) for name in names}
    first = node.clauses[0]
    source = flow.evaluate(first.iterable)
    if isinstance(source, Entries) and not source.others:
        source = Items([Const(key) for key in source.slots])
    exact = len(node.clauses) == 1 and not first.tests and _is_worth_unrolling(source)
    flow.context = replace(outer, loops=outer.loops + (not exact))
    pairs, first_collective = [], len(flow.control.collectives)
    for element in source.items if exact and isinstance(source, Items) else [containers.element_of(source)]:
        for clause in node.clauses:
            flow.assign(
                clause.target, element if clause is first else containers.element_of(flow.evaluate(clause.iterable))
            )
            for test in clause.tests:
                flow.context = narrowed(flow, flow.site(test), test_of(flow, test), True)
        pairs.append((flow.evaluate(node.key) if node.key else None, flow.evaluate(node.element)))
    flow.context = outer
    end_loop_over(flow, source, flow.site(first.iterable), first_collective, len(flow.frame.yields))
    for name, value in shadowed.items():
        slots.pop(name, None)
        if value is not None:
            slots[name] = value
    if node.key is None:
        return Items([value for _, value in pairs], exact, flow.site(node), marks=same_length_as(source))
    entries = Entries(flow.journal.new_slots(), site=flow.site(node))
    for key, value in pairs:
        containers.set_item(flow, entries, key or Thing(), value)
    return entries


def _formatted(flow: Flow, node: nodes.FormattedText) -> Value:
    return strings.concatenate([flow.evaluate(part) for part in node.parts], flow.site(node))


def _lambda(flow: Flow, node: nodes.Lambda) -> Value:
    frame = flow.frame
    defaults.define(flow, node.function, runs_calls=False)
    tests = (each for each in flow.context.conditions() if each.frame is frame and not each.left_behind)
    chosen_by = tuple(each for each in tests if is_unknown(each.value))
    return Function(node.function, frame.namespace, frame if frame.function else None, chosen_by=chosen_by)


def _walrus(flow: Flow, node: nodes.Walrus) -> Value:
    value = flow.evaluate(node.value)
    flow.assign(node.target, value)
    return value


def _yield(flow: Flow, node: nodes.Yield) -> Value:
    flow.frame.yields.append(flow.evaluate(node.value) if node.value else Thing())
    return Thing()


def _opaque(flow: Flow, node: nodes.Opaque) -> Value:
    values = [flow.evaluate(child) for child in node.children]
    return values[0] if values and not is_unknown(values[0]) else Thing()


EVALUATORS: dict[type, Callable[[Flow, Any], Value]] = {
    nodes.Name: _name,
    nodes.Constant: _constant,
    nodes.Attribute: _attribute,
    nodes.Call: _call,
    nodes.Subscript: _subscript,
    nodes.Slice: _slice,
    nodes.Starred: lambda flow, node: containers.element_of(flow.evaluate(node.value)),
    nodes.Binary: _binary,
    nodes.Unary: _unary,
    nodes.Logical: _logical,
    nodes.Compare: _compare,
    nodes.Conditional: _conditional,
    nodes.Display: _display,
    nodes.DictDisplay: _dict,
    nodes.Comprehension: _comprehension,
    nodes.FormattedText: _formatted,
    nodes.Lambda: _lambda,
    nodes.Walrus: _walrus,
    nodes.Yield: _yield,
    nodes.Opaque: _opaque,
}
