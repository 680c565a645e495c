"""Every rank creates a path that must not exist, or removes one that must."""

from gpulint.analysis.domain.answers import are_among
from gpulint.analysis.domain.events.base import Event, Milestone
from gpulint.analysis.domain.events.data import Iteration
from gpulint.analysis.domain.events.files import Access, PathUsed
from gpulint.analysis.domain.events.ranks import GroupStarted, Waited
from gpulint.analysis.domain.events.training import Backward
from gpulint.analysis.domain.strings import template_of
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import is_unknown
from gpulint.analysis.guesses import files
from gpulint.analysis.guesses.ranks import names_rank
from gpulint.analysis.queries.placements import is_data_pipeline
from gpulint.analysis.queries.ranks import paths
from gpulint.analysis.queries.trace import Trace, between
from gpulint.libraries.python import FOLDER_LISTERS, PATH_CREATORS, PATH_REMOVERS, PATH_TESTS
from gpulint.rules.ranks.files import users
from gpulint.rules.ranks.files.launch_folders import MADE_BY_LAUNCHES, is_made_by_launches
from gpulint.rules.support.reporting import ERROR, NOTE, WARNING, Report, Results, as_note, calls_to
from gpulint.semantic.scopes import name_at, names_bound_by, qualified_name, uses_of
from gpulint.semantic.uses import Uses
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_FAILURES = {Access.CREATE: FileExistsError, Access.REMOVE: FileNotFoundError}
_MEETINGS: tuple[type[Event], ...] = (Waited, GroupStarted, Backward)


def clashing_changes(trace: Trace, reported: list[PathUsed]) -> Results:
    """`reported` holds the uses that already have a finding. A path gets no second one."""
    for use in trace.events(PathUsed):
        failure = _FAILURES.get(use.access)
        if failure is None or use.context.guard is not None or use.context.catches(failure):
            continue
        is_rotation = _rotates_checkpoints(use)
        if not is_rotation and not _is_shared(trace, use):
            continue
        crowd = users.crowd_at(trace, use)
        if crowd is None or users.may_be_kept_from_some_ranks(trace, use) or users.ranks_take_turns(trace, use):
            continue
        is_tested = bool(users.path_tests_before(use)) or _follows_search(use)
        if any(paths.is_same_path(each, use) for each in reported) or (is_tested and _may_be_settled(trace, use)):
            continue
        reported.append(use)
        is_remade = use.access is Access.CREATE and _follows_removal(trace, use)
        has_looked = is_tested or is_rotation or _follows_listing(use)
        is_proved = not (has_looked or is_remade) and use.group is not None and not use.frame.is_entry
        is_doubtful = not is_rotation and _may_be_done_already(trace, use, is_tested)
        is_doubtful |= is_tested and use.access is Access.CREATE and not _is_launched(trace, use)
        report = Report(
            NOTE if is_doubtful else ERROR if is_proved else WARNING,
            use.site,
            f"{use.site.quote} runs on every rank, so {_consequence(use, has_looked, is_remade)}",
            _remedy(use),
            [crowd, *calls_to(use.frame, use.site, crowd.site)],
            reached_by=[use.context],
        )
        if is_tested and use.access is Access.CREATE and not is_doubtful:
            if _have_drifted_apart(trace, use):
                report = as_note(report, "each rank gets here in its own time, and the race is brief")
            elif is_made_by_launches(trace, use):
                report = as_note(report, MADE_BY_LAUNCHES)
        yield report


def _have_drifted_apart(trace: Trace, use: PathUsed) -> bool:
    """Each rank is going through its own items, or has been through its data, without meeting the others."""
    if trace.project.is_snippet:
        return False
    meetings = [each for kind in _MEETINGS for each in trace.events(kind) if each.process is use.process]
    loops = [site.at(each) for site in use.way_there for each in site.around if isinstance(each, nodes.Loop)]
    if any(loop.holds(site) for loop in loops for each in meetings for site in each.way_there):
        return False
    met = max((each.serial for each in meetings if each.serial < use.serial), default=0)
    passes = (each for each in between(trace.events(Iteration), met, use.serial) if each.process is use.process)
    return users.may_be_shared_out(trace, use) or any(
        not (each.trains or each.collectives) and are_among(each.context.conditions(), use.context.conditions())
        for each in passes
    )


def _consequence(use: PathUsed, has_looked: bool, is_remade: bool) -> str:
    failure = _FAILURES[use.access].__name__
    if qualified_name(use.site) == "shutil.move":
        failure += " or shutil.Error"  # if the folder that it moves to has the file already
    verb = "created" if use.access is Access.CREATE else "removed"
    if has_looked:
        return f"a rank raises {failure} if another has {verb} the path since it looked"
    if is_remade:
        return f"a rank raises {failure}, or removes what another has just made"
    return f"all but the first raise {failure}"


def _follows_listing(use: PathUsed) -> bool:
    """A rank that finds the folder empty does not get here."""
    tests = (uses_of(each.site) for each in use.context.conditions())
    return use.access is Access.REMOVE and any(not each.called.isdisjoint(FOLDER_LISTERS) for each in tests)


def _follows_removal(trace: Trace, use: PathUsed) -> bool:
    """Each rank clears the path first, so timing decides what goes wrong."""
    removals = (each for each in trace.events(PathUsed) if each.access in (Access.REMOVE, Access.DISCARD))
    own = (each for each in removals if each.serial < use.serial and each.context.guard is None)
    return any(paths.is_same_path(each, use) and users.before_ranks_meet(trace, each, [use]) for each in own)


