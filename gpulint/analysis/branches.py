"""Runs both arms of a test and merges what they did."""

import re
from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from gpulint.analysis.events import Collective, Process, Split
from gpulint.analysis.flow import Flow, Jump, Write
from gpulint.analysis.joins import join, prefer, weakened
from gpulint.analysis.sites import Site
from gpulint.analysis.state import Condition, Context
from gpulint.analysis.truth import negated
from gpulint.analysis.values import Const, Either, Likely, RankTest, Slots, Thing, Value, is_none, options_of

Action = Callable[[], str | None]
_ERROR_STATUS = re.compile(r"return -?[1-9]")
"""The job is meant to end there, as with `raise`."""


class Arm(Struct):
    exit: str | None
    writes: dict[tuple[int, str], Write]
    start: Context
    end: Context
    collectives: list[Collective]
    jump: Jump | None
    """The first way out of the arm that some path takes."""


def run_arm(flow: Flow, action: Action, context: Context) -> Arm:
    """Runs one path, then undoes its stores and returns them."""
    saved = (flow.journal, flow.branch_serial, flow.context)
    journal: list[Write] = []
    first, first_jump = len(flow.collectives), len(flow.jumps)
    flow.serial += 1
    flow.journal, flow.branch_serial, flow.context = journal, flow.serial, context
    exit = action()
    end = flow.context
    flow.journal, flow.branch_serial, flow.context = saved
    writes = {(id(slots), name): (slots, name, slots.get(name)) for slots, name, _ in journal}
    for slots, name, old in reversed(journal):
        if old is None:
            slots.pop(name, None)
        else:
            slots[name] = old
    jump = next((each for each in flow.jumps[first_jump:] if each.region in flow.regions), None)
    del flow.jumps[first_jump:]
    flow.jumps += [jump] if jump else []
    return Arm(exit, writes, context, end, flow.collectives[first:], jump)


def narrowed(flow: Flow, site: Site, test: Value, holds: bool) -> Context:
    context = flow.context
    context = replace(context, condition=Condition(site, test, holds, context.condition, flow.frame))
    if isinstance(test, Likely) and test.holds is not holds:
        context.fallback = True
    elif isinstance(test, RankTest) and test.cause is None:
        guard = test if holds else negated(test)
        assert isinstance(guard, RankTest)
        if context.guard is None or context.guard.main is not True or guard.main is True:
            context.guard = guard
    return context


def branch(flow: Flow, site: Site, test: Value, first: Action, second: Action) -> str | None:
    """Runs `first` where `test`, a result of `truth`, holds, and `second` elsewhere."""
    if isinstance(test, Const) and (not flow.frame.in_model or test.site is None):
        if flow.frame.function is not None:
            flow.partly_run.add(flow.frame.function.node)
        return first() if test.value else second()
    test = _given_guard(test, flow.context.guard)
    outer, flow.grown = flow.grown, {}
    arms = [run_arm(flow, first, narrowed(flow, site, test, True))]
    # The second arm must not find in a list what the first has put there.
    hidden = [(items, items.items[length:]) for items, length in flow.grown.items()]
    for items, length in flow.grown.items():
        del items.items[length:]
    arms.append(run_arm(flow, second, narrowed(flow, site, test, False)))
    for items, added in hidden:
        items.items += added
    for items, length in flow.grown.items():
        outer.setdefault(items, length)
    flow.grown = outer
    if isinstance(test, RankTest) and not flow.context.fallback:
        _part_ranks(flow, site, test, *arms)
    return merge(flow, arms, site, test)


def _given_guard(test: Value, guard: RankTest | None) -> Value:
    """`elif rank > 0` after `if rank == 0` parts no ranks."""
    if not isinstance(test, RankTest) or guard is None or test.cause is not None:
        return test
    if test.scope is not guard.scope or None in (test.main, guard.main) or not (test.sure and guard.sure):
        return test
    return Likely(True) if test.main is guard.main is False else test


