"""Something that every rank needs is set, loaded or stepped on some ranks only."""

from gpulint.analysis.domain.answers import are_among
from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.events.models import StateLoaded
from gpulint.analysis.domain.events.ranks import AbsentUsed, Split
from gpulint.analysis.domain.frames import Function
from gpulint.analysis.domain.sharding import is_optimizer
from gpulint.analysis.domain.values import Condition, Const, Happened, Likely, RankTest
from gpulint.analysis.guesses.conditions import may_single_out_a_rank
from gpulint.analysis.guesses.ranks import reads_process_rank
from gpulint.analysis.queries.callers import calls_of
from gpulint.analysis.queries.placements import call_path
from gpulint.analysis.queries.ranks.alone import never_joins_a_group
from gpulint.analysis.queries.ranks.fields import tests_ranked_field
from gpulint.analysis.queries.ranks.processes import Ranks
from gpulint.analysis.queries.ranks.variation import may_part_ranks
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.python import TYPE_TESTS
from gpulint.libraries.torch.distributed import RANK_VARIABLES
from gpulint.rules.ranks.files.own_names import named_apart
from gpulint.rules.ranks.lightning import prepared_data
from gpulint.rules.ranks.rank_only import counters, unopened_runs, updates
from gpulint.rules.support.reporting import ERROR, NOTE, WARNING, Pointer, Premise, Report, Results
from gpulint.semantic.scopes import uses_in, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

PREMISE = Premise.SEVERAL_RANKS
_MOST_OTHER_USES = 6
_PLAIN_CALLS = ("len", "int", "bool", "get", "exists", "isfile", "isdir")


def check(trace: Trace) -> Results:
    if trace.launched.only_on_one_rank:
        return
    by_test: dict[Site, tuple[RankTest, dict[Site, AbsentUsed]]] = {}
    for use in trace.events(AbsentUsed):
        test = use.value.present_if
        if test is not None and _crashes_elsewhere(trace, use, test):
            by_test.setdefault(test.site, (test, {}))[1].setdefault(use.site, use)
    yield from (_absent(trace, test, *uses.values()) for test, uses in by_test.values())
    yield from updates.check(trace)
    yield from counters.check(trace)
    yield from unopened_runs.check(trace)
    yield from named_apart(trace)
    yield from prepared_data.check(trace)


def _crashes_elsewhere(trace: Trace, use: AbsentUsed, test: RankTest) -> bool:
    context = use.context
    if not test.main or Milestone.ALONE in use.process:
        return False
    if not test.always_splits and not _ignores_option(trace, use, test):
        return False
    if context.fallback or context.guard is not None or may_part_ranks(context):
        return False
    if any(context.catches(each) for each in (UnboundLocalError, AttributeError, TypeError)):
        return False
    if any(_may_look_for_it(each, use) for each in _further_tests(trace, use, test)):
        return False
    if tests_ranked_field(trace.project, context):
        return False
    # A method without a caller in sight may be meant for the main process, unless it trains or resumes the training.
    entry = next((each for each in use.frame.stack() if each.is_entry), None)
    if entry is not None and entry.function is not None and _is_called_on_one_rank(trace, entry.function):
        return False
    tested_here = any(each.function and each.function.site.holds(test.site) for each in use.frame.stack())
    if entry is None or tested_here or Milestone.TRAINED in use.process or Milestone.TESTED_RANK in use.process:
        return True
    return any(entry in each.frame.stack() and _resumes(each) for each in trace.events(StateLoaded))


def _resumes(load: StateLoaded) -> bool:
    """Each rank has an optimizer of its own, so each must restore it."""
    return load.context.guard is None and is_optimizer(load.target)


def _is_called_on_one_rank(trace: Trace, function: Function) -> bool:
    """Each call of it in the project stands under what may be a test of the rank."""
    calls = calls_of(trace, function)
    return bool(calls) and all(
        any(type(each) is nodes.If and may_single_out_a_rank(uses_of(call.at(each.test))) for each in call.around)
        for call in calls or ()
    )