def _rotates_checkpoints(use: PathUsed) -> bool:
    """In training, a loop removes what a listing of the checkpoints has shown to every rank."""
    site = use.site
    if use.access is not Access.REMOVE or Milestone.TRAINED not in use.process or paths.differs_between_ranks(use.path):
        return False
    loop = next((each for each in reversed(site.around) if isinstance(each, nodes.Loop)), None)
    if loop is None or loop.target is None or qualified_name(site) not in PATH_REMOVERS:
        return False
    sources = _computed_from(site.at(loop.subject))
    spelled = [name for each in sources for name in (*each.words, *each.strings)]
    is_listing = any(not each.called.isdisjoint(FOLDER_LISTERS) for each in sources)
    is_own = any(names_rank(each) or _reads_ranked_value(use, each) for each in (*sources, uses_of(site)))
    return is_listing and files.is_checkpoint(spelled) and not is_own


def _reads_ranked_value(use: PathUsed, code: Uses) -> bool:
    """A variable or a field may hold the rank under any name."""
    frame = use.frame
    scopes = (frame.slots, frame.namespace.slots, *([frame.receiver.fields] if frame.receiver else []))
    values = (scope.get(word) for scope in scopes for word in code.words)
    return any(each is not None and each.marked(Trait.RANKED) for each in values)


def _computed_from(expression: Site) -> list[Uses]:
    """The expression, and the earlier assignments of its function that lead to it."""
    sources = [uses_of(expression)]
    statements = nodes.statements_in_scope(expression.function_or_module.body)
    earlier = (each for each in statements if isinstance(each, nodes.Assign) and each.end <= expression.node.start)
    for store in sorted(earlier, key=lambda each: -each.start):
        if any(not each.words.isdisjoint(names_bound_by(store)) for each in sources):
            sources.append(uses_of(expression.at(store.value)))
            if not sources[-1].called.isdisjoint(FOLDER_LISTERS):
                break
    return sources


def _is_launched(trace: Trace, use: PathUsed) -> bool:
    """The race for a folder is brief and needs a first run, so a mere wrapper does not show it."""
    is_shown = any(each in use.process for each in (Milestone.SPAWNED, Milestone.GROUP_REQUIRED, Milestone.TESTED_RANK))
    return is_shown or trace.launched.on_several_ranks or trace.project.is_snippet


def _follows_search(use: PathUsed) -> bool:
    """An earlier loop returns if it finds a path, and the analysis forgets a loop's tests when it ends."""
    function, site = use.site.function, use.site
    earlier = (
        each for each in nodes.statements_in_scope(function.body if function else []) if each.end <= site.node.start
    )
    inside = nodes.statements_in_scope([each for each in earlier if isinstance(each, nodes.Loop)])
    exits = (each for each in inside if isinstance(each, nodes.If) and nodes.Return in map(type, each.body))
    return any(not uses_of(site.at(each.test)).called.isdisjoint(PATH_TESTS) for each in exits)


def _may_be_done_already(trace: Trace, use: PathUsed, is_tested: bool) -> bool:
    """By one rank that goes first, as with data, by an earlier run, or by a caller that is not in sight."""
    path_tests = users.path_tests_before(use)
    others = (each for each in use.context.conditions() if not each.left_behind and each not in path_tests)
    is_by_state = any(is_unknown(each.value) and not each.value.marked(Trait.OPTION) for each in others)
    if is_tested and not trace.project.is_snippet and (is_by_state or use.context.is_assumed):
        return True
    return (is_tested or is_by_state) and any(map(is_data_pipeline, use.frame.stack()))


def _is_shared(trace: Trace, use: PathUsed) -> bool:
    """Without a test the clash is certain, so a program that runs must have a reason if a part is unknown."""
    path = use.path
    if paths.differs_between_ranks(path) or paths.holds_time(path) or names_rank(uses_of(use.site)):
        return False
    if "{}" in template_of(path) and users.may_be_shared_out(trace, use):
        return False
    if paths.is_from_settings(path):
        return True
    return bool(users.path_tests_before(use)) and "{}" not in template_of(path).rpartition("/")[2]


def _may_be_settled(trace: Trace, use: PathUsed) -> bool:
    """Earlier code, such as a main process's or a parent's, has made the folder, so that no rank passes the test."""
    earlier = [each for each in trace.events(PathUsed) if each.serial < use.serial and _is_another(each, use)]
    if use.access is Access.REMOVE:
        return any(each.access in (Access.REMOVE, Access.DISCARD) and _may_be_alike(each, use) for each in earlier)
    if any(each.access.makes_folder and (_may_be_alike(each, use) or paths.lies_in(each, use)) for each in earlier):
        return True
    # A folder in which the program has used a file is there.
    inside = (each for each in earlier if each.access in (Access.READ, Access.WRITE) and paths.lies_in(each, use))
    return any(are_among(each.context.conditions(), use.context.conditions()) for each in inside)


def _is_another(first: PathUsed, later: PathUsed) -> bool:
    """One helper may be run by a parent or by the main process first, and by every rank afterwards."""
    is_parents = Milestone.SPAWNED in later.process and Milestone.SPAWNED not in first.process
    return first.site != later.site or is_parents or first.context.guard is not None


def _may_be_alike(first: PathUsed, later: PathUsed) -> bool:
    if paths.is_same_path(first, later):
        return True
    ends = [template_of(each.path).rstrip("/").rpartition("/")[2] for each in (first, later)]
    return ends[0] == ends[1]


def _remedy(use: PathUsed) -> str:
    name = qualified_name(use.site)
    known = PATH_CREATORS.get(name) or PATH_REMOVERS.get(name)
    if name == "os.mkdir":
        return "Use `os.makedirs(..., exist_ok=True)`"
    if (known and known[3] == "exist_ok") or (not known and name_at(use.site) == "mkdir"):
        return "Pass `exist_ok=True`"
    return "Do it on the main process only, and let the others wait at a barrier"
