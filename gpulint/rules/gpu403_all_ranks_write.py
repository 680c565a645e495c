"""Several processes write one file."""

import re

from gpulint.analysis import questions
from gpulint.analysis.events import Saved
from gpulint.analysis.marks import history
from gpulint.analysis.sites import Site
from gpulint.analysis.state import Condition
from gpulint.analysis.strings import is_text, template_of
from gpulint.analysis.trace import Trace
from gpulint.analysis.traits import Trait
from gpulint.analysis.values import Const, Likely, RankTest
from gpulint.knowledge import conventions
from gpulint.knowledge.distributed import Scope
from gpulint.rules.reporting import ERROR, NOTE, Report, Results, calls_to

_ALREADY_THERE = re.compile(r"not [\w.()/ ]*(exists|isfile|is_file)\(")


def check(trace: Trace) -> Results:
    for saved in trace.events(Saved):
        site, guard = saved.site, saved.context.guard
        traits = {mark.trait for mark in history([saved.path])}
        if saved.context.fallback or Trait.RANKED in traits or not _is_one_file(saved):
            continue
        if "rank" in site.text or any(map(questions.is_data_pipeline, list(saved.frame.stack())[:2])):
            continue
        if guard is None and saved.group and Trait.CLOCK not in traits and not _may_single_out_a_rank(saved):
            yield Report(
                ERROR,
                site,
                f"{site.quote} runs on every rank, so they all write one file at once and can corrupt it",
                f"Write on the main process only, under `if {_main_test(saved)}:`, or put the rank in the path",
                [(saved.group.site, "one of several processes"), *calls_to(saved.frame, site, saved.group.site)],
            )
        elif guard is not None and (test := _once_per_machine(saved)) is not None:
            yield Report(
                NOTE,
                site,
                f"{site.quote} runs once on each machine, so on a shared disk several processes write one file",
                "Test the job-wide rank, unless each machine has a disk of its own",
                [(test, "tests the local rank")],
            )


def _main_test(saved: Saved) -> str:
    uses_accelerate = saved.group is not None and "Accelerator" in saved.group.site.text
    return "accelerator.is_main_process" if uses_accelerate else "dist.get_rank() == 0"


def _is_one_file(saved: Saved) -> bool:
    """A name that is computed in an unknown way may differ between ranks."""
    path = saved.path
    if path.marked(Trait.OWN_DATA):
        return False
    file_name = template_of(path).rpartition("/")[2]
    around = saved.site.text + saved.frame.name
    if "{}" not in file_name or conventions.LOCAL_COPY.search(around):
        return "{}" not in file_name
    is_option = file_name == "{}" and bool(path.marked(Trait.OPTION)) and not is_text(path)
    return is_option or conventions.CHECKPOINT.search(around + file_name) is not None


def _may_single_out_a_rank(saved: Saved) -> bool:
    return any(_is_about_ranks(each) for each in saved.context.conditions() if not each.by_raising)


def _is_about_ranks(condition: Condition) -> bool:
    test = condition.value
    if isinstance(test, (Const, Likely, RankTest)):
        return isinstance(test, RankTest) and test.cause is None
    if _ALREADY_THERE.search(condition.site.text):
        return True  # a cache that one rank may fill while the others wait
    return bool(test.marked(Trait.RANKED) or conventions.RANK_WORDS.search(condition.site.text))


def _once_per_machine(saved: Saved) -> Site | None:
    tests = [each for each in saved.context.conditions() if isinstance(each.value, RankTest) and not each.value.cause]
    guard = saved.context.guard
    assert guard is not None
    if guard.main is not True or any(getattr(each.value, "scope", None) is not Scope.LOCAL for each in tests):
        return None
    # Downloads and caches are often meant to be on each machine's own disk.
    is_result = not conventions.LOCAL_COPY.search(saved.site.text + saved.frame.name)
    return guard.site if guard.scope is Scope.LOCAL and is_result else None
