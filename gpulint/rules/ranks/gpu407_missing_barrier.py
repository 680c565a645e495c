"""Ranks use a path that another rank is still changing."""

from gpulint.analysis.domain.answers import are_among
from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.events.files import Access, FolderEntered, PathUsed
from gpulint.analysis.domain.events.ranks import Waited
from gpulint.analysis.domain.strings import template_of
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import RankTest
from gpulint.analysis.guesses import files, names
from gpulint.analysis.guesses.frameworks import counts_ranks
from gpulint.analysis.queries.ranks import paths
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.others import FOLDER_READERS
from gpulint.libraries.python import PATH_TESTS
from gpulint.rules.ranks.files import users
from gpulint.rules.ranks.files.launch_folders import MADE_BY_LAUNCHES, is_made_by_launches
from gpulint.rules.support.reporting import ERROR, WARNING, Premise, Report, Results, as_note, calls_to
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import name_at, names_bound_by, scope_around, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

PREMISE = Premise.SEVERAL_RANKS
_WAIT = "Let all ranks wait at `dist.barrier()` or `accelerator.wait_for_everyone()` in between"
_WRITING = (Access.WRITE, Access.FILL)
_MAKING = (Access.MAKE, Access.CREATE)
_REMOVING = (Access.REMOVE, Access.DISCARD)


def check(trace: Trace) -> Results:
    uses = trace.events(PathUsed)
    explained: set[int] = set()
    notes: dict[int, Report] = {}
    for position, change in enumerate(uses):
        guard = change.context.guard
        if change.access is Access.WRITE and guard is None and change.path.marked(Trait.RANKED):
            yield from _parts_read_early(trace, change, uses[position + 1 :])
        if change.access is Access.READ or guard is None or guard.main is not True:
            continue
        following = users.before_ranks_meet(trace, change, uses[position + 1 :])
        racing = (each for each in following if _depends_on(each, change) and _races(trace, change, each))
        use = next(racing, None)
        if use is None or _is_made_by_all(uses, change, use):
            continue
        if (crowd := users.crowd_at(trace, use) or _crowd_of_function(trace, use)) is None:
            continue
        if explained.isdisjoint((id(change.context.guard), use.serial)):  # one barrier mends all that a test covers
            report = _report(change, use, guard, crowd)
            doubts = [_doubt(trace, change, each) for each in (use, *racing)]
            if all(doubts) and not trace.project.is_snippet:
                notes.setdefault(id(guard), as_note(report, doubts[0]))
            else:
                explained.update((id(guard), use.serial))
                yield report
    yield from (report for guard_id, report in notes.items() if guard_id not in explained)


def _crowd_of_function(trace: Trace, use: PathUsed) -> users.Crowd | None:
    """Where the start of the group is out of sight, a function that always calls a collective runs on every rank."""
    if users.group_at(trace, use) is not None or Milestone.ALONE in use.process or trace.events(FolderEntered):
        return None
    tests = list(use.context.conditions())
    for each in trace.events(Waited):
        is_for_all = (
            each.frame is use.frame and each.context.guard is None and are_among(each.context.conditions(), tests)
        )
        if is_for_all and use.frame.function is not None and any(one.reportable for one in each.collectives):
            return users.Crowd(each.site, "every rank calls this")
    return None


def _doubt(trace: Trace, change: PathUsed, use: PathUsed) -> str:
    """Why the use may come to no harm. Empty if it needs what is being made, written or removed."""
    if change.access in _REMOVING:
        return "the other ranks only make a folder, and allow for its being there" if use.access is Access.MAKE else ""
    if change.access in _MAKING and is_made_by_launches(trace, change):
        return MADE_BY_LAUNCHES
    if change.access is Access.FILL and _are_other_parts(change.site, use.site):
        return "a model and its tokenizer or processor keep different files in the folder"
    if not paths.lies_in(change, use) or paths.is_same_path(change, use):
        return ""
    name = template_of(change.path).rpartition("/")[2]
    if name_at(use.site) in FOLDER_READERS:
        is_needed = files.is_checkpoint([name]) or name.endswith((".json", ".model")) or "vocab" in name
    else:
        is_needed = not files.holds_settings(name)
    return "" if is_needed else "the ranks are only seen to share a folder, and not a file"


