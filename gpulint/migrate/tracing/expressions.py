"""The values of expressions."""

import builtins
import operator
from collections.abc import Callable
from typing import Any

from gpulint.migrate.tracing import members
from gpulint.migrate.tracing.domain.events import Assigned, Called, Divided, Loop
from gpulint.migrate.tracing.domain.flow import Flow, Invocation
from gpulint.migrate.tracing.domain.marks import (
    ABOUT_SCALE,
    ONE_SAMPLE,
    Batch,
    BatchSize,
    Cause,
    Compared,
    Decided,
    Gradient,
    IsTensor,
    Rows,
    Scale,
    Sized,
    Statistic,
    Stored,
    Total,
    Unsure,
    Word,
    has,
    of_kind,
    only,
    without,
)
from gpulint.migrate.tracing.domain.values import (
    NOTHING,
    REST,
    UNKNOWN,
    Cells,
    Class,
    Computed,
    Constant,
    Frame,
    Function,
    Kind,
    Library,
    Object,
    Opaque,
    Option,
    Value,
    Wrapped,
    either,
    marks_in,
    one,
    opaque,
    union,
    words_in,
)
from gpulint.migrate.tracing.library import containers, scales
from gpulint.syntax import nodes

_LONGEST_TRAIL = 12
_EQUALITIES: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "is": operator.eq,
    "is not": operator.ne,
}


def evaluate(flow: Flow, node: nodes.Expr) -> Value:
    value = _EVALUATORS[type(node)](flow, node)
    trace = flow.trace
    trace.things[node].update(dict.fromkeys(value.things))
    if flow.known.batch_sizes and any(each in flow.known.batch_sizes for each in value.things):
        value = _read_batch_size(flow, value, node)
    if ONE_SAMPLE in value.marks:
        value = Value(value.things, scales.of_one_sample(value.marks))
    if not flow.networks:
        value = _without_foreign_totals(flow, value)
        trace.marks[node] = trace.marks.get(node, value.marks) | value.marks
    return value


def _without_foreign_totals(flow: Flow, value: Value) -> Value:
    """A total over batches that stay whole is a plain number."""
    batches = of_kind(value.marks, Batch) if flow.known.draws else []
    is_whole = batches and not any(each.drawn_at in flow.known.draws for each in batches)
    return Value(value.things, without(value.marks, Total, Statistic, Unsure)) if is_whole else value


def _read_batch_size(flow: Flow, value: Value, node: nodes.Expr) -> Value:
    site = flow.site(node)
    trails = [each.trail for each in of_kind(value.marks, BatchSize)] or [()]
    longer = (BatchSize(each if site in each else (*each, site)[-_LONGEST_TRAIL:]) for each in trails)
    return Value(value.things, without(value.marks, BatchSize).union(longer))


def truth(value: Value) -> bool | None:
    """None if it is not known."""
    outcomes = {
        bool(each.value)
        if isinstance(each, Constant) and not each.is_setting
        else True
        if isinstance(each, Function | Class)
        else None
        for each in value.things
    }
    return outcomes.pop() if len(outcomes) == 1 else None


def lookup(frame: Frame | None, name: str) -> Value:
    starred = NOTHING
    while frame is not None:
        cells = frame.declared.get(name, frame.names)
        if name in cells:
            return cells[name]
        starred = frame.names.get(REST, NOTHING)
        frame = frame.outer
    if hasattr(builtins, name) or name in ("exit", "quit"):
        return UNKNOWN if name.startswith("__") and name != "__import__" else one(Library(name))
    return members.starred_member(starred, name)


def assign(flow: Flow, target: nodes.Expr, value: Value, source: nodes.Expr | None = None) -> None:
    site = flow.site(target)
    if isinstance(target, nodes.Display):
        for item, part in zip(target.items, _unpacked(flow, target, value), strict=True):
            assign(flow, item, part)
        return
    if isinstance(target, nodes.Name):
        flow.store(flow.frame.declared.get(target.id, flow.frame.names), target.id, value)
    elif isinstance(target, nodes.Starred):
        assign(flow, target.value, flow.bag(Kind.SEQUENCE, site, value))
    elif isinstance(target, nodes.Attribute):
        flow.set_attribute(flow.evaluate(target.value), target.name, value, site)
    elif isinstance(target, nodes.Subscript):
        owner, key = flow.evaluate(target.value), flow.evaluate(target.index)
        members.set_item(flow, owner, key, value, site, flow.site(source) if source else None)
        if owner.all_of(Opaque):
            is_stored = has(marks_in(key), Batch) and has(value.marks, Batch) and not has(owner.marks, Batch)
            absorb(flow, target.value, owner, value.marked([Stored(site)] * is_stored))
    if not flow.is_running_network:
        held = value.objects(Kind.MAPPING, Kind.SEQUENCE)
        flow.emit(Assigned, site, value, dict(held[0].fields) if len(held) == len(value.things) == 1 else {})


