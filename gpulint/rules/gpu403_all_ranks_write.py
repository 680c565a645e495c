"""Several processes write one file."""

from gpulint.analysis.events import Saved
from gpulint.analysis.marks import history
from gpulint.analysis.trace import Trace
from gpulint.analysis.values import Likely, RankTest, Site, Trait
from gpulint.knowledge import conventions
from gpulint.knowledge.distributed import Scope
from gpulint.rules.reporting import ERROR, NOTE, Report, Results, calls_to

_PER_PROCESS = (Trait.RANKED, Trait.CLOCK)


def check(trace: Trace) -> Results:
    for saved in trace.events(Saved):
        site, guard = saved.site, saved.context.guard
        if saved.context.fallback or any(mark.trait in _PER_PROCESS for mark in history([saved.path])):
            continue
        if "rank" in site.text or "Dataset" in (saved.frame.owner.name if saved.frame.owner else ""):
            continue
        if guard is None and saved.group is not None and not _may_single_out_a_rank(saved):
            yield Report(
                ERROR,
                site,
                f"{site.quote} runs on every rank, so they all write one file at once and can corrupt it",
                "Write on the main process only, under `if dist.get_rank() == 0:`, or put the rank in the path",
                [(saved.group.site, "several processes from here on"), *calls_to(saved.frame, site, saved.group.site)],
            )
        elif guard is not None and (test := _once_per_machine(saved)) is not None:
            yield Report(
                NOTE,
                site,
                f"{site.quote} runs once on each machine, so on a shared disk several processes write one file",
                "Test the job-wide rank, unless each machine has a disk of its own",
                [(test, "tests the local rank")],
            )


def _may_single_out_a_rank(saved: Saved) -> bool:
    for condition in saved.context.conditions():
        value = condition.value
        if isinstance(value, RankTest) and value.cause is None and not condition.by_raising:
            return True
        if not isinstance(value, (Likely, RankTest)) and not condition.by_raising:
            if value.marked(Trait.RANKED) or conventions.RANK_WORDS.search(condition.site.text):
                return True
    return False


def _once_per_machine(saved: Saved) -> Site | None:
    tests = [each for each in saved.context.conditions() if isinstance(each.value, RankTest) and not each.value.cause]
    guard = saved.context.guard
    assert guard is not None
    if guard.main is not True or any(getattr(each.value, "scope", None) is not Scope.LOCAL for each in tests):
        return None
    is_checkpoint = saved.content is not None and conventions.CHECKPOINT.search(saved.site.text + saved.frame.name)
    return guard.site if guard.scope is Scope.LOCAL and is_checkpoint else None
