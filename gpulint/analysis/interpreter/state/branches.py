"""Runs both arms of a test and merges what they did."""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.events.ranks import Collective, Exit, Split
from gpulint.analysis.domain.frames import Function
from gpulint.analysis.domain.objects import ClassValue, Context, Wrapper
from gpulint.analysis.domain.preference import one_of, prefer, weakened
from gpulint.analysis.domain.traits import Mark, Trait
from gpulint.analysis.domain.truth import negated
from gpulint.analysis.domain.values import (
    Condition,
    Const,
    Either,
    Entries,
    Items,
    Library,
    Likely,
    RankTest,
    Slots,
    Thing,
    Value,
    contents_of,
    is_none,
    options_of,
)
from gpulint.analysis.interpreter.state.control import Jump
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.analysis.interpreter.state.journal import Write
from gpulint.analysis.interpreter.state.one_sided import after_rank_test
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

Action = Callable[[], Exit | None]

_NEAREST_FIRST: tuple[Exit, ...] = ("continue", "break", "return", "raise")
_CALLABLES = (Function, ClassValue, Library)


class Arm(Struct):
    exit: Exit | None
    writes: dict[tuple[int, object], Write]
    start: Context
    end: Context
    collectives: list[Collective]
    jump: Jump | None
    """The first way out of the arm that some path takes."""


def run_arm(flow: Flow, action: Action, context: Context) -> Arm:
    """Runs one path, then undoes its stores and returns them."""
    outer, control = flow.context, flow.control
    first, first_jump = len(control.collectives), len(control.jumps)
    flow.context = context
    exit, writes = flow.journal.tentatively(action)
    end, flow.context = flow.context, outer
    jump = None
    if len(control.jumps) > first_jump:
        jump = next((each for each in control.jumps[first_jump:] if each.region in control.regions), None)
        control.jumps[first_jump:] = [jump] if jump else []
    return Arm(exit, writes, context, end, control.collectives[first:], jump)


def narrowed(flow: Flow, site: Site, test: Value, holds: bool) -> Context:
    context = flow.context
    context = replace(context, condition=Condition(site, test, holds, context.condition, flow.frame))
    if type(test) is Likely and test.holds is not holds:
        context.fallback = True
    elif type(test) is RankTest and test.cause is None:
        guard = test if holds else negated(test)
        assert isinstance(guard, RankTest)
        if guard.main is False and guard.main_may_follow:
            return context
        if context.guard is None or context.guard.main is not True or guard.main is True:
            context.guard = guard
    return context


def branch(flow: Flow, site: Site, test: Value, first: Action, second: Action) -> Exit | None:
    """Runs `first` where `test`, a result of `truth`, holds, and `second` elsewhere."""
    if type(test) is Const and (not flow.frame.in_model or test.site is None):
        if flow.frame.function is not None:
            flow.memory.partly_run.add(flow.frame.function.node)
        return first() if test.value else second()
    test = _given_guard(test, flow.context.guard)
    outer, flow.journal.grown = flow.journal.grown, {}
    arms = [run_arm(flow, first, narrowed(flow, site, test, True))]
    # The second arm must not find in a list what the first has put there.
    hidden = []
    for items, length in flow.journal.grown.items():
        hidden.append((items, items.items[length:]))
        del items.items[length:]
    arms.append(run_arm(flow, second, narrowed(flow, site, test, False)))
    if type(test) is RankTest and test.cause is None:
        in_first = {items for items, added in hidden if added}
        for items, length in flow.journal.grown.items():
            if not length and bool(items.items) != (items in in_first):
                items.marks |= {Mark(Trait.EMPTY_ELSEWHERE, site)}
    for items, added in hidden:
        items.items += added
    for items, length in flow.journal.grown.items():
        outer.setdefault(items, length)
    flow.journal.grown = outer
    if type(test) is RankTest and not flow.context.fallback:
        _part_ranks(flow, site, test, *arms)
    return merge(flow, arms, site, test)


def _given_guard(test: Value, guard: RankTest | None) -> Value:
    """`elif rank > 0` after `if rank == 0` parts no ranks."""
    if not isinstance(test, RankTest) or guard is None or test.cause is not None:
        return test
    if (
        test.scope is not guard.scope
        or None in (test.main, guard.main)
        or not (test.always_splits and guard.always_splits)
    ):
        return test
    return Likely(not test.main) if guard.main is False else test


def merge(flow: Flow, arms: Sequence[Arm], site: Site | None = None, test: Value | None = None) -> Exit | None:
    staying = [arm for arm in arms if arm.exit is None]
    for arm in arms:
        if arm.exit is not None and arm.exit != "raise":
            flow.control.region_left_by(arm.exit).writes += [
                (write, arm.start.fallback) for write in arm.writes.values()
            ]
    if not staying:
        exits = {arm.exit for arm in arms}
        return next(exit for exit in _NEAREST_FIRST if exit in exits)
    if len(staying) == 1:
        _continue_with(flow, staying[0], all(arm.exit in (None, "raise") for arm in arms))
        return None
    for key, (slots, name, _) in {key: write for arm in staying for key, write in arm.writes.items()}.items():
        values = [arm.writes[key][2] if key in arm.writes else slots.get(name) for arm in staying]
        merged = values[0]
        for value in values[1:]:
            merged = merge_values(flow, slots, merged, value, site, test)
        if type(test) is RankTest and merged is not None and len(values) == 2:
            merged = after_rank_test(flow, test, slots, name, values, merged)
        if merged is not None:
            flow.journal.store(slots, name, merged)
    for arm in staying:
        if arm.end.guard is not arm.start.guard:
            flow.context = replace(flow.context, guard=arm.end.guard)
    return None