def absorb(flow: Flow, place: nodes.Expr, tensor: Value, written: Value) -> None:
    """A tensor that is changed in place now also comes from what was written into it."""
    marks = without(marks_in(written), Word, BatchSize)
    if isinstance(place, nodes.Name | nodes.Attribute) and not marks <= tensor.marks:
        assign(flow, place, Value(tensor.things, scales.per_sample(tensor.marks | marks)))


def _unpacked(flow: Flow, target: nodes.Display, value: Value) -> list[Value]:
    site, sequences = flow.site(target), value.objects(Kind.SEQUENCE)
    others = Value(tuple(each for each in value.things if each not in sequences), value.marks)
    rest = flow.element(others, site) if others.things or not sequences else NOTHING
    parts, is_placed = [], True
    for index, item in enumerate(target.items):
        is_placed &= not isinstance(item, nodes.Starred)
        key = containers.key_value(index) if is_placed else UNKNOWN
        parts.append(either([*(containers.item(each, key) for each in sequences), rest]).marked(value.marks))
    return parts


def _constant(flow: Flow, node: nodes.Constant) -> Value:
    site = flow.site(node)
    if isinstance(node.value, str) and node.value.startswith("cuda:"):
        flow.emit(Called, site, "cuda:")
    return one(Constant(node.value, site if type(node.value) is int else None))


def _formatted(flow: Flow, node: nodes.FormattedText) -> Value:
    parts = [flow.evaluate(part) for part in node.parts]
    if all(each.text is not None for each in parts):
        is_setting = any(each.constant and each.constant.is_setting for each in parts)
        return one(Constant("".join(each.text or "" for each in parts), is_setting=is_setting))
    return opaque(only(marks_in(*parts), Cause, Word) | words_in(*parts))


def _call(flow: Flow, node: nodes.Call) -> Value:
    callee = node.function
    subject = flow.evaluate(callee.value if isinstance(callee, nodes.Attribute) else callee)
    invocation = Invocation(flow.site(node))
    for argument in node.arguments:
        value = flow.evaluate(argument)
        if not isinstance(argument, nodes.Starred):
            invocation.positional.append(value)
        elif (exact := _exact_items(value)) is not None:
            invocation.positional += exact
        else:
            invocation.others = union([invocation.others, flow.draw(value, flow.site(argument.value))])
    for keyword in node.keywords:
        value = flow.evaluate(keyword.value)
        entries: Cells = {keyword.name: value} if keyword.name else containers.entries_of(flow, value, invocation.site)
        invocation.others = union([invocation.others, entries.pop(REST, NOTHING)])
        invocation.named |= {str(name): each for name, each in entries.items()}
    if not isinstance(callee, nodes.Attribute):
        return flow.call(subject, invocation)
    result = flow.call_method(subject, callee.name, invocation)
    if subject.things == UNKNOWN.things and callee.name.endswith("_") and not callee.name.startswith("_"):
        place = callee.value
        place = place.value if isinstance(place, nodes.Attribute) and place.name == "data" else place
        absorb(flow, place, subject, result)
    elif callee.name in ("update", "append", "add") and subject.objects(Kind.FOREIGN):
        absorb(flow, callee.value, subject, opaque(only(invocation.marks, Cause)))
    return result


def _exact_items(value: Value) -> list[Value] | None:
    sequences = value.objects(Kind.SEQUENCE)
    is_exact = len(sequences) == len(value.things) == 1 and REST not in sequences[0].fields
    return list(sequences[0].fields.values()) if is_exact else None


