"""Executes `for` and `while`."""

from functools import partial
from itertools import takewhile

from msgspec.structs import replace

from gpulint.analysis.domain.events.data import Iteration, PreparedIteration
from gpulint.analysis.domain.events.ranks import Exit
from gpulint.analysis.domain.marks import history, remarked
from gpulint.analysis.domain.objects import Instance, Unwrapped, Wrapper, bare
from gpulint.analysis.domain.traits import Mark, Trait
from gpulint.analysis.domain.values import Const, Items, Likely, Number, Thing, Value, contents_of
from gpulint.analysis.domain.variation import perhaps_one_rank
from gpulint.analysis.guesses.data import names_end_of_training
from gpulint.analysis.interpreter.access import containers
from gpulint.analysis.interpreter.expressions import test_of
from gpulint.analysis.interpreter.lengths import end_loop_over
from gpulint.analysis.interpreter.state.agreeing import agree_on_items, held_by
from gpulint.analysis.interpreter.state.branches import Arm, branch, close_region, merge, run_arm
from gpulint.analysis.interpreter.state.control import Region
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.semantic.scopes import uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_MOST_UNROLLED = 6
_MOST_BUFFERS = 24


def run_loop(flow: Flow, node: nodes.Loop) -> None:
    passes, skip = partial(_run_passes, flow, node), lambda: None
    if choice := _choice_of_nothing(node):
        first, second = (skip, passes) if _is_nothing(choice.then) else (passes, skip)
        branch(flow, flow.site(choice.test), test_of(flow, choice.test), first, second)
    elif node.target is not None and flow.context.guard is None and _is_empty_elsewhere(flow, node.subject):
        branch(flow, flow.site(node.subject), perhaps_one_rank(flow.site(node.subject)), passes, skip)
    else:
        passes()


def _is_empty_elsewhere(flow: Flow, subject: nodes.Expr) -> bool:
    if isinstance(subject, nodes.Call):  # as in `results.items()` and `enumerate(results)`
        subject = getattr(subject.function, "value", None) or next(iter(subject.arguments), subject)
    held = held_by(flow, subject)
    return held is not None and bool(held.marked(Trait.EMPTY_ELSEWHERE))


def _choice_of_nothing(node: nodes.Loop) -> nodes.Conditional | None:
    """As in `for row in (rows if is_main else [])`, or the same with `range` and 0. It makes the loop a branch."""
    subject = node.subject
    if isinstance(subject, nodes.Call) and nodes.dotted(subject.function) == "range" and len(subject.arguments) == 1:
        subject = subject.arguments[0]
    if node.target is None or node.otherwise or not isinstance(subject, nodes.Conditional):
        return None
    return subject if _is_nothing(subject.then) or _is_nothing(subject.otherwise) else None


def _is_nothing(node: nodes.Expr) -> bool:
    return not node.items if isinstance(node, nodes.Display) else isinstance(node, nodes.Constant) and node.value == 0


def _run_passes(flow: Flow, node: nodes.Loop) -> None:
    outer = flow.context
    subject = flow.evaluate(node.subject)
    element = containers.element_of(subject)
    if node.target is not None and _is_unrolled(flow, node, subject):
        for item in contents_of(subject):
            flow.assign(node.target, item)
            flow.execute(node.body)
        return
    first_collective, backward_passes = len(flow.control.collectives), flow.backward_passes
    is_prepared = node.target is not None and _is_prepared_batch(element)
    if is_prepared:
        element = remarked(element, add=frozenset({Mark(Trait.PREPARED_BATCH, flow.site(node))}))
    first_yield = len(flow.frame.yields)
    _forget_counters(flow, node)

    def one_pass() -> Exit | None:
        flow.control.regions.append(Region(len(flow.control.collectives)))
        if node.target is not None:
            flow.assign(node.target, element)
        exit = flow.execute(node.body)
        close_region(flow, keep_locals=True)
        return None if exit in ("break", "continue") else exit

    for _ in range(2):
        wrappers = {name for name, value in flow.frame.slots.items() if type(value) is Wrapper}
        arm = run_arm(flow, one_pass, replace(outer, loops=outer.loops + 1))
        arm.end = arm.start
        merge(flow, [run_arm(flow, lambda: None, outer), arm])
        flow.context = outer
        # Later passes differ from the first only if one has left a model unwrapped, or set the ranks apart.
        is_unwrapped = any(_stays_unwrapped(flow.frame.slots.get(name)) for name in wrappers)
        if not is_unwrapped and not (arm.collectives and _tests_one_sided_update(flow, node, arm)):
            break
    if node.target is None:
        _end_while_loop(flow, node, first_collective)
    else:
        end_loop_over(flow, subject, flow.site(node.subject), first_collective, first_yield)
    collectives, trains = flow.control.collectives[first_collective:], flow.backward_passes > backward_passes
    if node.target is not None and not trains and any(each.exchanges_values for each in collectives):
        agree_on_items(flow, node)
    for mark in _batches_in(element):
        flow.emit(Iteration, flow.site(node), mark.about, collectives, trains)
    if is_prepared:
        flow.emit(PreparedIteration, flow.site(node), subject, collectives, trains)
    if node.otherwise:
        merge(flow, [run_arm(flow, lambda: None, outer), run_arm(flow, lambda: flow.execute(node.otherwise), outer)])
        flow.context = outer


