"""Puts a write under a test for the main process."""

from collections.abc import Iterator, Sequence

from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.events.files import Access, PathUsed, Saved
from gpulint.analysis.domain.events.ranks import GroupStarted, Split, Waited
from gpulint.analysis.domain.objects import Instance
from gpulint.analysis.domain.values import Rank, RankTest, Value
from gpulint.analysis.queries.ranks import paths
from gpulint.analysis.queries.trace import Trace
from gpulint.diagnostics import Edit
from gpulint.edits.blocks import indent_under
from gpulint.edits.imports import Spelling, spell
from gpulint.libraries import transformers
from gpulint.libraries.accelerate import ACCELERATOR
from gpulint.libraries.others import SHARDERS
from gpulint.libraries.python import LOCAL_CALLS, LOCAL_PACKAGES
from gpulint.libraries.torch.distributed import RankScope
from gpulint.rules.proposals import Proposal
from gpulint.rules.support.reporting import fix, unproved
from gpulint.semantic.everywhere.mentions import is_mentioned
from gpulint.semantic.local.bindings import is_bound
from gpulint.semantic.occurrences import Occurrences, occurrences_in
from gpulint.semantic.scopes import names_bound_by, names_bound_in, qualified_name, uses_in, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_TAKES_STATE = ("state_dict", transformers.SAVER)


def guard_writes(trace: Trace, first: Saved, others: Sequence[Saved]) -> Proposal | None:
    """Those of the others that cannot be guarded are left, and get a finding of their own afterwards."""
    edits = _guarding(trace, first)
    if not edits:
        return None
    for more in (_guarding(trace, each) for each in others):
        new = [each for each in more if each not in edits]
        if all(each.end < made.start or made.end < each.start for each in new for made in edits):
            edits += new
    needs = unproved("the main process has all that is to be written, and no other machine needs the file")
    return fix("write on the main process only", *edits, needs=needs)


def _guarding(trace: Trace, saved: Saved) -> list[Edit]:
    statement = saved.site.statement
    whole = saved.site.at(statement)
    if not _only_writes(saved, statement) or _may_communicate(trace, saved, whole) or _is_used_at_once(trace, saved):
        return []
    test = _own_test(trace, saved) or _plain_test(trace, saved)
    guard = test and indent_under(whole.module, f"if {test.code}:", statement)
    return [*test.edits, guard] if test and guard else []


def _only_writes(saved: Saved, statement: nodes.Stmt) -> bool:
    """The other ranks miss nothing that it computes."""
    if any(isinstance(each, (nodes.Walrus, nodes.Yield)) for each in nodes.walk(statement)):
        return False
    if isinstance(statement, nodes.Evaluate):
        return statement.value is saved.site.node
    if not isinstance(statement, nodes.With) or statement.contexts != [saved.site.node]:
        return False
    inside = list(nodes.statements_in_scope(statement.body))
    if not all(isinstance(each, (nodes.Evaluate, nodes.Loop, nodes.If)) for each in inside):
        return False
    targets = [*statement.targets, *(each.target for each in inside if isinstance(each, nodes.Loop))]
    bound = {each.id for target in filter(None, targets) for each in nodes.walk(target) if isinstance(each, nodes.Name)}
    found = occurrences_in(saved.frame.function_or_module)
    return not any(_is_read_after(found, name, statement) for name in bound)


def _is_read_after(found: Occurrences, name: str, statement: nodes.Stmt) -> bool:
    """Before anything binds it anew."""
    later = sorted((each for each in found.names(name) if each.start >= statement.end), key=lambda each: each.start)
    if not later:
        return False
    if store := found.assignment_to(later[0]):
        return any(store.value.start <= each.start < store.end for each in later)
    return not is_bound(found, later[0]) or isinstance(found.parents[later[0]], nodes.Update)


def _may_communicate(trace: Trace, saved: Saved, whole: Site) -> bool:
    if any(whole.holds(each.site) for each in trace.events(Waited)):
        return True
    for call in (each for each in nodes.walk(whole.node) if isinstance(each, nodes.Call)):
        name = nodes.last_name(call)
        is_local = name in LOCAL_CALLS or qualified_name(whole.at(call)).partition(".")[0] in LOCAL_PACKAGES
        if not (is_local or call is saved.site.node or name in (*_TAKES_STATE, "unwrap_model")):
            return True
    # A shard that one rank saves is no checkpoint, even where taking it needs no other rank.
    may_hold_state = saved.api != "open" or not uses_of(whole).called.isdisjoint(_TAKES_STATE)
    return may_hold_state and trace.once(_may_shard)


