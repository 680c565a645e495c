"""Every rank opens a run of its own in an experiment tracker."""

from gpulint.analysis.domain.events.files import RunOpened
from gpulint.analysis.domain.variation import depends_on_rank
from gpulint.analysis.guesses.ranks import names_rank
from gpulint.analysis.queries.ranks.processes import Ranks
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.others import TRACKER_SETTINGS, TRACKER_VARIABLES
from gpulint.rules.ranks.files import users
from gpulint.rules.support.reporting import NOTE, Report, Results
from gpulint.semantic.scopes import uses_of


def check(trace: Trace) -> Results:
    for opened in trace.events(RunOpened):
        group = users.group_at(trace, opened)
        if group is None or opened.context.guard is not None or opened.context.fallback or _is_meant(trace, opened):
            continue
        if trace.once(Ranks).are_several(opened) and not users.may_be_kept_from_some_ranks(trace, opened):
            yield Report(
                NOTE,
                opened.site,
                f"{opened.site.quote} runs on every rank, so one job shows up as a run for each of them",
                "Open the run, and log to it, on the main process only; or give the ranks' runs one `group`",
                [users.Crowd(group.site)],
                reached_by=[opened.context],
            )


def _is_meant(trace: Trace, opened: RunOpened) -> bool:
    """The runs may be grouped, named after their ranks, or switched off on all ranks but one."""
    call = opened.call
    if call.open or not TRACKER_SETTINGS.isdisjoint(call.keywords) or trace.mentions(*TRACKER_VARIABLES):
        return True
    return (
        trace.launched.groups_runs
        or names_rank(uses_of(opened.site))
        or depends_on_rank(value for name, value in call.keywords.items() if name != "config")
    )