def operate(flow: Flow, symbol: str, left: Value, right: Value, node: nodes.Node) -> Value:
    site = flow.site(node)
    if symbol == "+" and left.text is not None and right.text is not None and left.constant and right.constant:
        is_setting = left.constant.is_setting or right.constant.is_setting
        return one(Constant((left.text + right.text)[:200], is_setting=is_setting))
    lists = [*left.objects(Kind.SEQUENCE, Kind.SET), *right.objects(Kind.SEQUENCE, Kind.SET)]
    if lists and symbol != "%":
        others = [
            flow.element(each, site) for each in (left, right) if symbol == "+" and not each.objects(Kind.SEQUENCE)
        ]
        items = [*(field for each in lists for field in each.fields.values()), *others]
        ones, more = _exact_items(left), _exact_items(right)
        if symbol == "+" and ones is not None and more is not None and len(items) < 20:
            return containers.sequence(flow, site, [*ones, *more])
        return flow.bag(lists[0].kind, site, union(items))
    ones_marks, other_marks = marks_in(left), marks_in(right)
    if symbol in ("/", "//"):
        flow.emit(Divided, site, ones_marks, other_marks)
    marks = scales.operate(symbol, ones_marks, other_marks, site)
    if symbol == "%" and any(each.text is not None for each in (left,)):
        return opaque(only(marks, Cause, Word) | words_in(left, right))
    if has(marks, Scale, Gradient):
        marks = without(marks, BatchSize) if has(marks, Rows, Gradient) else marks
        return opaque(marks if flow.has_gradients else without(marks, Gradient))
    return one(Computed(site), marks | words_in(left, right))


def _compare(flow: Flow, node: nodes.Compare) -> Value:
    operands = [flow.evaluate(each) for each in node.operands]
    symbol, (left, right) = node.operators[0], operands[:2]
    if len(operands) == 2 and (outcome := _outcome(symbol, left, right)) is not None:
        return one(Constant(outcome))
    if symbol in ("is", "is not") and (right.constant is None or right.constant.value is None):
        # A `collate_fn` may give None for a batch whose samples are all unusable.
        target = getattr(flow.loops[-1].site.node, "target", None) if flow.loops else None
        is_batch = isinstance(target, nodes.Name | nodes.Display) and Rows(None) in left.marks and not flow.networks
        is_batch &= not has(left.marks, IsTensor, Gradient)
        return opaque(only(left.marks | right.marks, Decided) | (only(left.marks, Batch) if is_batch else set()))
    if symbol in ("in", "not in"):
        return opaque(only(left.marks, Cause) | (only(right.marks, Cause) if not has(right.marks, Rows) else set()))
    marks = without(marks_in(*operands), Gradient, Word, BatchSize)
    if has(marks, Rows):
        return opaque(marks)
    return opaque(without(marks, Sized, *ABOUT_SCALE)).marked([Compared(flow.site(node))] * has(marks, Batch))


def _outcome(symbol: str, left: Value, right: Value) -> bool | None:
    one_side, other = left.constant, right.constant
    if (one_side and one_side.is_setting) or (other and other.is_setting) or not left.things:
        return None
    if symbol in _EQUALITIES and one_side and other:
        return _EQUALITIES[symbol](one_side.value, other.value)
    is_object = all(isinstance(each, Function | Class | Wrapped | Object) for each in left.things)
    is_guess = any(each.kind is Kind.FOREIGN and not each.name.startswith("torch.") for each in left.all_of(Object))
    if symbol in _EQUALITIES and other and other.value is None and is_object and not is_guess:
        return symbol in ("!=", "is not")
    choices = _exact_items(right)
    if symbol in ("in", "not in") and one_side and choices and all(each.constant for each in choices):
        return any(each.constant and each.constant.value == one_side.value for each in choices) == (symbol == "in")
    return None


def _unary(flow: Flow, node: nodes.Unary) -> Value:
    value = flow.evaluate(node.operand)
    if node.operator == "not" and (outcome := truth(value)) is not None:
        return one(Constant(not outcome))
    return opaque(value.marks)


def _logical(flow: Flow, node: nodes.Logical) -> Value:
    left = flow.evaluate(node.left)
    outcome, stops_at = truth(left), node.operator == "or"
    if outcome is stops_at:
        return left
    right = flow.evaluate(node.right)
    if outcome is not None or (truth(right) is stops_at and not left.all_of(Option)):
        return right.marked(only(left.marks, Cause))
    return union([left, right])


def _conditional(flow: Flow, node: nodes.Conditional) -> Value:
    test = flow.evaluate(node.test)
    if (outcome := truth(test)) is not None:
        return flow.evaluate(node.then if outcome else node.otherwise)
    results: list[Value] = []
    condition = flow.condition(flow.site(node.test), test.marks)
    arms = [lambda arm=arm: results.append(flow.evaluate(arm)) for arm in (node.then, node.otherwise)]
    flow.branch(condition, arms)
    return either(results).marked([Decided(condition.site)] if condition.marks else [])


