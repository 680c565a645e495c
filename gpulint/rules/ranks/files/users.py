"""Whether every rank gets to a use of the disk, and at about the same time."""

from typing import NamedTuple

from gpulint.analysis.domain.answers import answer_to, settled_parts
from gpulint.analysis.domain.events.base import Event, Milestone
from gpulint.analysis.domain.events.calls import NotFollowed
from gpulint.analysis.domain.events.data import Iteration
from gpulint.analysis.domain.events.files import FolderEntered, PathUsed, RunOpened, Saved
from gpulint.analysis.domain.events.ranks import GroupStarted, Waited
from gpulint.analysis.domain.events.training import Backward
from gpulint.analysis.domain.events.wrappers import Escaped, Wrapped, WrapperCall
from gpulint.analysis.domain.frames import Frame
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Condition, Const, Happened, Likely, RankTest, Route
from gpulint.analysis.guesses import files
from gpulint.analysis.guesses.conditions import (
    chooses_other_strategy,
    is_ddp,
    may_choose_parallelism,
    may_single_out_a_rank,
)
from gpulint.analysis.guesses.data import divides_work, may_be_one_share, may_choose_share
from gpulint.analysis.guesses.ranks import names_rank
from gpulint.analysis.queries.ranks.fields import tests_ranked_field
from gpulint.analysis.queries.ranks.paths import differs_between_ranks
from gpulint.analysis.queries.ranks.processes import Ranks
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.others import CALLBACK_BASES, CALLBACK_PACKAGES
from gpulint.libraries.python import EXITS, FILE_LOCKERS, FILE_LOCKS, PATH_TESTS, PROCESS_STARTERS
from gpulint.rules.ranks.files.instances import may_differ_between_ranks
from gpulint.semantic.everywhere.mentions import modules_mentioning
from gpulint.semantic.hierarchy import Class
from gpulint.semantic.local.bindings import values_of
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import name_at, names_bound_by, qualified_name, uses_in, uses_of
from gpulint.semantic.uses import Uses
from gpulint.source.kinds import is_notebook
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_MEETINGS: tuple[type[Event], ...] = (Waited, GroupStarted, Backward, WrapperCall, Escaped, NotFollowed, Iteration)
"""Where ranks meet, or may. A pass over the data takes long enough to stand for one."""


class Crowd(NamedTuple):
    """What shows that several processes run a line."""

    site: Site
    label: str = "one of several processes"


def crowd_at(trace: Trace, use: Saved | PathUsed) -> Crowd | None:
    entered = (each for each in trace.events(FolderEntered) if each.process is use.process and each.serial < use.serial)
    if any(differs_between_ranks(each.path) for each in entered):
        return None  # each rank works in a folder of its own
    group = group_at(trace, use)
    if group is not None and _is_only_offered_to_notebook(trace, use, group):
        return None
    if group is not None:
        return Crowd(group.site) if trace.once(Ranks).are_several(use) and not _is_refused(group, use) else None
    for frame in use.frame.stack():
        cls, crowd = frame.owner, None
        if cls is not None and _is_callback(trace, frame, cls):
            crowd = Crowd(cls.site, "a trainer calls this on every rank")
        elif cls is not None and frame.is_entry and frame.name == "__init__":
            crowd = _own_guard(trace, cls)
        if cls is not None and crowd is not None:
            return None if may_differ_between_ranks(trace, cls, use.path) else crowd
    return None


def group_at(trace: Trace, use: Saved | PathUsed | RunOpened) -> Happened | None:
    return use.group or _later_group(trace, use) or _owners_group(use)


def _is_only_offered_to_notebook(trace: Trace, use: Event, group: Happened) -> bool:
    """A notebook is one process, whatever group the code that it calls could start."""
    is_asked_for = Milestone.SPAWNED in use.process or Milestone.GROUP_REQUIRED in use.process
    return is_notebook(trace.module.path) and group.site.module is not trace.module and not is_asked_for


def _is_refused(group: Happened, use: Event) -> bool:
    """The branch that starts the group asserts that an option is off, and the use needs it on."""
    around = group.site.around
    blocks = [block for each in around for block in nodes.blocks_of(each) if around[-1] in block]
    asserted = {answer_to(each.test, True) for block in blocks for each in block if isinstance(each, nodes.Assert)}
    return any(answer_to(each.site.node, not each.holds) in asserted for each in use.context.conditions())


def _later_group(trace: Trace, use: Event) -> Happened | None:
    """A launcher starts all ranks at the first line. A program that starts them itself runs alone until it does."""
    group = use.process.get(Milestone.GROUP)
    if not isinstance(group, Happened) or group.route.fallback or name_at(group.site) == "launch":
        return None
    if are_alternatives(group.route, use.context):
        return None
    starts_them = any(not uses_in(each).called.isdisjoint(PROCESS_STARTERS) for each in trace.modules)
    return group if Milestone.SPAWNED in use.process or (trace.is_program and not starts_them) else None


