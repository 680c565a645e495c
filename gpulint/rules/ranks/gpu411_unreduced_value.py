"""One rank's own value stands for that of all."""

import posixpath
from collections.abc import Iterator
from functools import partial

from gpulint.analysis.domain.events.base import Event, Milestone
from gpulint.analysis.domain.events.data import Iteration, PreparedIteration
from gpulint.analysis.domain.events.files import Access, PathUsed, Saved
from gpulint.analysis.domain.events.models import WeightOverwritten
from gpulint.analysis.domain.events.training import Backward, Compared, Shown, Stepped
from gpulint.analysis.domain.events.wrappers import Wrapped
from gpulint.analysis.domain.marks import history
from gpulint.analysis.domain.objects import Instance
from gpulint.analysis.domain.strings import template_of
from gpulint.analysis.domain.traits import Marks, Trait
from gpulint.analysis.guesses import names
from gpulint.analysis.guesses.data import names_evaluation, names_training
from gpulint.analysis.guesses.variation import names_best, names_score, only_shows
from gpulint.analysis.queries.optimizers import family_of, may_average_by_hand
from gpulint.analysis.queries.ranks.variation import exchanges_between, may_share_rates, shares_in
from gpulint.analysis.queries.trace import Trace, between
from gpulint.rules.ranks.lightning import logged_scores
from gpulint.rules.support.reporting import ERROR, NOTE, WARNING, Premise, Report, Results
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import uses_of
from gpulint.semantic.uses import Uses
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

PREMISE = Premise.SEVERAL_RANKS
_HELP = "Sum or average it over the ranks with `all_reduce` first"
_MESSAGES = (nodes.FormattedText, nodes.DictDisplay)
_SHARE = "over this rank's share of the data"


def check(trace: Trace) -> Results:
    reported: set[Site] = set()
    for uses, report in (
        (_scheduler_steps(trace), _steers),
        (_checkpoint_choices(trace), partial(_decides, "picks the best model")),
        (_score_choices(trace), partial(_decides, "decides which score counts as the best")),
        (_scores(trace), _is_shown),
    ):
        for use, marks in uses:
            loop = _unreduced_loop(trace, use, marks)
            if loop is not None and loop.site not in reported and (isinstance(use, Stepped) or _evaluates(loop)):
                reported.add(loop.site)
                yield report(use, loop)
    yield from logged_scores.check(trace)
    for write in trace.events(WeightOverwritten):
        yield from _moves_weight(trace, write)


def _moves_weight(trace: Trace, write: WeightOverwritten) -> Results:
    if write.context.fallback or Milestone.ALONE in write.process or not shares_in(trace, write.marks):
        return
    wraps = [each for each in trace.events(Wrapped) if write.layer in family_of(each.wrap.inner)]
    if not wraps or not all(each.serial < write.serial and each.wrap.strategy.needs_every_gradient for each in wraps):
        return
    if not exchanges_between(trace, wraps[-1].serial) and not may_average_by_hand(trace):
        yield Report(
            WARNING,
            write.site,
            f"{write.site.quote} changes a weight by each rank's own data, and DDP averages nothing but gradients, so "
            "the ranks drift apart",
            _HELP,
            [(wraps[-1].site, "wrapped here")],
            reached_by=[write.context],
        )


def _scheduler_steps(trace: Trace) -> list[tuple[Event, Marks]]:
    steps = (each for each in trace.events(Stepped) if each.call.values and each.context.guard is None)
    steered = [each for each in steps if _follows_metric(each)]
    if not steered or may_share_rates(trace):
        return []
    return [(each, history(each.call.values)) for each in steered]


def _follows_metric(step: Stepped) -> bool:
    if isinstance(step.receiver, Instance):
        return step.receiver.library.endswith(".ReduceLROnPlateau")
    return names.is_scheduler(nodes.last_name(step.site.receiver)) and names_score(uses_of(step.site))


