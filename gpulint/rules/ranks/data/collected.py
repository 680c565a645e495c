"""Data that a rank collects while it trains, such as rollouts, and that is therefore its own."""

from gpulint.analysis.domain.events.data import Constructed
from gpulint.analysis.domain.events.wrappers import Wrapped
from gpulint.analysis.queries.callers import calls_of
from gpulint.analysis.queries.trace import Trace
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def is_collected_in_training(trace: Trace, loader: Constructed) -> bool:
    """After the wrapping, a loop fills a list and hands it to the call that makes the loader."""
    if not any(each.serial < loader.serial for each in trace.events(Wrapped)):
        return False
    entries = (each.function for each in loader.frame.stack() if each.is_entry and each.function)
    unfollowed = [call for each in entries for call in calls_of(trace, each) or ()]
    return any(map(_is_given_what_loop_fills, [*loader.way_there, *unfollowed]))


def _is_given_what_loop_fills(call: Site) -> bool:
    loop = next((each for each in call.around if isinstance(each, nodes.Loop)), None)
    if loop is None:
        return False
    found = occurrences_in(loop)
    return any(
        found.member_of(each) in ("append", "extend") and each.start < call.node.start
        for word in uses_of(call).words
        for each in found.names(word)
    )