def _owners_group(use: Event) -> Happened | None:
    """A method that tests the rank is meant for every rank of the group that its constructor has started."""
    group = use.process.get(Milestone.OWNER_GROUP)
    return group if isinstance(group, Happened) and Milestone.TESTED_RANK in use.process else None


def are_alternatives(first: Route, second: Route) -> bool:
    """They lie in different branches of a test, or of one that is written twice, be it as a part of another."""
    answers = {answer_to(*part) for each in second.conditions() for part in settled_parts(each.site.node, each.holds)}
    return any(
        answer_to(test, not holds) in answers
        for each in first.conditions()
        for test, holds in settled_parts(each.site.node, each.holds)
        if not isinstance(each.value, RankTest) or _is_beside_rank_test(each, test)
    )


def _is_beside_rank_test(condition: Condition, part: nodes.Node) -> bool:
    return part is not condition.site.node and not may_single_out_a_rank(uses_of(condition.site.at(part)))


def _is_callback(trace: Trace, frame: Frame, cls: Class) -> bool:
    """One whose author expects several ranks, or that a program uses which is launched on several."""
    bases = [each.split(".") for each in cls.library_bases]
    is_hook = frame.name == "__init__" or frame.name.startswith("on_")
    if not is_hook or not any(each[0] in CALLBACK_PACKAGES and each[-1] in CALLBACK_BASES for each in bases):
        return False
    return any(files.names_main_process(each.words) for each in cls.uses) or any(
        trace.project.launched(each.path).on_several_ranks and occurrences_in(each).named(cls.name)
        for each in modules_mentioning(trace.project, cls.name) or ()
    )


def _own_guard(trace: Trace, cls: Class) -> Crowd | None:
    """A class that keeps its other writes from the other ranks is made on all of them."""
    for saved in trace.events(Saved):
        for test in saved.context.conditions():
            if isinstance(test.value, RankTest) and test.value.main is not None and cls.site.holds(test.site):
                return Crowd(test.site, "its class expects to be made on every rank")
    return None


def may_be_kept_from_some_ranks(trace: Trace, use: Event) -> bool:
    """By a test that the analysis cannot answer."""
    tests = (each for each in use.context.conditions() if not each.by_raising and _is_about_ranks(each))
    return any(not _leaves_ddp(trace, use, each) for each in tests) or tests_ranked_field(trace.project, use.context)


def _leaves_ddp(trace: Trace, use: Event, condition: Condition) -> bool:
    """The test finds DDP to be chosen, or DeepSpeed or its like to be off in a program that then trains under DDP."""
    test, holds = condition.site.node, condition.holds
    if isinstance(test, nodes.Unary):
        test, holds = test.operand, not holds
    if isinstance(test, nodes.Compare) and test.operators in (["!="], ["is"]):
        holds = not holds
    uses = uses_of(condition.site)
    if holds and isinstance(test, nodes.Compare) and test.operators in (["=="], ["!="]):
        return any(map(is_ddp, uses.strings))
    if holds or isinstance(test, nodes.Logical) or not chooses_other_strategy(uses) or may_single_out_a_rank(uses):
        return False
    wraps = (each.wrap.strategy for each in trace.events(Wrapped) if each.process is use.process)
    return any(each.syncs_gradients and (each.by_framework or not each.holds_shard) for each in wraps)


def _is_about_ranks(condition: Condition) -> bool:
    test, uses = condition.value, uses_of(condition.site)
    if isinstance(test, (Const, Likely)):
        return False
    if isinstance(test, RankTest):
        return test.cause is None or test.cause.trait is Trait.ONE_SIDED or _gives_up(condition)
    if test.marked(Trait.TYPE_TEST):
        return condition.holds  # the branch of one particular wrapper
    return bool(test.marked(Trait.RANKED)) or may_single_out_a_rank(uses) or may_choose_parallelism(uses)


def _gives_up(condition: Condition) -> bool:
    """The branch ends the program, as after a loss that is not finite, so the first rank to take it is alone there."""
    branch = condition.site.statement
    if not isinstance(branch, nodes.If) or condition.left_behind or not condition.holds:
        return False
    last = branch.body[-1]
    is_exit = isinstance(last, nodes.Evaluate) and qualified_name(condition.site.at(last.value)) in EXITS
    return is_exit or (isinstance(last, nodes.Jump) and last.kind == "raise")


def path_tests_before(use: Event) -> list[Condition]:
    return [each for each in use.context.conditions() if not uses_of(each.site).called.isdisjoint(PATH_TESTS)]


