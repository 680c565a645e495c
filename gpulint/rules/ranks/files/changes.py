"""Every rank creates a path that must not exist, or removes one that must."""

from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.events.files import Access, PathUsed
from gpulint.analysis.domain.strings import template_of
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import is_unknown
from gpulint.analysis.guesses.ranks import names_rank
from gpulint.analysis.queries.placements import is_data_pipeline
from gpulint.analysis.queries.ranks import paths
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.python import PATH_CREATORS, PATH_REMOVERS, PATH_TESTS
from gpulint.rules.ranks.files import users
from gpulint.rules.support.reporting import ERROR, NOTE, WARNING, Report, Results, calls_to
from gpulint.semantic.scopes import name_at, qualified_name, uses_of
from gpulint.syntax import nodes

_FAILURES = {Access.CREATE: FileExistsError, Access.REMOVE: FileNotFoundError}
_MAKING = (Access.MAKE, Access.CREATE, Access.FILL)


def clashing_changes(trace: Trace, reported: list[PathUsed]) -> Results:
    """`reported` holds the uses that already have a finding. A path gets no second one."""
    for use in trace.events(PathUsed):
        failure = _FAILURES.get(use.access)
        if (
            failure is None
            or use.context.guard is not None
            or use.context.catches(failure)
            or not _is_shared(trace, use)
        ):
            continue
        crowd = users.crowd_at(trace, use)
        if crowd is None or users.may_be_kept_from_some_ranks(use) or users.ranks_take_turns(trace, use):
            continue
        is_tested = bool(users.path_tests_before(use)) or _follows_search(use)
        if any(paths.is_same_path(each, use) for each in reported) or (is_tested and _may_be_settled(trace, use)):
            continue
        reported.append(use)
        verb = "created" if use.access is Access.CREATE else "removed"
        consequence = (
            f"a rank raises {failure.__name__} if another has {verb} the path since the test"
            if is_tested
            else f"all but the first raise {failure.__name__}"
        )
        is_proved = not is_tested and use.group is not None and not use.frame.is_entry
        yield Report(
            NOTE if _may_be_done_already(trace, use, is_tested) else ERROR if is_proved else WARNING,
            use.site,
            f"{use.site.quote} runs on every rank, so {consequence}",
            _remedy(use),
            [crowd, *calls_to(use.frame, use.site, crowd.site)],
            reached_by=[use.context],
        )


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
    return any(each.access in _MAKING and (_may_be_alike(each, use) or paths.lies_in(each, use)) for each in earlier)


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
