"""Several processes write, create or remove one path."""

from collections.abc import Sequence

from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.events.files import PathUsed, Saved
from gpulint.analysis.domain.events.frameworks import TrainerBuilt
from gpulint.analysis.domain.events.wrappers import Wrapped
from gpulint.analysis.domain.strings import is_text, pieces_of, template_of
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import RankTest, Route
from gpulint.analysis.guesses import files
from gpulint.analysis.guesses.conditions import may_choose_parallelism
from gpulint.analysis.guesses.ranks import names_rank
from gpulint.analysis.queries.placements import call_path, is_data_pipeline
from gpulint.analysis.queries.ranks import paths
from gpulint.analysis.queries.ranks.commands import may_give
from gpulint.analysis.queries.ranks.picks import is_inherited, picks_in
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries import transformers
from gpulint.libraries.names import last_part
from gpulint.libraries.python import WRITING_METHODS
from gpulint.libraries.torch.distributed import RankScope
from gpulint.rules.outcome import EACH_CALLER
from gpulint.rules.ranks.files import trackers, users
from gpulint.rules.ranks.files.branches import as_unguarded
from gpulint.rules.ranks.files.changes import clashing_changes
from gpulint.rules.ranks.files.clashes import Clash, by_cause, racing_read
from gpulint.rules.ranks.files.contents import names_around, saves_model, severity_of
from gpulint.rules.ranks.files.guarding import guard_writes
from gpulint.rules.ranks.files.pretrained import saves_on_every_rank
from gpulint.rules.support.reporting import NOTE, WARNING, Pointer, Premise, Report, Results, as_note
from gpulint.semantic.scopes import name_at, uses_in, uses_of
from gpulint.source.shell import UNKNOWN
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

PREMISE = Premise.SEVERAL_RANKS
_MOST_CALLERS = 9


def check(trace: Trace) -> Results:
    clashes: list[Clash] = []
    by_local_test: dict[Site, list[Saved]] = {}
    for written in trace.events(Saved):
        saved, twin = as_unguarded(trace, written) or (written, None)
        guard = saved.context.guard
        if saved.context.fallback or paths.differs_between_ranks(saved.path) or not _is_one_file(trace, saved):
            continue
        if names_rank(uses_of(saved.site)) or _may_be_cache(saved) or users.holds_file_lock(saved):
            continue
        if saved.api == transformers.SAVER and not saves_on_every_rank(trace, saved):
            continue
        if guard is None:
            crowd = users.crowd_at(trace, saved)
            if crowd is not None and _may_clash(trace, saved) and not _may_single_out_a_rank(trace, saved):
                clashes.append(_clash(trace, saved, crowd)._replace(twin=twin))
        elif twin is None and (test := _once_per_machine(saved, guard)) is not None:
            by_local_test.setdefault(test, []).append(saved)
    yield from (_each_machine_writes(test, writes) for test, writes in by_local_test.items())
    for clash, others in by_cause(trace, clashes):
        # Each caller needs the guard, unless the writer gets it.
        site = clash.saved.site
        routes = (_calls_of_writer(each) for each in clashes if each.saved.site == site)
        callers = [(call, EACH_CALLER) for route in routes for call in route]
        report = _every_rank_writes(trace, clash, others, callers[:_MOST_CALLERS])
        is_aside = report.severity is not NOTE and _has_group_only_in_other_mode(trace, clash.saved)
        yield as_note(report, "its launches start a group only in another mode") if is_aside else report
    reported = {each.saved.site for each in clashes if each.severity is not NOTE}
    yield from clashing_changes(trace, [each for each in trace.events(PathUsed) if each.site in reported])
    yield from trackers.check(trace)


def _has_group_only_in_other_mode(trace: Trace, saved: Saved) -> bool:
    """One flag starts the group and another leads here, and launches on several ranks give only the first."""
    group, launched = users.group_at(trace, saved), trace.launched
    if group is None or not launched.on_several_ranks or any(("", UNKNOWN) in each for each in launched.settings):
        return False
    modes = [each for each in _flags_on(group.route) if not may_choose_parallelism(uses_of(each))]
    return all(
        any(may_give(settings, each, True) for each in modes)
        and not all(may_give(settings, each, True) for each in _flags_on(saved.context))
        for settings in launched.settings
    )


