"""The part of GPU406 for a counter that only the main process moves, and that decides how every rank trains."""

from collections.abc import Iterator

from gpulint.analysis.domain.events.base import Event
from gpulint.analysis.domain.events.ranks import Exchanged, Split
from gpulint.analysis.domain.events.training import Stepped
from gpulint.analysis.domain.events.wrappers import WrapperCall
from gpulint.analysis.queries.trace import Trace
from gpulint.rules.support.reporting import WARNING, Report, Results
from gpulint.semantic.local.bindings import targets_named, values_of
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def check(trace: Trace) -> Results:
    for split in trace.events(Split):
        test, context = split.test, split.context
        if not (test.main and test.always_splits and context.loops) or test.cause or context.guard is not None:
            continue
        for update, loop in _only_updates(split):
            if _may_be_exchanged(trace, split.site.at(update.target), loop):
                continue
            for use, steering in _steered_by(trace, split, nodes.last_name(update.target), loop):
                site = split.site.at(update)
                yield Report(
                    WARNING,
                    site,
                    f"{site.quote} runs on the main process only, but every rank tests that counter, so they train "
                    "differently",
                    "Update it on every rank",
                    [(split.site, "holds on the main process alone"), (steering, "every rank tests it here")],
                    rests_on=[test],
                    reached_by=[context, use.context],
                )
                break


def _only_updates(split: Split) -> Iterator[tuple[nodes.Update, Site]]:
    """Those in the main process's branch whose variable nothing else in the outermost loop binds, with that loop."""
    around = split.site.around
    branch, loop = around[-1], next((each for each in around if isinstance(each, nodes.Loop)), None)
    if not isinstance(branch, nodes.If) or branch.test is not split.site.node or loop is None:
        return
    for each in nodes.statements_in_scope(branch.body):
        if not isinstance(each, nodes.Update) or not isinstance(each.value, nodes.Constant):
            continue
        if targets_named(occurrences_in(loop), nodes.last_name(each.target)) == [each.target]:
            yield each, split.site.at(loop)


def _may_be_exchanged(trace: Trace, counter: Site, loop: Site) -> bool:
    """A collective in the loop may overwrite it in place. A tensor may get there under another name."""
    places = (place for each in trace.events(Exchanged) for place in each.way_there)
    exchanges = list(filter(loop.holds, places))
    if any(occurrences_in(each.node).names(nodes.last_name(counter.node)) for each in exchanges):
        return True
    values = (counter.at(each) for each in values_of(counter) if each is not None)
    return bool(exchanges) and any(call.startswith("torch.") for each in values for call in uses_of(each).calls)


def _steered_by(trace: Trace, split: Split, name: str, loop: Site) -> Iterator[tuple[Event, Site]]:
    """Each forward pass or step of all ranks under a test of the counter. A test that makes them hang is GPU401's."""
    hanging = {each.site for each in trace.events(Split) if len(each.passing) != len(each.failing)}
    for use in (*trace.events(WrapperCall), *trace.events(Stepped)):
        for each in use.context.conditions() if use.context.guard is None and not use.context.fallback else ():
            is_own = each.frame is split.frame and loop.holds(each.site) and not each.left_behind
            if is_own and each.site not in hanging and occurrences_in(each.site.node).names(name):
                yield use, each.site