def _checkpoint_choices(trace: Trace) -> list[tuple[Event, Marks]]:
    """The comparisons that decide whether a checkpoint is written."""
    tests = [each.site for saved in trace.events(Saved) for each in saved.context.conditions() if each.holds]
    return [(each, each.marks) for each in trace.events(Compared) if any(test.holds(each.site) for test in tests)]


def _score_choices(trace: Trace) -> list[tuple[Event, Marks]]:
    found = (each for each in trace.events(Compared) if _meets_best(each))
    return [(each, each.marks) for each in found if not _is_own_record(trace, each)]


def _is_own_record(trace: Trace, compared: Compared) -> bool:
    """Every rank keeps a best of its own in local variables, and does nothing with it but print it."""
    branch = compared.site.statement
    if compared.context.guard is not None or not isinstance(branch, nodes.If):
        return False
    steps = [*branch.body, *branch.otherwise]
    targets = [target for each in steps if isinstance(each, nodes.Assign) for target in each.targets]
    kept = [each.id for each in targets if isinstance(each, nodes.Name) and each.id not in compared.frame.declared]
    rest = (each for each in steps if not isinstance(each, nodes.Assign))
    if len(kept) < len(targets) or not all(
        isinstance(each, nodes.Evaluate) and only_shows(each.value) for each in rest
    ):
        return False
    found = occurrences_in(compared.site.function_or_module)
    reads = [use for name in kept for use in found.names(name) if not found.assignment_to(use)]
    for_all = [each.site for each in trace.events(Shown) if each.by_framework or each.context.guard]
    return all(
        branch.test in found.ancestors(use)
        or (
            any(map(only_shows, found.ancestors(use)))
            and not any(each.holds(compared.site.at(use)) for each in for_all)
        )
        for use in reads
    )


def _meets_best(compared: Compared) -> bool:
    """The best score so far, and no fixed limit, is on the other side."""
    node, uses = compared.site.node, uses_of(compared.site)
    has_limit = isinstance(node, nodes.Compare) and any(isinstance(each, nodes.Constant) for each in node.operands)
    return names_best(uses) and not has_limit


def _scores(trace: Trace) -> list[tuple[Event, Marks]]:
    """What the main process shows as the result. A line that each rank prints with its number is its own."""
    shown = (
        each for each in trace.events(Shown) if each.by_framework or (each.context.guard and each.context.guard.main)
    )
    unranked = (each for each in shown if all(mark.trait is not Trait.RANKED for mark in each.marks))
    scores = (each for each in unranked if any(map(names_score, _spelled(each.site))))
    return [(each, each.marks) for each in scores if not _logs_training(trace, each)]


def _logs_training(trace: Trace, shown: Shown) -> bool:
    """No pass over the data lies between a backward pass and this, so it shows that step's loss."""
    passes = [each for each in between(trace.events(Backward), -1, shown.serial) if each.process is shown.process]
    if not passes:
        return False
    return not any(
        between(trace.events(kind), passes[-1].serial, shown.serial) for kind in (Iteration, PreparedIteration)
    )


def _spelled(shown: Site) -> Iterator[Uses]:
    """The call, and what the function has put into a message or dict that it is handed."""
    yield uses_of(shown)
    found = occurrences_in(shown.function_or_module)
    for argument in getattr(shown.node, "arguments", ()):
        for use in found.names(argument.id) if isinstance(argument, nodes.Name) else ():
            store = found.assignment_to(found.with_indices(use)) if use.start < shown.node.start else None
            if store is not None and (found.with_indices(use) is not use or isinstance(store.value, _MESSAGES)):
                yield uses_of(shown.at(store))