def _flags_on(route: Route) -> list[Site]:
    """The options that it needs turned on, and that no default turns on."""
    tests = (each for each in route.conditions() if each.holds and each.value.marked(Trait.OPTION))
    return [each.site for each in tests if nodes.dotted(each.site.node) and not getattr(each.value, "value", None)]


def _calls_of_writer(clash: Clash) -> list[Site]:
    """Within one module, only the call of a helper that is there to write."""
    saved = clash.saved
    if clash.crowd.site.module is not saved.site.module:
        return call_path(saved.frame)
    return call_path(saved.frame, 1) if files.is_writer(saved.frame.name) and not saved.frame.is_entry else []


def _clash(trace: Trace, saved: Saved, crowd: users.Crowd) -> Clash:
    if not _is_a_job(trace, saved, crowd) or _holds_own_time(trace, saved):
        return Clash(saved, crowd, NOTE, None)
    severity, read = severity_of(trace, saved), racing_read(trace, saved)
    return Clash(saved, crowd, WARNING if severity is NOTE and read else severity, read)


def _each_machine_writes(test: Site, writes: list[Saved]) -> Report:
    first = max(writes, key=lambda each: (each.site.module is test.module, saves_model(each)))
    return Report(
        NOTE,
        first.site,
        f"{first.site.quote} runs once on each machine, so on a shared disk several processes write one file",
        "Test the job-wide rank, unless each machine has a disk of its own",
        [(test, "tests the local rank"), *((each.site, "so does this write") for each in writes)],
        reached_by=[first.context],
    )


def _every_rank_writes(trace: Trace, clash: Clash, others: list[Clash], callers: Sequence[Pointer]) -> Report:
    saved = clash.saved
    harm = ", or leave a copy each if their clocks differ" if _holds_own_time(trace, saved) else " and can corrupt it"
    reads = [(each.read.site, "a rank may read it half written") for each in (clash, *others) if each.read]
    if clash.twin is not None:
        return Report(
            clash.severity,
            saved.site,
            f"{saved.site.quote} runs on the other ranks while the main process writes the same file, so they can "
            "corrupt it",
            "Let only the main process write. If this branch is for a run without ranks, test for that alone",
            [clash.crowd, (clash.twin, "the main process writes here"), *reads],
            reached_by=[saved.context],
        )
    return Report(
        clash.severity,
        saved.site,
        f"{saved.site.quote} runs on every rank, so they all write one file at once{harm}",
        _remedy(trace, clash),
        [clash.crowd, *((each.saved.site, "every rank writes here too") for each in others), *reads, *callers],
        None if clash.read else guard_writes(trace, saved, [each.saved for each in others if not each.read]),
        reached_by=[saved.context],
    )


def _remedy(trace: Trace, clash: Clash) -> str:
    saved, read = clash.saved, clash.read
    guard = f"on the main process only, under `if {_main_process_test(trace, clash)}:`"
    if read is not None and read.serial < saved.serial:
        return f"Read and rewrite it {guard}"
    is_split = trace.launched.sharding.splits_weights or trace.project.offered.anywhere.splits_weights
    if is_split and saves_model(saved):
        instead = "call `trainer.save_model` on" if trace.events(TrainerBuilt) else "first gather the state on"
        return f"Write {guard}; under ZeRO-3 or FSDP that alone saves a shard, so {instead} every rank"
    return f"Write {guard}, " + ("and let all ranks wait before the read" if read else "or put the rank in the path")


