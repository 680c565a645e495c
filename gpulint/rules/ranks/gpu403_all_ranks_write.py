"""Several processes write, create or remove one path."""

from collections.abc import Sequence

from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.events.files import PathUsed, Saved
from gpulint.analysis.domain.events.ranks import FrameworkGather
from gpulint.analysis.domain.events.wrappers import Wrapped
from gpulint.analysis.domain.models import is_module
from gpulint.analysis.domain.objects import Weights
from gpulint.analysis.domain.strings import is_text, pieces_of, template_of
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import RankTest, contents_of
from gpulint.analysis.guesses import files, names
from gpulint.analysis.guesses.ranks import names_rank
from gpulint.analysis.queries.placements import is_data_pipeline
from gpulint.analysis.queries.ranks import paths
from gpulint.analysis.queries.trace import Trace
from gpulint.diagnostics import Severity
from gpulint.libraries import transformers
from gpulint.libraries.names import last_part
from gpulint.libraries.python import PICTURE_WRITERS, WRITING_METHODS
from gpulint.libraries.torch.distributed import RankScope
from gpulint.rules.outcome import EACH_CALLER
from gpulint.rules.ranks.files import users
from gpulint.rules.ranks.files.changes import clashing_changes
from gpulint.rules.ranks.files.guarding import guard_write
from gpulint.rules.support import pins
from gpulint.rules.support.reporting import ERROR, NOTE, WARNING, Pointer, Premise, Report, Results, calls_to
from gpulint.semantic.scopes import name_at, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

PREMISE = Premise.SEVERAL_RANKS
_WEIGHT_WRITERS = ("torch.save", "safetensors.torch.save_file", "safetensors.torch.save_model")
_MOST_CALLERS = 9


def check(trace: Trace) -> Results:
    writes: dict[Site, list[tuple[Saved, users.Crowd]]] = {}
    for saved in trace.events(Saved):
        site, guard = saved.site, saved.context.guard
        if saved.context.fallback or paths.differs_between_ranks(saved.path) or not _is_one_file(trace, saved):
            continue
        if names_rank(uses_of(site)) or _may_be_cache(saved):
            continue
        if saved.api == transformers.SAVER and _saves_on_one_rank(trace, saved):
            continue
        if guard is None and not _may_single_out_a_rank(saved):
            if (crowd := users.crowd_at(trace, saved)) is not None and _may_clash(saved):
                writes.setdefault(site, []).append((saved, crowd))
        elif guard is not None and (test := _once_per_machine(saved, guard)) is not None:
            yield Report(
                NOTE,
                site,
                f"{site.quote} runs once on each machine, so on a shared disk several processes write one file",
                "Test the job-wide rank, unless each machine has a disk of its own",
                [(test, "tests the local rank")],
            )
    reported: set[Site] = set()
    for site, runs in writes.items():
        # Each caller needs the guard, unless the writer gets it.
        callers = [(each, EACH_CALLER) for saved, crowd in runs for each, _ in calls_to(saved.frame, site, crowd.site)]
        for saved, crowd in runs:
            report = _every_rank_writes(trace, saved, crowd, callers[:_MOST_CALLERS])
            reported.update([site] if report.severity is not NOTE else [])
            yield report
    yield from clashing_changes(trace, [each for each in trace.events(PathUsed) if each.site in reported])


def _every_rank_writes(trace: Trace, saved: Saved, crowd: users.Crowd, callers: Sequence[Pointer]) -> Report:
    site, is_timed = saved.site, paths.holds_time(saved.path)
    test = "accelerator.is_main_process" if name_at(crowd.site) == "Accelerator" else "dist.get_rank() == 0"
    otherwise = ", or leave a copy each if their clocks differ" if is_timed else " and can corrupt it"
    return Report(
        _severity(trace, saved) if _is_a_job(trace, saved, crowd) and not is_timed else NOTE,
        site,
        f"{site.quote} runs on every rank, so they all write one file at once{otherwise}",
        f"Write on the main process only, under `if {test}:`, or put the rank in the path",
        [crowd, *callers],
        guard_write(trace, saved),
        reached_by=[saved.context],
    )


def _may_clash(saved: Saved) -> bool:
    """A folder that is named after the time may be meant to be each rank's own."""
    parts = pieces_of(saved.path)
    timed = next((position for position, each in enumerate(parts) if paths.holds_time(each)), None)
    if timed is None:
        return True
    return paths.is_from_settings(saved.path) and not any("/" in template_of(each) for each in parts[timed:])