def _ignores_option(trace: Trace, use: AbsentUsed, test: RankTest) -> bool:
    """It is bound under `not option or rank == 0`, and no further test keeps the runs with that option from the use."""
    if not use.value.is_unbound:
        return False
    split = _split_at(trace, use, test)
    if split is None or not isinstance(whole := split.site.node, nodes.Logical):
        return False
    setting = whole.right if split.site.at(whole.left).holds(test.site) else whole.left
    setting = setting.operand if isinstance(setting, nodes.Unary) else setting
    if not nodes.dotted(setting):
        return False
    option = nodes.last_name(setting)
    asked = (each for each in use.context.conditions() if not isinstance(each.value, Likely))
    checks = (each for each in asked if not each.by_raising or option in uses_of(each.site).words)
    return are_among(checks, split.context.conditions())


def _split_at(trace: Trace, use: AbsentUsed, test: RankTest) -> Split | None:
    return next((each for each in trace.events(Split) if each.frame is use.frame and each.site.holds(test.site)), None)


def _further_tests(trace: Trace, use: AbsentUsed, test: RankTest) -> list[Condition]:
    """A test that came before the ranks parted cannot have asked what only some of them then set."""
    splits = (each for each in trace.events(Split) if each.frame is use.frame and each.test.site == test.site)
    split = next(splits, None) if use.value.is_unbound else None
    earlier = list(split.context.conditions()) if split else []
    return [each for each in use.context.conditions() if not each.by_raising and each not in earlier]


def _may_look_for_it(condition: Condition, use: AbsentUsed) -> bool:
    """A test whose answer is unknown may stand for "it exists", by its name or through a helper."""
    if isinstance(condition.value, (Const, Likely)):
        return False
    uses = uses_of(condition.site)
    is_about_it = nodes.last_name(use.site.node) in uses.words | uses.strings or not uses.words.isdisjoint(TYPE_TESTS)
    return is_about_it or not uses.called.issubset(_PLAIN_CALLS)


def _absent(trace: Trace, test: RankTest, use: AbsentUsed, *others: AbsentUsed) -> Report:
    site = use.site
    related: list[Pointer] = [(test.site, "holds on the main process alone"), *_calls_since_test(use, test)]
    for other in others[:_MOST_OTHER_USES]:
        related += [(other.site, "every rank gets here too"), *_calls_since_test(other, test)[-1:]]
    what = "is set only" if use.value.is_unbound else "is None except"
    when = "" if test.always_splits else " under one value of an option"
    # A rank from the environment shows that a launcher is expected.
    may_be_alone = not trace.mentions(*RANK_VARIABLES) and never_joins_a_group(trace, use)
    return Report(
        NOTE
        if may_be_alone or _only_helper_expects_ranks(trace, use, test)
        else ERROR
        if test.always_splits
        else WARNING,
        site,
        f"{site.quote} {what} on the main process{when}, but every rank uses it here, so the others crash",
        "Set it on every rank or broadcast it; if only the main process needs this line, put it under the same test",
        related,
        rests_on=[test],
        reached_by=[use.context],
    )


def _calls_since_test(use: AbsentUsed, test: RankTest) -> list[Pointer]:
    """Where the use lies in a helper, the guard often belongs around a call of it."""
    is_apart = use.site.function_or_module is not test.site.function_or_module
    return [(each, "reached through this call") for each in call_path(use.frame) if is_apart]


def _only_helper_expects_ranks(trace: Trace, use: AbsentUsed, test: RankTest) -> bool:
    """Another module's test of the rank serves its other callers too, so it does not show how this one is run."""
    if test.site.module in (use.site.module, trace.module) or reads_process_rank(uses_in(use.site.module)):
        return False
    starts = (use.process.get(each) for each in (Milestone.GROUP, Milestone.FRAMEWORK))
    if any(isinstance(each, Happened) and each.site.module in (use.site.module, trace.module) for each in starts):
        return False
    return not Ranks(trace).are_several(use)