def _unreduced_loop(trace: Trace, use: Event, marks: Marks) -> Iteration | None:
    """The finished loop over a rank's share of the data that the value comes from, if ranks exchanged nothing since."""
    shares = shares_in(trace, marks)
    if not shares or use.context.fallback or Milestone.ALONE in use.process:
        return None
    loops = [each for each in between(trace.events(Iteration), -1, use.serial) if each.process is use.process]
    loop = next((each for each in reversed(loops) if getattr(each.loader, "site", None) in shares), None)
    if loop is None:
        sources = {mark.site for mark in marks if mark.trait is Trait.PREPARED_BATCH}
        prepared = reversed(between(trace.events(PreparedIteration), -1, use.serial))
        loop = next((each for each in prepared if each.site in sources and each.process is use.process), None)
    if loop is None or loop.context.guard is not None or any(each.exchanges_values for each in loop.collectives):
        return None
    return None if exchanges_between(trace, loop.serial, use.serial) or _shares_by_files(trace, loop, use) else loop


def _shares_by_files(trace: Trace, loop: Iteration, use: Event) -> bool:
    """Each rank writes its part to a file of its own, and such files are read afterwards."""
    uses = between(trace.events(PathUsed), loop.serial, use.serial)
    parts = [each for each in uses if each.access is Access.WRITE and each.path.marked(Trait.RANKED)]
    reads = [each for each in uses if each.access is Access.READ]
    return any(each.serial > part.serial and _suffix(each) in ("", _suffix(part)) for part in parts for each in reads)


def _suffix(use: PathUsed) -> str:
    return posixpath.splitext(template_of(use.path))[1]


def _evaluates(loop: Iteration) -> bool:
    assert isinstance(loop.site.node, nodes.Loop)
    subject = uses_of(loop.site.at(loop.site.node.subject))
    is_named_so = names_evaluation(subject, loop.frame.name)
    return (
        not loop.trains and (loop.context.no_grad or is_named_so) and not (names_training(subject) and not is_named_so)
    )


def _steers(use: Event, loop: Iteration) -> Report:
    message = f"{use.site.quote} gets each rank's own value, so the ranks' learning rates and weights drift apart"
    is_known = isinstance(use, Stepped) and isinstance(use.receiver, Instance)
    return Report(
        ERROR if is_known else WARNING,
        use.site,
        message,
        _HELP,
        [(loop.site, _SHARE)],
        reached_by=[use.context],
        rests_on_absence=True,
    )


def _decides(what: str, use: Event, loop: Iteration) -> Report:
    message = f"{use.site.quote} {what} by one rank's share of the validation data alone"
    severity = NOTE if _may_return_nothing(loop) else WARNING
    return Report(severity, use.site, message, _help(use), [(loop.site, _SHARE)], reached_by=[use.context])


def _may_return_nothing(loop: Iteration) -> bool:
    """The evaluation ends in `metrics.get(key)`, with a key that its module spells nowhere else."""
    last = loop.frame.function_or_module.body[-1]
    call = last.value if isinstance(last, nodes.Return) else None
    if not isinstance(call, nodes.Call) or nodes.last_name(call) != "get" or not call.arguments:
        return False
    key = call.arguments[0]
    others = (each for each in occurrences_in(loop.site.module).parents if each is not key)
    return isinstance(key, nodes.Constant) and not any(
        isinstance(each, nodes.Constant) and each.value == key.value for each in others
    )


def _is_shown(use: Event, loop: Iteration) -> Report:
    """A logger serves other callers too, so the place to change is the call of it that follows the loop."""
    around_loop = list(loop.frame.stack())
    calls = (each.call_site for each in use.frame.stack() if each not in around_loop and each.caller in around_loop)
    site = next((each for each in calls if each and each.module is not use.site.module), use.site)
    message = f"{site.quote} reports a score from the main process's share of the validation data alone"
    related = [(loop.site, _SHARE), (use.site, "shown here")]
    return Report(WARNING, site, message, _help(use), related, reached_by=[use.context])


def _help(use: Event) -> str:
    """A collective on the line itself would hang."""
    return _HELP if use.context.guard is None else f"{_HELP}, on every rank and before the test of the rank"
