"""For GPU303: a process's rank on its machine is given as its rank in a job on several."""

from gpulint.analysis.domain.events.base import Event
from gpulint.analysis.domain.events.data import Constructed
from gpulint.analysis.domain.events.ranks import GroupStarted
from gpulint.analysis.domain.objects import Invocation
from gpulint.analysis.domain.values import Count, Rank, is_none
from gpulint.analysis.guesses.ranks import counts_machines
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.torch.data import DISTRIBUTED_SAMPLER
from gpulint.libraries.torch.distributed import RankScope
from gpulint.rules.support.reporting import WARNING, Report, Results
from gpulint.semantic.scopes import uses_of


def local_rank_for_job(trace: Trace) -> Results:
    if not trace.launched.on_several_machines:
        return
    starts = [each for each in trace.events(GroupStarted) if _gives_local_rank(each, each.call, 4)]
    for start in starts:
        yield _report(start, start.call, 4, "each machine claims the same ranks, and the group never forms")
    for made in trace.events(Constructed) if not starts else ():
        if made.instance.library == DISTRIBUTED_SAMPLER and _gives_local_rank(made, made.call, 2):
            count = made.call.get(1, "num_replicas")
            counts_job = isinstance(count, Count) and count.sure and not count.of_gpus
            if is_none(count) or (counts_job and not trace.mentions("LOCAL_WORLD_SIZE")):
                yield _report(made, made.call, 2, "all machines read the same shares, and the others are never read")


def _gives_local_rank(event: Event, call: Invocation, position: int) -> bool:
    rank = call.get(position, "rank")
    if not isinstance(rank, Rank) or rank.scope is not RankScope.LOCAL or event.context.fallback:
        return False
    if rank.is_guessed and event.context.is_assumed:
        return False
    return not any(counts_machines(uses_of(each.site)) for each in event.context.conditions())


def _report(event: Event, call: Invocation, position: int, harm: str) -> Report:
    site = call.site_of(position, "rank")
    return Report(
        WARNING,
        site,
        f"{site.quote} is the rank on one machine, but the program is launched on several, so {harm}",
        "Pass the job-wide rank, or leave `rank` out",
        reached_by=[event.context],
    )