def _stays_unwrapped(model: Value | None) -> bool:
    """A branch that unwraps the model in the last pass, or then breaks off, is the end of the training."""
    if not isinstance(model, Unwrapped):
        return False
    *outer, statement = nodes.enclosing_blocks(model.site.module, model.site.node.start)
    blocks = nodes.blocks_of(outer[-1]) if outer else []
    if any(statement in each and getattr(each[-1], "kind", "") == "break" for each in blocks):
        return False
    inside = takewhile(lambda each: not isinstance(each, nodes.Loop), reversed(outer))
    taken = (
        each for each in inside if isinstance(each, nodes.If) and statement in nodes.statements_in_scope(each.body)
    )
    loops = [each for each in outer if isinstance(each, nodes.Loop)]
    restarted = {name for each in loops[1:] if each.target for name in uses_of(model.site.at(each.target)).words}
    tests = (model.site.at(each.test) for each in taken)
    return not any(_is_at_limit(each) and restarted.isdisjoint(uses_of(each).words) for each in tests)


def _is_at_limit(test: Site) -> bool:
    """As `step == total` is. `step % every == 0` holds again and again, and `epoch == 3` may be any pass."""
    if not isinstance(test.node, nodes.Compare) or test.node.operators not in (["=="], [">="]):
        return False
    repeats = any(isinstance(each, nodes.Binary) and each.operator == "%" for each in nodes.walk(test.node))
    return not repeats and names_end_of_training(uses_of(test))


def _tests_one_sided_update(flow: Flow, node: nodes.Loop, arm: Arm) -> bool:
    """Whether the next pass tests what only some ranks have updated in this one, such as the best score."""
    for _, name, value in arm.writes.values():
        for mark in value.marked(Trait.ONE_SIDED) if value is not None and value.marks else ():
            earlier = (each for each in nodes.statements_in_scope(node.body) if each.start < mark.site.node.start)
            tests = (flow.site(each.test) for each in earlier if isinstance(each, nodes.If))
            if flow.site(node).holds(mark.site) and any(name in uses_of(each).words for each in tests):
                return True
    return False


def _forget_counters(flow: Flow, node: nodes.Loop) -> None:
    """The body runs once here, but `if step > 0` must not be judged by the first pass alone."""
    for statement in nodes.statements_in_scope(node.body):
        name = nodes.dotted(statement.target) or "" if type(statement) is nodes.Update else ""
        value = flow.frame.slots.get(name)
        if type(value) is Const and type(value.value) is int:
            flow.journal.store(flow.frame.slots, name, Number())


def _end_while_loop(flow: Flow, node: nodes.Loop, first_collective: int) -> None:
    """Ranks that disagree on the test leave the loop at different times."""
    inside = flow.control.collectives[first_collective:]
    if inside:
        del flow.control.collectives[first_collective:]
        outer = flow.context
        test = test_of(flow, node.subject)
        if isinstance(test, (Const, Likely)):
            flow.control.collectives += inside
        else:
            branch(flow, flow.site(node.subject), test, lambda: flow.control.collectives.extend(inside), lambda: None)
        flow.context = outer


def _is_prepared_batch(element: Value) -> bool:
    traits = {mark.trait for mark in history([element])}
    return Trait.PREPARED in traits and Trait.OWN_DATA in traits and Trait.PREPARED_BATCH not in traits


def _batches_in(element: Value, depth: int = 0) -> list[Mark]:
    marks = [mark for mark in element.marked(Trait.BATCH) if isinstance(mark.about, Instance)]
    return marks + [mark for part in contents_of(element) if depth < 2 for mark in _batches_in(part, depth + 1)]


def _is_unrolled(flow: Flow, node: nodes.Loop, subject: Value) -> bool:
    """It moves or freezes each model, or registers each buffer, which one sample of them could not stand for."""
    if _are_few_models(subject) and _only_sets_up(
        flow, node, "to", "cuda", "requires_grad", "requires_grad_", "detach_"
    ):
        return True
    is_listed = isinstance(subject, Items) and subject.exact and 1 < len(subject.items) <= _MOST_BUFFERS
    return is_listed and not node.otherwise and _only_sets_up(flow, node, "register_buffer")


def _are_few_models(subject: Value) -> bool:
    return (
        isinstance(subject, Items)
        and 1 < len(subject.items) <= _MOST_UNROLLED
        and all(isinstance(bare(each), Thing) or getattr(each, "parameter_of", None) for each in subject.items)
    )


def _only_sets_up(flow: Flow, node: nodes.Loop, *signs: str) -> bool:
    inside = list(nodes.statements_in_scope(node.body))
    if len(inside) > _MOST_UNROLLED or any(isinstance(each, (nodes.Jump, nodes.Return)) for each in inside):
        return False
    return not uses_of(flow.site(node)).words.isdisjoint(signs)