def _may_shard(trace: Trace) -> bool:
    return trace.launched.sharded or is_mentioned(trace.project, *SHARDERS)


def _is_used_at_once(trace: Trace, saved: Saved) -> bool:
    """The other ranks would need a barrier before they go on to use the file."""
    later = [each for each in trace.events(PathUsed) if each.process is saved.process and each.serial > saved.serial]
    waits = [each.serial for each in trace.events(Waited) if each.serial > saved.serial]
    return any(
        each.access is not Access.WRITE
        and each.site != saved.site
        and (not waits or each.serial < waits[0])
        and (paths.is_same_path(later[0], each) or paths.lies_in(each, later[0]))
        for each in later
    )


def _own_test(trace: Trace, saved: Saved) -> Spelling | None:
    """One that the function has already made, or else one of its variables."""
    taken = {each.site for each in saved.context.conditions()}
    for split in trace.events(Split):
        node = split.site.node
        is_plain = nodes.dotted(node) is not None or isinstance(node, (nodes.Call, nodes.Compare))
        if split.frame is not saved.frame or not is_plain or not _tests_for_main(split.test):
            continue
        # Under a further test, such as `if distributed:`, it may need the group.
        is_as_safe = all(each.site in taken for each in split.context.conditions()) and split.serial < saved.serial
        variables = {each.id for each in nodes.walk(node) if isinstance(each, nodes.Name)}
        if is_as_safe and not _may_have_ended(saved) and all(_is_ready(saved, each) for each in variables):
            return Spelling(split.site.code, ())
    return next((Spelling(code, ()) for code in _tests_of_variables(saved)), None)


def _tests_for_main(test: Value) -> bool:
    return isinstance(test, RankTest) and test.main is True and test.always_splits and test.scope is not RankScope.LOCAL


def _tests_of_variables(saved: Saved) -> Iterator[str]:
    for name, value in saved.frame.slots.items():
        if not _is_ready(saved, name) or len(saved.frame.bindings.get(name, ())) > 1:
            continue
        if isinstance(value, Instance) and value.library == ACCELERATOR:
            yield f"{name}.is_main_process"
        elif _tests_for_main(value) and not value.is_guessed:
            yield name
        elif isinstance(value, Rank) and value.scope in (RankScope.GLOBAL, RankScope.SPAWNED) and value.sure:
            is_unconditional = Milestone.GROUP_REQUIRED in saved.process  # alone, it might be -1
            if is_unconditional and (value.scope is RankScope.GLOBAL or _is_one_machine(saved)):
                yield f"{name} == 0"


def _is_one_machine(saved: Saved) -> bool:
    rank = saved.group.detail if saved.group else None
    return isinstance(rank, Rank) and rank.scope is RankScope.SPAWNED


def _is_ready(saved: Saved, name: str) -> bool:
    """It is bound on every path to the write."""
    function, body = saved.frame.function, saved.frame.function_or_module.body
    if function and (name not in names_bound_in(body) or any(each.name == name for each in function.node.parameters)):
        return True
    return any(
        name in names_bound_by(each)
        for each in nodes.unconditional(body)
        if each.end <= saved.site.node.start and not isinstance(each, (nodes.If, nodes.Loop))
    )


def _plain_test(trace: Trace, saved: Saved) -> Spelling | None:
    """It holds on every rank while there is no group."""
    has_started = any(
        each.process is saved.process and each.serial < saved.serial for each in trace.events(GroupStarted)
    )
    if not has_started or _may_have_ended(saved):
        return None
    dist = spell(saved.site, "torch.distributed")
    return Spelling(f"not {dist.code}.is_initialized() or {dist.code}.get_rank() == 0", dist.edits)


def _may_have_ended(saved: Saved) -> bool:
    """Whether an earlier statement may have destroyed the group, itself or through a function of its module."""
    for site in saved.way_there:
        if "destroy_process_group" not in uses_in(site.module).called:
            continue
        found = occurrences_in(site.module)
        ends = list(found.calls("destroy_process_group"))
        holders = [each for call in ends for each in nodes.enclosing_statements(site.module, call.start)[:1]]
        ends += [call for each in holders if isinstance(each, nodes.FunctionDef) for call in found.calls(each.name)]
        top = site.around[0]
        start = top.start if isinstance(top, (nodes.FunctionDef, nodes.ClassDef)) else 0
        if any(start <= each.start and each.end <= site.node.start for each in ends):
            return True
    return False