def _display(flow: Flow, node: nodes.Display) -> Value:
    site = flow.site(node)
    items = [flow.evaluate(each) for each in node.items]
    if node.kind != "set" and not any(isinstance(each, nodes.Starred) for each in node.items):
        return containers.sequence(flow, site, items)
    spread = (
        flow.draw(value, flow.site(each.value)) if isinstance(each, nodes.Starred) else value
        for each, value in zip(node.items, items, strict=True)
    )
    return flow.bag(Kind.SET if node.kind == "set" else Kind.SEQUENCE, site, union(spread))


def _dict(flow: Flow, node: nodes.DictDisplay) -> Value:
    site, fields = flow.site(node), Cells()
    for key, item in zip(node.keys, node.values, strict=True):
        name = flow.evaluate(key).constant if key else None
        value = flow.evaluate(item)
        entries = {name.value if name else REST: containers.as_setting(value)} if key else None
        for each, entry in (entries or containers.entries_of(flow, value, site)).items():
            fields[each] = union([fields.get(each, NOTHING), entry])
    return flow.container(Kind.MAPPING, site, fields)


def _comprehension(flow: Flow, node: nodes.Comprehension) -> Value:
    site, results, is_exact = flow.site(node), [], True

    def run(clauses: list[nodes.Clause]) -> None:
        nonlocal is_exact
        if not clauses:
            results.append((flow.evaluate(node.key).constant if node.key else None, flow.evaluate(node.element)))
            return
        iterable = flow.evaluate(clauses[0].iterable)
        rounds = containers.rounds_of(iterable)
        is_exact &= rounds is not None and not clauses[0].tests
        for element in rounds or [flow.draw(iterable, flow.site(clauses[0].iterable))]:
            assign(flow, clauses[0].target, element)
            for test in clauses[0].tests:
                flow.evaluate(test)
            run(clauses[1:])

    loop, outer = Loop(site, flow.now()), flow.loops
    flow.loops = (*outer, loop)
    with flow.entering(Frame(site.module, {}, flow.frame, is_generator=flow.frame.is_generator)):
        run(node.clauses)
    flow.loops, loop.ended = outer, flow.time
    values = [value for _, value in results]
    if node.key is not None:
        keyed: Cells = {key.value: value for key, value in results if key}
        is_keyed = is_exact and all(key for key, _ in results)
        return flow.container(Kind.MAPPING, site, keyed if is_keyed else {REST: union(values)})
    if site.code.startswith("{"):
        return flow.bag(Kind.SET, site, containers.in_order(flow, union(values)))
    return containers.sequence(flow, site, values) if is_exact else flow.bag(Kind.SEQUENCE, site, union(values))


def _walrus(flow: Flow, node: nodes.Walrus) -> Value:
    value = flow.evaluate(node.value)
    assign(flow, node.target, value)
    return value


def _yield(flow: Flow, node: nodes.Yield) -> Value:
    if node.value is not None:
        value = flow.evaluate(node.value)
        delegates = flow.site(node).code.split(None, 2)[1:2] == ["from"]
        flow.frame.yielded.append(containers.lazy_element(flow, value, flow.site(node.value)) if delegates else value)
    return UNKNOWN


def _parts(flow: Flow, parts: list[nodes.Expr]) -> Value:
    return opaque(marks_in(*map(flow.evaluate, parts)))


_EVALUATORS: dict[type, Callable[[Flow, Any], Value]] = {
    nodes.Name: lambda flow, node: lookup(flow.frame, node.id),
    nodes.Constant: _constant,
    nodes.FormattedText: _formatted,
    nodes.Attribute: lambda flow, node: flow.attribute(flow.evaluate(node.value), node.name, flow.site(node)),
    nodes.Subscript: lambda flow, node: members.item(
        flow, flow.evaluate(node.value), flow.evaluate(node.index), flow.site(node)
    ),
    nodes.Slice: lambda flow, node: _parts(flow, node.bounds),
    nodes.Starred: lambda flow, node: flow.evaluate(node.value),
    nodes.Call: _call,
    nodes.Binary: lambda flow, node: operate(
        flow, node.operator, flow.evaluate(node.left), flow.evaluate(node.right), node
    ),
    nodes.Unary: _unary,
    nodes.Logical: _logical,
    nodes.Compare: _compare,
    nodes.Conditional: _conditional,
    nodes.Display: _display,
    nodes.DictDisplay: _dict,
    nodes.Comprehension: _comprehension,
    nodes.Lambda: lambda flow, node: one(Function(flow.site(node.function), flow.frame)),
    nodes.Walrus: _walrus,
    nodes.Yield: _yield,
    nodes.Opaque: lambda flow, node: _parts(flow, node.children),
}