def finds_path(test: Condition) -> bool:
    """The path is there, as past `if not exists(path): return`."""
    node, holds = test.site.node, test.holds
    if isinstance(node, nodes.Unary) and node.operator == "not":
        node, holds = node.operand, not holds
    return holds and isinstance(node, nodes.Call) and nodes.last_name(node) in PATH_TESTS


def blocks_around(use: Event) -> list[Site]:
    """The open `with` statements, in callers too."""
    return [
        site.at(each)
        for site in use.way_there
        for each in site.around
        if isinstance(each, nodes.With) and each.header_end <= site.node.start
    ]


def may_be_shared_out(trace: Trace, use: Event) -> bool:
    """Whether a loop around it may give each rank other items, and so other paths."""
    batches = {each.site.node for each in trace.events(Iteration)}
    for site in use.way_there if use.context.loops else ():
        for loop in (each for each in site.around if isinstance(each, nodes.Loop) and each.target is not None):
            subject = uses_of(site.at(loop.subject))
            if loop in batches or may_be_one_share(subject.words):
                return True
            for each in nodes.statements_in_scope(site.function_or_module.body):
                is_source = isinstance(each, nodes.Assign) and not subject.words.isdisjoint(names_bound_by(each))
                if (is_source or each is loop) and _divides_work(site.at(loop.subject if each is loop else each)):
                    return True
                if isinstance(each, nodes.If) and _deals_out(site.at(each), each, subject):
                    return True
    return False


def _deals_out(site: Site, branch: nodes.If, items: Uses) -> bool:
    """As in `if index % world == rank: mine.append(item)`."""
    calls = (each.value for each in branch.body if isinstance(each, nodes.Evaluate))
    filled = {nodes.last_name(site.at(each).receiver) for each in calls if nodes.last_name(each) in ("append", "add")}
    return not items.words.isdisjoint(filled) and names_rank(uses_of(site.at(branch.test)))


def _divides_work(site: Site) -> bool:
    return names_rank(uses_of(site)) or any(
        (isinstance(each, nodes.Subscript) and may_choose_share(uses_of(site.at(each.index)).words))
        or (isinstance(each, nodes.Call) and divides_work(nodes.last_name(each)))
        for each in nodes.walk(site.node)
    )


def holds_file_lock(use: Event) -> bool:
    """`flock` needs an open file, so it may stand in the block that the use opens. It ends with that file's block."""
    site = use.site
    end = site.statement.end if isinstance(site.statement, nodes.With) else site.node.start
    calls = (call for name in FILE_LOCKERS for call in occurrences_in(use.frame.function_or_module).calls(name))
    for lock in (site.at(each) for each in calls if each.end <= end):
        if all(site.at(each).holds(site) for each in lock.around if isinstance(each, nodes.With)):
            return True
    managers = (block.at(each) for block in blocks_around(use) for each in getattr(block.node, "contexts", ()))
    return any(map(_is_file_lock, managers))


def _is_file_lock(manager: Site) -> bool:
    """In a module that knows such locks, whatever makes or acquires a lock, other than a thread's."""
    if uses_in(manager.module).words.isdisjoint(FILE_LOCKS):
        return False
    makers = values_of(manager) if isinstance(manager.node, nodes.Name) else [manager.node]
    called = (qualified_name(manager.at(each)) for each in makers if isinstance(each, nodes.Call))
    return any(files.names_lock(each) and "threading." not in each for each in called)


def ranks_take_turns(trace: Trace, use: Event) -> bool:
    """Under a lock or `main_process_first`, or while some ranks wait at a barrier that the others reach later."""
    for block in blocks_around(use):
        assert isinstance(block.node, nodes.With)
        if any(files.takes_turns(name_at(block.at(each))) for each in block.node.contexts):
            return True
    if holds_file_lock(use):
        return True
    waits = [each for each in trace.events(Waited) if each.process is use.process and each.serial < use.serial]
    if not waits:
        return False
    last = waits[-1].context
    if last.guard is not None:
        return last.guard.main is not True
    return last.condition is not None and not last.condition.left_behind and _is_about_ranks(last.condition)


def before_ranks_meet(trace: Trace, change: PathUsed, later: list[PathUsed]) -> list[PathUsed]:
    """An unseen call that only the main process makes is no meeting, but a barrier in its branch is."""
    meetings = [
        each.serial
        for kind in _MEETINGS
        for each in trace.events(kind)
        if each.serial > change.serial
        and each.process is change.process
        and (kind is Waited or each.context.guard is None or each.context.guard.main is not True)
    ]
    end = min(meetings, default=None)
    return [each for each in later if each.process is change.process and (end is None or each.serial < end)]