def _continue_with(flow: Flow, arm: Arm, others_raise: bool) -> None:
    for slots, name, value in arm.writes.values():
        if value is not None:
            flow.journal.store(slots, name, value)
    if arm.start.condition is not None and arm.start.condition is not flow.context.condition:
        arm.start.condition.left_behind = True
        arm.start.condition.by_raising = others_raise
    flow.context = replace(flow.context, condition=arm.end.condition, guard=arm.end.guard, fallback=arm.end.fallback)


def merge_values(
    flow: Flow, slots: Slots[Any] | None, a: Value | None, b: Value | None, site: Site | None, test: Value | None
) -> Value | None:
    """Merges the value where `test` holds with the value where it does not. None stands for unbound."""
    if a is None or b is None:
        value = a or b
        if value is None or slots is flow.process or flow.frame.function is None:
            return value
        if slots is flow.frame.slots or type(value) is not Const:
            return weakened(value)
        return prefer(value, Thing(), site) if type(test) is Likely and test.holds is (a is value) else Thing()
    if type(test) is Likely:
        return prefer(a, b, site) if test.holds else prefer(b, a, site)
    if type(test) is RankTest and a is not b:
        if type(a) is Const and type(b) is Const and bool(a.value) != bool(b.value):
            return test if a.value else negated(test)
        if is_none(a) != is_none(b) and test.cause is None:
            present = negated(test) if is_none(a) else test
            assert isinstance(present, RankTest)
            return Either(options_of(b if is_none(a) else a), present)
        if isinstance(a, _CALLABLES) and isinstance(b, _CALLABLES) and test.cause is None:
            return Thing()  # a call of it runs neither on every rank
    if (
        site is not None
        and type(test) is Thing
        and type(a) is ClassValue
        and type(b) is ClassValue
        and a.cls is not b.cls
    ):
        a = replace(a, chosen_by=(Condition(site, test, True, None, flow.frame),))
        b = replace(b, chosen_by=(Condition(site, test, False, None, flow.frame),))
    merged = one_of(a, b, site)
    if type(test) is RankTest and test.cause is None and _is_empty(a) != _is_empty(b):
        return replace(merged, marks=merged.marks | {Mark(Trait.EMPTY_ELSEWHERE, test.site)})
    if site is not None and type(merged) is Wrapper and a is not b and _is_wrapper_test(test):
        return replace(merged, alternatives=True)  # the other path had a wrapper already
    return merged


def _is_empty(value: Value) -> bool:
    return isinstance(value, (Items, Entries)) and not contents_of(value)


def _is_wrapper_test(test: Value | None) -> bool:
    return test is not None and bool(test.marked(Trait.TYPE_TEST))


def _part_ranks(flow: Flow, site: Site, test: RankTest, passing: Arm, failing: Arm) -> None:
    if "raise" in (passing.exit, failing.exit):
        return  # a rank that dies takes the job with it
    if test.cause is None:
        flow.record(Milestone.TESTED_RANK, site)
    split = flow.emit(Split, site, test, passing.collectives, failing.collectives)
    jump = passing.jump or failing.jump
    if jump is None or (passing.jump and failing.jump):
        return
    if passing.exit is None and failing.exit is None:
        if test.cause is not None or _returns_error_status(jump):
            return
        split = flow.emit(Split, site, test, [], [])
        split.is_possible = True
    split.exit, split.exit_site = jump.kind, jump.site
    loops = flow.control.regions[1:]
    first = len(flow.control.collectives)
    if loops and jump.kind != "continue":
        # Those who stay also run the loop's earlier statements again.
        first = loops[0 if jump.kind == "return" else -1].first_collective
    staying = split.failing if passing.jump else split.passing
    jump.region.splits.append((split, staying, first))


def _returns_error_status(jump: Jump) -> bool:
    """The job is meant to end there, as with `raise`."""
    value = jump.site.node.value if isinstance(jump.site.node, nodes.Return) else None
    return isinstance(value, nodes.Constant) and type(value.value) is int and value.value != 0


def close_region(flow: Flow, keep_locals: bool) -> None:
    region = flow.control.regions.pop()
    for split, staying, first in region.splits:
        leaving = split.passing if staying is split.failing else split.failing
        staying += [each for each in flow.control.collectives[first:] if each not in leaving and each not in staying]
    for (slots, name, value), fallback in region.writes:
        if value is None or (slots is flow.frame.slots and not keep_locals):
            continue
        current = slots.get(name)
        if current is None:
            flow.journal.store(slots, name, value if slots is flow.process else weakened(value))
        elif fallback != flow.context.fallback:
            flow.journal.store(slots, name, prefer(current, value, None) if fallback else prefer(value, current, None))
        else:
            flow.journal.store(slots, name, one_of(current, value))