def merge(flow: Flow, arms: Sequence[Arm], site: Site | None = None, test: Value | None = None) -> str | None:
    staying = [arm for arm in arms if arm.exit is None]
    for arm in arms:
        if arm.exit is not None and arm.exit != "raise":
            flow.region_left_by(arm.exit).writes += [(write, arm.start.fallback) for write in arm.writes.values()]
    if not staying:
        exits = {arm.exit for arm in arms}
        return next(exit for exit in ("continue", "break", "return", "raise") if exit in exits)
    if len(staying) == 1:
        _continue_with(flow, staying[0], all(arm.exit in (None, "raise") for arm in arms))
        return None
    for key, (slots, name, _) in {key: write for arm in staying for key, write in arm.writes.items()}.items():
        values = [arm.writes[key][2] if key in arm.writes else slots.get(name) for arm in staying]
        merged = values[0]
        for value in values[1:]:
            merged = merge_values(flow, slots, merged, value, site, test)
        if merged is not None:
            flow.store(slots, name, merged)
    for arm in staying:
        if arm.end.guard is not arm.start.guard:
            flow.context = replace(flow.context, guard=arm.end.guard)
    return None


def _continue_with(flow: Flow, arm: Arm, others_raise: bool) -> None:
    for slots, name, value in arm.writes.values():
        if value is not None:
            flow.store(slots, name, value)
    if arm.start.condition is not None and arm.start.condition is not flow.context.condition:
        arm.start.condition.left_behind = True
        arm.start.condition.by_raising = others_raise
    flow.context = replace(flow.context, condition=arm.end.condition, guard=arm.end.guard, fallback=arm.end.fallback)


def merge_values(
    flow: Flow, slots: Slots | None, a: Value | None, b: Value | None, site: Site | None, test: Value | None
) -> Value | None:
    """Merges the value where `test` holds with the value where it does not. None stands for unbound."""
    if a is None or b is None:
        value = a or b
        if value is None or slots is flow.process or flow.frame.function is None:
            return value
        if slots is flow.frame.slots or not isinstance(value, Const):
            return weakened(value)
        return prefer(value, Thing(), site) if isinstance(test, Likely) and test.holds is (a is value) else Thing()
    if isinstance(test, Likely):
        return prefer(a, b, site) if test.holds else prefer(b, a, site)
    if isinstance(test, RankTest) and a is not b:
        if isinstance(a, Const) and isinstance(b, Const) and bool(a.value) != bool(b.value):
            return test if a.value else negated(test)
        if is_none(a) != is_none(b) and test.cause is None:
            present = negated(test) if is_none(a) else test
            assert isinstance(present, RankTest)
            return Either(options_of(b if is_none(a) else a), present)
    return join(a, b, site)


def _part_ranks(flow: Flow, site: Site, test: RankTest, passing: Arm, failing: Arm) -> None:
    if "raise" in (passing.exit, failing.exit):
        return  # a rank that dies takes the job with it
    if test.cause is None:
        flow.record(Process.TESTED_RANK, site)
    split = flow.emit(Split, site, test, passing.collectives, failing.collectives)
    jump = passing.jump or failing.jump
    if jump is None or (passing.jump and failing.jump):
        return
    if passing.exit is None and failing.exit is None:
        if test.cause is not None or _ERROR_STATUS.fullmatch(jump.site.text):
            return
        split = flow.emit(Split, site, test, [], [])
        split.is_possible = True
    split.exit, split.exit_site = jump.kind, jump.site
    loops = flow.regions[flow.function_region + 1 :]
    first = len(flow.collectives)
    if loops and jump.kind != "continue":
        # Those who stay also run the loop's earlier statements again.
        first = loops[0 if jump.kind == "return" else -1].first_collective
    staying = split.failing if passing.jump else split.passing
    jump.region.splits.append((split, staying, first))


def close_region(flow: Flow, keep_locals: bool) -> None:
    region = flow.regions.pop()
    for split, staying, first in region.splits:
        leaving = split.passing if staying is split.failing else split.failing
        staying += [each for each in flow.collectives[first:] if each not in leaving and each not in staying]
    for (slots, name, value), fallback in region.writes:
        if value is None or (slots is flow.frame.slots and not keep_locals):
            continue
        current = slots.get(name)
        if current is None:
            flow.store(slots, name, value if slots is flow.process else weakened(value))
        elif fallback != flow.context.fallback:
            flow.store(slots, name, prefer(current, value, None) if fallback else prefer(value, current, None))
        else:
            flow.store(slots, name, join(current, value))
