"""Only some ranks reach a collective, so they wait for the others for ever."""

from gpulint.analysis.domain.answers import contradict
from gpulint.analysis.domain.events.ranks import UNNAMED_COLLECTIVE, Collective, GroupCall, Split
from gpulint.analysis.domain.marks import history
from gpulint.analysis.domain.objects import Wrap
from gpulint.analysis.domain.traits import Mark, Trait
from gpulint.analysis.domain.values import FIRST_RANKS, Likely, RankTest
from gpulint.analysis.domain.variation import CAUSES
from gpulint.analysis.guesses.conditions import may_choose_parallelism
from gpulint.analysis.queries.ranks.variation import exchanges_between
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries import accelerate
from gpulint.libraries.lightning import REMOVED_HOOKS, SAVE_WAITS_SINCE
from gpulint.rules.ranks.collectives.buffers import Fate, fate_of, is_evaluation
from gpulint.rules.ranks.collectives.doubts import doubt_about
from gpulint.rules.ranks.collectives.exits import meets_on_way_out
from gpulint.rules.ranks.collectives.grouping import one_for_each_test, surest
from gpulint.rules.ranks.collectives.memoised import may_be_remembered
from gpulint.rules.ranks.collectives.prepared import is_nothing_prepared_run, rules_out_deepspeed
from gpulint.rules.ranks.collectives.results import asks_for_loss_table, has_backward_on_both_arms
from gpulint.rules.ranks.collectives.serving import serves_main_process
from gpulint.rules.ranks.collectives.wording import break_before, message, remedy, severity
from gpulint.rules.support import pins
from gpulint.rules.support.reporting import ERROR, Fact, Pointer, Premise, Report, Results, as_note
from gpulint.semantic.scopes import name_at, uses_of
from gpulint.syntax import nodes

PREMISE = Premise.SEVERAL_RANKS


def check(trace: Trace) -> Results:
    sides = [(split, holds) for split in trace.events(Split) for holds in (True, False)]
    lonely = {(split, holds): _unmatched(split, holds) for split, holds in sides}
    # Leader-first code has the main process and the rest call the same collective at two different places.
    seen = {
        (_is_main(split, holds), each.operation)
        for (split, holds), found in lonely.items()
        for each in found
        if not split.is_possible
    }
    waves = {
        (ranks, each.operation)
        for (split, holds), found in lonely.items()
        for each in found
        if (ranks := _ranks_of(split, holds))
    }
    reports: list[tuple[Split, Report]] = []
    last: dict[Wrap | None, list[Report]] = {}
    for (split, holds), found in lonely.items():
        side, ranks = _is_main(split, holds), _ranks_of(split, holds)
        for each in () if split.is_possible else found:
            yield Fact(_performed(split, side, each))
            yield from [Fact(_performed(split, sorted(ranks), each))] if ranks else ()
        if not split.test.always_splits or _only_delays_step(split) or _may_agree_by_now(trace, split):
            continue
        if _no_share_is_empty(split) or asks_for_loss_table(split):
            continue
        found = [each for each in found if _waits(trace, each) and not each.optional and _can_happen(split, each)]
        found = [each for each in found if not _is_excused(split, each) and not may_be_remembered(trace, split, each)]
        found = [each for each in found if not meets_on_way_out(trace, split, each)]
        if side is not None and not split.is_possible:
            found = [each for each in found if not {(not side, each.operation), (not side, UNNAMED_COLLECTIVE)} & seen]
        found = [each for each in found if side is not False or not serves_main_process(trace, split, each)]
        found = [each for each in found if not (ranks and _others_follow(ranks, each.operation, waves))]
        if any(map(_is_frameworks_backward, found)) and is_nothing_prepared_run(trace, split):
            found = [each for each in found if not _is_frameworks_backward(each)]
        if found and has_backward_on_both_arms(split):
            found = [each for each in found if each.operation != "backward"]
        if any(map(_needs_deepspeed, found)) and rules_out_deepspeed(trace, split):
            found = [each for each in found if not _needs_deepspeed(each)]
        fates = {each: fate_of(trace, split, each) for each in found if is_evaluation(each)}
        for collective in _first_of_each_call([each for each in found if fates.get(each) is not Fate.PAIRED], split):
            fate = fates.get(collective, Fate.CLASHES)
            report = _report(split, side, ranks, collective, fate)
            if not trace.project.is_snippet and (doubt := doubt_about(trace, split)):
                report = as_note(report, doubt)
            if fate is Fate.CLASHES:
                reports.append((split, report))
            else:
                last.setdefault(collective.wrap, []).append(report)
    yield from one_for_each_test(trace, reports)
    yield from (surest(trace, each) for each in last.values())
    for split in trace.events(Split):
        yield from _in_another_order(split)