def _are_other_parts(save: Site, load: Site) -> bool:
    if name_at(load) not in FOLDER_READERS or name_at(save) != "save_pretrained":
        return False
    holders = (nodes.last_name(each.receiver).lower() for each in (save, load))
    return len({each == "tok" or "tokenizer" in each or names.is_preprocessor(each) for each in holders}) > 1


def _parts_read_early(trace: Trace, write: PathUsed, later: list[PathUsed]) -> Results:
    """Each rank writes a file of its own, and a loop over the ranks reads them all."""
    name = template_of(write.path).rpartition("/")[2]
    if "{}" not in name or not name.strip("{}") or users.may_be_kept_from_some_ranks(trace, write):
        return
    reads = [each for each in later if each.access is Access.READ and template_of(each.path) == template_of(write.path)]
    for use in users.before_ranks_meet(trace, write, reads) if reads else ():
        if paths.differs_between_ranks(use.path) or not _is_in_loop_over_ranks(use) or _is_safe_anyway(write, use):
            continue
        if users.crowd_at(trace, write) is not None:
            yield Report(
                WARNING,
                use.site,
                f"{use.site.quote} reads each rank's file while that rank may still be writing it",
                _WAIT,
                [(write.site, "each rank writes its own")],
                reached_by=[write.context, use.context],
            )
            return


def _is_in_loop_over_ranks(use: PathUsed) -> bool:
    site = use.site
    loops = [each for each in site.around if isinstance(each, nodes.Loop)]
    lists = [each for each in nodes.walk(site.statement) if isinstance(each, nodes.Comprehension)]
    subjects = [each.subject for each in loops]
    subjects += [clause.iterable for each in lists if site.at(each).holds(site) for clause in each.clauses]
    return any(nodes.last_name(each) == "range" and counts_ranks(uses_of(site.at(each))) for each in subjects)


def _depends_on(use: PathUsed, change: PathUsed) -> bool:
    is_same, is_inside = paths.is_same_path(change, use), paths.lies_in(use, change)
    if change.access in _WRITING:
        reads = use.access is Access.READ and (is_same or is_inside or _reads_from_folder(use, change))
        return reads or (use.access in _REMOVING and is_same)
    if change.access in _MAKING:
        # Making a folder takes no time, so it is done long before a loop has results to write.
        is_soon = use.context.loops <= change.context.loops
        return is_soon and use.access is Access.WRITE and is_inside
    return use.access not in _REMOVING and (is_same or is_inside)


def _reads_from_folder(use: PathUsed, write: PathUsed) -> bool:
    """A listing that is filtered may leave the file out."""
    if not paths.lies_in(write, use):
        return False
    if name_at(use.site) == "listdir" and _looks_for_computed_name(use.site):
        return False
    wanted = _filters_of(use.site) if name_at(use.site) == "listdir" else []
    return not wanted or any(each in template_of(write.path).rpartition("/")[2] for each in wanted)


def _looks_for_computed_name(listing: Site) -> bool:
    test = occurrences_in(listing.statement).parents.get(listing.node)
    if not isinstance(test, nodes.Compare) or test.operators not in (["in"], ["not in"]):
        return False
    return not isinstance(test.operands[0], nodes.Constant)


def _filters_of(listing: Site) -> list[str]:
    """The texts that names are tested for, in its statement or in one that goes through its variable."""
    found, statement = occurrences_in(scope_around(listing)), listing.statement
    uses = (each for name in names_bound_by(statement) for each in found.names(name) if each.start > statement.start)
    parts = (each for user in {statement, *(listing.at(each).statement for each in uses)} for each in nodes.walk(user))
    tested: list[nodes.Node] = []
    for each in parts:
        if isinstance(each, nodes.Call) and nodes.last_name(each) in ("startswith", "endswith"):
            tested += (part for argument in each.arguments[:1] for part in nodes.walk(argument))
        elif isinstance(each, nodes.Compare) and each.operators == ["in"]:
            tested.append(each.operands[0])
    return [each.value for each in tested if isinstance(each, nodes.Constant) and isinstance(each.value, str)]