def _main_process_test(trace: Trace, clash: Clash) -> str:
    """`get_rank` raises without a group, and many programs also run without one."""
    saved = clash.saved
    bases = (base for each in saved.frame.stack() if each.owner for base in each.owner.library_bases)
    if any(last_part(each) == "TrainerCallback" for each in bases):
        return "state.is_world_process_zero"
    if built := [each for each in trace.events(TrainerBuilt) if each.process is saved.process]:
        return "trainer.is_world_process_zero()" if built[0].serial < saved.serial else "training_args.should_save"
    if name_at(clash.crowd.site) == "Accelerator":
        return "accelerator.is_main_process"
    if saved.group is None or Milestone.GROUP_REQUIRED in saved.process:
        return "dist.get_rank() == 0"
    return "not dist.is_initialized() or dist.get_rank() == 0"


def _holds_own_time(trace: Trace, saved: Saved) -> bool:
    """All ranks have the same if their parent has read it, or if it is written without minutes."""
    times = [each for each in picks_in(trace, saved.path, saved) if each.is_time]
    is_shared = bool(times) and all(is_inherited(each, saved) or each.is_coarse for each in times)
    return paths.holds_time(saved.path) and not is_shared


def _may_clash(trace: Trace, saved: Saved) -> bool:
    """A folder that is named after the time may be meant to be each rank's own, but not for copies of one model."""
    if any(each.never_repeats and not is_inherited(each, saved) for each in picks_in(trace, saved.path, saved)):
        return False
    if not _holds_own_time(trace, saved) or (saves_model(saved) and Milestone.TRAINED in saved.process):
        return True
    parts = pieces_of(saved.path)
    timed = next((position for position, each in enumerate(parts) if paths.holds_time(each)), None)
    if timed is None:
        return True
    return paths.is_from_settings(saved.path) and not any("/" in template_of(each) for each in parts[timed:])


def _is_a_job(trace: Trace, saved: Saved, crowd: users.Crowd) -> bool:
    """A tool that converts or inspects may need a group only because the project's classes do, and be run alone."""
    works = any(each in saved.process for each in (Milestone.TRAINED, Milestone.SPAWNED)) or bool(trace.events(Wrapped))
    return works or crowd.site.module is trace.module or trace.launched.on_several_ranks


def _is_one_file(trace: Trace, saved: Saved) -> bool:
    """A name that is computed in an unknown way may differ between ranks."""
    path = saved.path
    file_name, around = template_of(path).rpartition("/")[2], names_around(saved)
    is_copy = files.is_local_copy(around) and not _is_asked_for(saved) and not _is_trained_model(saved)
    if "{}" not in file_name or is_copy:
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


def _is_trained_model(saved: Saved) -> bool:
    """Nor are the weights that training puts there, whatever the model is called."""
    return Milestone.TRAINED in saved.process and saves_model(saved) and bool(saved.path.marked(Trait.OPTION))


def _may_be_cache(saved: Saved) -> bool:
    return not _is_asked_for(saved) and any(map(is_data_pipeline, list(saved.frame.stack())[:2]))


def _may_single_out_a_rank(trace: Trace, saved: Saved) -> bool:
    tests = [each for each in users.path_tests_before(saved) if not each.by_raising]
    read = racing_read(trace, saved) if tests and all(map(users.finds_path, tests)) else None
    rewrites = read is not None and read.serial < saved.serial
    fills_cache = bool(tests) and not rewrites  # while the others may wait
    return fills_cache or _needs_gathered_state(saved) or users.may_be_kept_from_some_ranks(trace, saved)


def _needs_gathered_state(saved: Saved) -> bool:
    """With `rank0_only`, FSDP hands the other ranks an empty state, which fails a test such as `if state:`."""
    written = saved.site.node.argument(0, "obj") if isinstance(saved.site.node, nodes.Call) else None
    if not isinstance(written, nodes.Name) or "rank0_only" not in uses_in(saved.site.module).words:
        return False
    return any(written.id in uses_of(each.site).words for each in saved.context.conditions())


def _once_per_machine(saved: Saved, guard: RankTest) -> Site | None:
    tests = [
        each.value for each in saved.context.conditions() if isinstance(each.value, RankTest) and not each.value.cause
    ]
    if guard.main is not True or any(each.scope is not RankScope.LOCAL for each in (guard, *tests)):
        return None
    return None if files.is_local_copy(names_around(saved)) else guard.site