def _is_frameworks_backward(collective: Collective) -> bool:
    return collective.operation == "backward" and collective.wrap is None


def _needs_deepspeed(collective: Collective) -> bool:
    return collective.only_under in ("DeepSpeed", "ZeRO-3")


def _in_another_order(split: Split) -> Results:
    """Ranks match their collectives by position alone."""
    if not split.test.always_splits or split.test.cause or split.exit or split.context.guard is not None:
        return
    if sorted(each.operation for each in split.passing) != sorted(each.operation for each in split.failing):
        return
    if not all(_always_runs(split, each) for each in (*split.passing, *split.failing)):
        return
    pairs = zip(split.passing, split.failing, strict=True)
    for mine, theirs in [pair for pair in pairs if pair[0].operation != pair[1].operation][:1]:
        yield Report(
            ERROR,
            theirs.site,
            f"{theirs.site.quote} runs while the other ranks are in {mine.site.quote}, because the two branches call "
            "their collectives in different orders, so the job hangs or gets wrong values",
            "Call the collectives in one order on every rank",
            [(split.site, "differs between ranks"), (mine.site, "the other ranks are here")],
            rests_on=[split.test],
            reached_by=[split.context],
        )


def _always_runs(split: Split, collective: Collective) -> bool:
    condition = collective.context.condition
    is_direct = condition is not None and condition.site == split.site and not collective.through
    return is_direct and collective.reportable and not (collective.only_under or collective.is_by_wrapper)


def _is_main(split: Split, holds: bool) -> bool | None:
    return None if split.test.main is None else split.test.main is holds


def _ranks_of(split: Split, holds: bool) -> frozenset[int] | None:
    passing = None if split.is_possible else split.test.passed_by
    return passing if holds or passing is None else FIRST_RANKS - passing


def _others_follow(ranks: frozenset[int], operation: str, waves: set[tuple[frozenset[int], str]]) -> bool:
    """Ranks may go in waves, such as the even and then the odd ones, each with the collective at a place of its own."""
    others = (each for each, called in waves if called in (operation, UNNAMED_COLLECTIVE) and each.isdisjoint(ranks))
    return ranks.union(*others) == FIRST_RANKS


def _only_delays_step(split: Split) -> bool:
    """In `while step < total`, a rank that skips a batch also skips `step += 1`, and so takes another batch."""
    if split.exit != "continue" or split.exit_site is None:
        return False
    module, jump = split.exit_site
    loops = [each for each in nodes.enclosing_statements(module, jump.start) if isinstance(each, nodes.Loop)]
    later = (each for each in nodes.unconditional(loops[-1].body) if each.start > jump.start)
    counters = {nodes.last_name(each.target) for each in later if isinstance(each, nodes.Update)}
    return any(each.target is None and counters & uses_of(split.site.at(each.subject)).words for each in loops)


def _no_share_is_empty(split: Split) -> bool:
    """`if share:` holds everywhere once the program has refused a list that is shorter than the number of ranks."""
    index = getattr(split.test.cause.site.node, "index", None) if split.test.cause else None
    if not isinstance(index, nodes.Slice) or not isinstance(split.site.node, nodes.Name):
        return False
    checks = (each.site.node for each in split.context.conditions() if each.by_raising)
    limits = (each for each in checks if isinstance(each, nodes.Compare) and each.operators[0][0] in "<>")
    return any(nodes.last_name(index.bounds[-1]) in map(nodes.last_name, each.operands) for each in limits)


def _may_agree_by_now(trace: Trace, split: Split) -> bool:
    """An exchange may have reached the value by a way that the analysis does not follow."""
    cause = split.test.cause
    if cause is None or cause.trait is not Trait.ONE_SIDED:
        return False
    assert isinstance(cause.about, int)
    plain = [each for each in trace.events(GroupCall) if _leaves_alone(each, cause)]
    harmless = {site for each in plain for site in each.way_there}
    exchanges = [each for each in exchanges_between(trace, cause.about, split.serial) if each.site not in harmless]
    return any(all(test.site != split.site for test in each.context.conditions()) for each in exchanges)