def _races(trace: Trace, change: PathUsed, use: PathUsed) -> bool:
    guard = use.context.guard
    if (guard is not None and guard.main is not False) or paths.differs_between_ranks(change.path):
        return False
    if guard is None and users.may_be_kept_from_some_ranks(trace, use):
        return False
    if users.ranks_take_turns(trace, change) or users.ranks_take_turns(trace, use):
        return False
    return not _is_safe_anyway(change, use)


def _is_safe_anyway(change: PathUsed, use: PathUsed) -> bool:
    """The use allows for a missing path, waits for it, or never follows the change."""
    if use.context.catches(FileNotFoundError) or users.are_alternatives(change.context, use.context):
        return True
    return _leaves_first(change, use) or _polls_between(change, use)


def _leaves_first(change: PathUsed, use: PathUsed) -> bool:
    """The branch that makes the change returns before the use."""
    reached = use.way_there
    for site in change.way_there:
        around = site.around
        function = site.function
        later = next((each for each in reached if function and site.at(function).holds(each)), None)
        if later is None:
            continue
        for block in (block for each in around for block in nodes.blocks_of(each) if block):
            is_left = block[0].start <= site.node.start < block[-1].end <= later.node.start
            if is_left and isinstance(block[-1], (nodes.Return, nodes.Jump)):
                return True
    return False


def _polls_between(change: PathUsed, use: PathUsed) -> bool:
    """`while not os.path.exists(path): pass` waits without a collective."""
    return any(
        isinstance(each, nodes.Loop)
        and each.target is None
        and not site.at(each).holds(change.site)
        and not _seeks_free_name(site.at(each), each)
        and not uses_of(site.at(each.subject)).called.isdisjoint(PATH_TESTS)
        for frame, site in zip(use.frame.stack(), use.way_there, strict=False)
        for each in nodes.statements_in_scope(frame.function_or_module.body)
    )


def _seeks_free_name(site: Site, loop: nodes.Loop) -> bool:
    """`while exists(path): path = ...` waits for nothing."""
    changed = {name for each in loop.body for name in names_bound_by(each)}
    return isinstance(loop.subject, nodes.Call) and not changed.isdisjoint(uses_of(site.at(loop.subject)).words)


def _is_made_by_all(uses: list[PathUsed], change: PathUsed, use: PathUsed) -> bool:
    """The folder is there in time if other code makes it, or a folder inside it, too."""
    return change.access in _MAKING and any(
        each.access.makes_folder
        and each.serial < use.serial
        and not paths.cannot_hold(change, each)
        and each.context.guard is not change.context.guard
        and (each.context.guard is None or each.serial < change.serial)
        for each in uses
    )


def _report(change: PathUsed, use: PathUsed, guard: RankTest, crowd: users.Crowd) -> Report:
    doing = "writing" if change.access in _WRITING else "creating" if change.access in _MAKING else "removing"
    is_proved = change.access in _WRITING and paths.key_of(change.path) == paths.key_of(use.path)
    # The writer's name for the path means nothing in another function.
    unnamed = "its folder" if change.access in _MAKING else "that path"
    path = f"{change.named_by.quote}" if change.frame is use.frame else unnamed
    return Report(
        ERROR if is_proved else WARNING,
        use.site,
        f"{use.site.quote} runs on the other ranks while the main process may still be {doing} {path}",
        _WAIT,
        [(change.site, "only the main process does this"), *calls_to(use.frame, use.site, crowd.site)],
        rests_on=[guard],
        reached_by=[change.context, use.context],
        rests_on_absence=True,
    )