def _is_a_job(trace: Trace, saved: Saved, crowd: users.Crowd) -> bool:
    """A tool that converts or inspects may need a group only because the project's classes do, and be run alone."""
    works = any(each in saved.process for each in (Milestone.TRAINED, Milestone.SPAWNED)) or bool(trace.events(Wrapped))
    return works or crowd.site.module is trace.module or trace.launched.on_several_ranks


def _severity(trace: Trace, saved: Saved) -> Severity:
    """A small file with the same bytes on every rank, such as the options, comes to no harm."""
    if _saves_model(saved):
        return WARNING if saved.group is None or saved.frame.is_entry or not _shows_weights(saved) else ERROR
    if last_part(saved.api) in PICTURE_WRITERS or saved.api == transformers.SAVER:
        return NOTE  # a sample or a plot, for people to look at, or a tokenizer's or a processor's settings
    is_own_data = saved.content is not None and bool(saved.content.marked(Trait.OWN_DATA))
    is_result = (
        saved.content is None and files.holds_results(_names_around(saved)) and Milestone.TRAINED in saved.process
    )
    is_gathered = any(each.process is saved.process for each in trace.events(FrameworkGather))
    return WARNING if is_own_data or (is_result and not is_gathered) else NOTE


def _saves_model(saved: Saved) -> bool:
    if saved.api == transformers.SAVER:
        return is_module(saved.subject) or names.is_model(nodes.last_name(saved.site.receiver))
    node, content = saved.site.node, saved.content
    if saved.api not in _WEIGHT_WRITERS or content is None or not isinstance(node, nodes.Call):
        return False
    return _shows_weights(saved) or files.is_checkpoint(uses_of(saved.site.at(node.argument(0, "obj") or node)).words)


def _shows_weights(saved: Saved) -> bool:
    """By more than a name."""
    written = saved.subject or saved.content
    parts = (written, *contents_of(written)) if written is not None else ()
    return (
        any(isinstance(each, Weights) or is_module(each) for each in parts)
        or "state_dict" in uses_of(saved.site).called
    )


def _saves_on_one_rank(trace: Trace, saved: Saved) -> bool:
    """transformers' own models do, unless the project holds on to an older release."""
    is_other_library = not trace.uses.packages.isdisjoint(transformers.SAVE_ON_EVERY_RANK)
    is_old = pins.excludes(trace, saved.site, ["transformers"], transformers.SAVES_ON_ONE_RANK_SINCE)
    return not is_old and not (is_other_library and "transformers" not in trace.uses.packages)


def _names_around(saved: Saved) -> list[str]:
    uses = uses_of(saved.site)
    return [*uses.words, *uses.strings, saved.frame.name]


def _is_one_file(trace: Trace, saved: Saved) -> bool:
    """A name that is computed in an unknown way may differ between ranks."""
    path = saved.path
    file_name, around = template_of(path).rpartition("/")[2], _names_around(saved)
    if "{}" not in file_name or (files.is_local_copy(around) and not _is_asked_for(saved)):
        return "{}" not in file_name
    is_option = file_name == "{}" and bool(path.marked(Trait.OPTION)) and not is_text(path)
    if is_option or files.is_checkpoint([*around, file_name]):
        return True
    # In training, the names that differ are those of the samples.
    is_plain = paths.is_from_settings(path) or (Milestone.TRAINED in saved.process and bool(path.marked(Trait.OPTION)))
    return is_plain and not users.may_be_shared_out(trace, saved)


def _is_asked_for(saved: Saved) -> bool:
    """A table or figure that goes where an option says is a result, not a cache."""
    return saved.api in WRITING_METHODS and bool(saved.path.marked(Trait.OPTION))


def _may_be_cache(saved: Saved) -> bool:
    return not _is_asked_for(saved) and any(map(is_data_pipeline, list(saved.frame.stack())[:2]))


def _may_single_out_a_rank(saved: Saved) -> bool:
    fills_cache = any(not each.by_raising for each in users.path_tests_before(saved))  # while the others may wait
    return fills_cache or users.may_be_kept_from_some_ranks(saved)


def _once_per_machine(saved: Saved, guard: RankTest) -> Site | None:
    tests = [
        each.value for each in saved.context.conditions() if isinstance(each.value, RankTest) and not each.value.cause
    ]
    if guard.main is not True or any(each.scope is not RankScope.LOCAL for each in (guard, *tests)):
        return None
    return None if files.is_local_copy(_names_around(saved)) else guard.site