def _leaves_alone(call: GroupCall, cause: Mark) -> bool:
    """It sums or gathers a variable that is known not to hold the value."""
    is_variable = isinstance(call.call.site_of(0, "tensor").node, nodes.Name) and "broadcast" not in call.operation
    return is_variable and all(mark.site != cause.site for mark in history(call.call.values))


def _is_excused(split: Split, collective: Collective) -> bool:
    if split.context.unsynced is not None and collective.is_by_wrapper:
        return True
    # DDP broadcasts its buffers only in the first forward pass after one with gradients.
    is_repeated = split.is_loop or (split.test.cause is not None and split.test.cause.trait is Trait.OWN_CHANCE)
    return is_repeated and collective.is_by_wrapper and collective.operation == "broadcast"


def _performed(split: Split, side: bool | list[int] | None, collective: Collective) -> str:
    return f"collective:{split.site.module.path}:{side}:{collective.operation}"


def _unmatched(split: Split, holds: bool) -> list[Collective]:
    mine, theirs = (split.passing, split.failing) if holds else (split.failing, split.passing)
    answered = {each.operation for each in theirs}
    return [] if UNNAMED_COLLECTIVE in answered else [each for each in mine if each.operation not in answered]


def _waits(trace: Trace, collective: Collective) -> bool:
    if name_at(collective.site) == "save_checkpoint":
        is_in_old_hook = any(each.name in REMOVED_HOOKS for each in collective.frame.stack())
        return (
            collective.reportable
            and not is_in_old_hook
            and not pins.excludes(trace, collective.site, pins.LIGHTNING, SAVE_WAITS_SINCE)
        )
    if name_at(collective.site) == "save_state" and not collective.only_under:
        return collective.reportable and not pins.excludes(
            trace, collective.site, ["accelerate"], accelerate.SAVE_WAITS_SINCE
        )
    return collective.reportable


def _can_happen(split: Split, collective: Collective) -> bool:
    """False if another test on the way may keep multi-process runs, or these ranks, from the collective."""
    before = set(split.context.conditions())
    own = [each for each in collective.context.conditions() if each.frame is split.frame]
    if contradict(own, (each for each in before if each.frame is split.frame)):
        return False
    for condition in collective.context.conditions():
        if condition in before:
            break
        is_unknown = not isinstance(condition.value, (Likely, RankTest))
        if is_unknown and condition.site != split.site and may_choose_parallelism(uses_of(condition.site)):
            return False
    guard = split.context.guard
    return guard is None or guard.main is not True


def _first_of_each_call(found: list[Collective], split: Split) -> list[Collective]:
    calls = {(each.through or (each.site,))[0]: each for each in reversed(found)}
    ordered = list(reversed(calls.values()))
    return sorted(ordered, key=found.index)[:1] if split.exit or split.test.cause else ordered


def _report(
    split: Split, side: bool | None, ranks: frozenset[int] | None, collective: Collective, fate: Fate
) -> Report:
    site, test = (collective.through or (collective.site,))[0], split.test
    who = {True: "the main process", False: "the other ranks", None: "some ranks"}[side]
    if side is not None and ranks and len(ranks if side else FIRST_RANKS - ranks) > 1:
        who = "some ranks"
    answers = [_performed(split, not side, collective)] if side is not None and not split.is_possible else []
    answers += [_performed(split, sorted(FIRST_RANKS - ranks), collective)] if ranks else []
    jump = break_before(split, site, fate)
    related: list[Pointer] = [(split.site, "differs between ranks")]
    related.append((site, "the other ranks wait here") if jump else (split.exit_site, "only some ranks leave here"))
    if test.cause is not None:
        related.append((test.cause.site, CAUSES[test.cause.trait]))
    related += [(each, "reached through this call") for each in collective.through[1:3]]
    related += [] if jump and collective.site == site else [(collective.site, "the collective")]
    if collective.wrap is not None:
        related.append((collective.wrap.site, "wrapped here"))
    return Report(
        severity(split, collective, fate),
        jump or site,
        message(split, who, site, collective, fate),
        remedy(split, collective),
        related,
        rests_on=[test],
        reached_by=[split.context, collective.context],
        unless=tuple(answers),
    )
