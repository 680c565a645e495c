"""For GPU406: each rank names a folder for itself, and then looks in it for what another rank has put in its own."""

from gpulint.analysis.domain.events.files import Access, PathUsed
from gpulint.analysis.domain.marks import history
from gpulint.analysis.domain.strings import template_of
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.queries.ranks import paths
from gpulint.analysis.queries.ranks.picks import Pick, is_own, picks_in
from gpulint.analysis.queries.trace import Trace
from gpulint.rules.ranks.files import users
from gpulint.rules.support.reporting import NOTE, WARNING, Report, Results, as_note

_WRITING = (Access.WRITE, Access.FILL)
_DOUBT = "the launch may give the name, or a library may make the folder"


def named_apart(trace: Trace) -> Results:
    named: dict[Pick, list[PathUsed]] = {}
    for use in trace.events(PathUsed):
        for pick in picks_in(trace, use.path, use):
            if pick.mark.trait is not Trait.PICKED:
                named.setdefault(pick, []).append(use)
    for pick, uses in named.items():
        if pick.is_time and not (pick.changes_each_second or pick.changes_each_minute):
            continue
        pairs = ((change, use) for position, change in enumerate(uses) for use in uses[position + 1 :])
        for change, use in pairs:
            if _needs(trace, pick, change, use, uses) and _is_exposed(trace, pick, change, use):
                report = _report(pick, change, use)
                yield report if trace.project.is_snippet else as_note(report, _DOUBT)
                break


def _needs(trace: Trace, pick: Pick, change: PathUsed, use: PathUsed, uses: list[PathUsed]) -> bool:
    """Whether a rank relies on what another has done."""
    if not _is_by_main(change):
        is_part = change.access is Access.WRITE and _holds_rank(pick, change) and change.context.guard is None
        is_merged = use.access is Access.READ and not _holds_rank(pick, use)
        return is_part and is_merged and template_of(change.path) == template_of(use.path)
    if use.context.guard is not None or users.may_be_kept_from_some_ranks(trace, use) or _holds_rank(pick, change):
        return False
    by_all = [each for each in uses if not _is_by_main(each) and each.serial < use.serial]
    if use.access is Access.WRITE:
        is_made_by_all = any(each.access.makes_folder for each in by_all)
        return change.access.makes_folder and paths.lies_in(use, change) and not is_made_by_all
    is_read = use.access is Access.READ and (paths.is_same_path(change, use) or paths.lies_in(use, change))
    is_written_by_all = any(each.access in _WRITING and paths.is_same_path(each, use) for each in by_all)
    return is_read and change.access in _WRITING and not is_written_by_all


def _is_by_main(use: PathUsed) -> bool:
    return use.context.guard is not None and use.context.guard.main is True


def _holds_rank(pick: Pick, use: PathUsed) -> bool:
    return any(each.trait is Trait.RANKED and each != pick.mark for each in history([use.path]))


def _is_exposed(trace: Trace, pick: Pick, change: PathUsed, use: PathUsed) -> bool:
    if use.context.catches(FileNotFoundError) or users.are_alternatives(change.context, use.context):
        return False
    if users.are_alternatives(pick.made.context, use.context) or users.may_be_kept_from_some_ranks(trace, pick.made):
        return False
    # A look for an earlier run's file finds none in any new folder.
    if use.access is Access.READ and users.path_tests_before(use):
        return False
    return is_own(trace, pick, use) and users.crowd_at(trace, use) is not None


def _report(pick: Pick, change: PathUsed, use: PathUsed) -> Report:
    site = pick.made.site
    source = "whenever their clocks read differently, " if pick.is_time else ""
    return Report(
        NOTE if pick.is_time and not pick.changes_each_second else WARNING,
        site,
        f"{site.quote} runs on each rank, so {source}they get different paths and {use.site.quote} fails",
        "Choose the name on the main process and broadcast it, or pass it in from the launch",
        [
            (change.site, "only the main process does this" if _is_by_main(change) else "each rank writes its own"),
            (use.site, "takes the path to be the same on all ranks"),
        ],
        explains=[use.site],
        reached_by=[use.context],
    )
