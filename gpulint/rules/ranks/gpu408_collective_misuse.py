"""The ranks call `torch.distributed` in a way that cannot work."""

from gpulint.analysis.domain.events.base import Event, Milestone
from gpulint.analysis.domain.events.data import Constructed
from gpulint.analysis.domain.events.ranks import FrameworkGather, GroupCall, GroupStarted
from gpulint.analysis.domain.values import Const, Items, Likely, Value, is_surely_false
from gpulint.analysis.domain.variation import depends_on_rank, unevenness
from gpulint.analysis.guesses.conditions import may_ask_for_group, may_choose_parallelism
from gpulint.analysis.guesses.variation import may_even_out
from gpulint.analysis.queries.ranks.variation import may_part_ranks
from gpulint.analysis.queries.trace import Trace, between
from gpulint.libraries.torch.data import DISTRIBUTED_SAMPLER
from gpulint.libraries.torch.distributed import COLLECTIVES, SAME_SIZE_INPUT
from gpulint.rules.ranks.collectives.ports import own_port
from gpulint.rules.support.reporting import ERROR, WARNING, Premise, Report, Results
from gpulint.semantic.local.bindings import values_of
from gpulint.semantic.occurrences import Occurrences, occurrences_in
from gpulint.semantic.scopes import uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

PREMISE = Premise.SEVERAL_RANKS
_END = "destroy_process_group"


def check(trace: Trace) -> Results:
    calls = [each for each in trace.events(GroupCall) if not each.context.fallback]
    for started in trace.events(GroupStarted):
        yield from _too_early(trace, started, calls)
        yield from own_port(trace, started)
    for call in calls:
        if Milestone.ALONE in call.process:
            continue
        if call.operation in COLLECTIVES:
            yield from _result_used(call)
        if call.is_world:
            yield from _too_late(trace, call)
            position = SAME_SIZE_INPUT.get(call.operation)
            yield from _of_unequal_sizes(call, call.call.get(position, "tensor") if position is not None else None)
        if call.operation == "send" and call.is_world:
            yield from _all_send_first(call, calls)
    for gather in trace.events(FrameworkGather):
        if not gather.context.fallback and _is_picked_tensor(gather.given):
            yield from _of_unequal_sizes(gather, gather.given)


def _too_early(trace: Trace, started: GroupStarted, calls: list[GroupCall]) -> Results:
    on_the_way = list(started.context.conditions())
    if started.context.fallback or any(
        each.process is started.process for each in between(trace.events(GroupStarted), -1, started.serial)
    ):
        return
    if started.context.catches(ValueError) or any("is_initialized" in uses_of(each.site).words for each in on_the_way):
        return  # the program expects that a group may exist already
    earlier: list[GroupCall | Constructed] = [
        each for each in calls if each.process is started.process and each.serial < started.serial
    ]
    if any(isinstance(each, GroupCall) and each.operation == _END for each in earlier):
        return
    earlier += [
        each
        for each in between(trace.events(Constructed), -1, started.serial)
        if each.process is started.process and _asks_group(each)
    ]
    for use in sorted(earlier, key=lambda each: each.serial):
        if _is_reached(use, shared={each.site for each in on_the_way}) and not _is_on_another_path(use, started):
            yield Report(
                ERROR,
                use.site,
                f"{use.site.quote} needs the process group, but runs before it is started, so it crashes",
                "Start the group first, or read the `RANK` and `WORLD_SIZE` variables",
                [
                    (started.site, "started only here"),
                    *((each, "reached through this call") for each in use.frame.calls[:3]),
                ],
                reached_by=[use.context],
                rests_on_absence=True,
            )
            return


def _asks_group(made: Constructed) -> bool:
    is_told = made.call.open or all(made.call.get(*each) is not None for each in ((1, "num_replicas"), (2, "rank")))
    return made.instance.library == DISTRIBUTED_SAMPLER and not is_told and not made.context.fallback


def _is_reached(use: Event, shared: set[Site]) -> bool:
    """Whether no handler expects the failure, and no test on the way may ask if there is a group."""
    if use.context.catches(ValueError) or use.context.catches(RuntimeError):
        return False
    own = [each for each in use.context.conditions() if each.site not in shared and not isinstance(each.value, Const)]
    return not any(
        isinstance(each.value, Likely)
        or may_choose_parallelism(uses_of(each.site))
        or may_ask_for_group(uses_of(each.site))
        for each in own
    )


def _is_on_another_path(use: Event, started: Event) -> bool:
    answers = {(each.site, each.holds) for each in started.context.conditions()}
    return any((each.site, not each.holds) in answers for each in use.context.conditions())


def _too_late(trace: Trace, call: GroupCall) -> Results:
    ended = call.group_ended
    if ended is None or call.operation == _END or ended.route.is_optional or may_part_ranks(ended.route):
        return
    end = next(
        (each for each in trace.events(GroupCall) if each.site == ended.site and each.process is call.process), None
    )
    if end is None or end.context.loops or between(trace.events(GroupStarted), end.serial, call.serial):
        return
    earlier = (each for each in between(trace.events(GroupCall), end.serial, call.serial) if each.is_world)
    if _is_reached(call, shared=set()) and not any(_is_reached(each, set()) for each in earlier):
        # A helper serves earlier callers too, so what comes too late is the first call made since.
        running = list(end.frame.stack())
        site = call.way_there[min(sum(each not in running for each in call.frame.stack()), len(call.frame.calls))]
        yield Report(
            ERROR,
            site,
            f"{site.quote} needs the process group, but runs after it is destroyed, so it crashes",
            "Destroy the group last, or keep the rank in a variable",
            [(ended.site, "destroyed here"), (call.site, "needs the group")],
            reached_by=[call.context],
        )


def _result_used(call: GroupCall) -> Results:
    waits = call.call.keywords.get("async_op")
    if call.call.open or len(call.call.arguments) > COLLECTIVES[call.operation] + 1:
        return
    if waits is not None and not is_surely_false(waits):
        return
    statement = call.site.statement
    if isinstance(statement, nodes.Evaluate) and statement.value is call.site.node:
        return
    found = occurrences_in(call.site.function_or_module)
    uses: list[nodes.Node] = [call.site.node]
    if (
        isinstance(statement, nodes.Assign)
        and statement.value is call.site.node
        and isinstance(target := statement.targets[0], nodes.Name)
    ):
        later = sorted(
            (each for each in found.names(target.id) if each.start > statement.end), key=lambda each: each.start
        )
        given = nodes.dotted(call.call.site_of(0, "tensor").node)
        uses = [each for each in later[:1] if not found.assignment_to(each) or _is_read_to_rebind(found, each, later)]
        if uses and given == target.id:
            uses = [statement]
    if any(each is statement or _needs_a_value(found, each) for each in uses):
        yield Report(
            ERROR,
            call.site,
            f"{call.site.quote} works in place and returns None, but its result is used as a value",
            "Call it as a statement, and go on with the tensor that it was given",
            always_fails=True,
            reached_by=[call.context],
        )


def _is_read_to_rebind(found: Occurrences, target: nodes.Name, names: list[nodes.Name]) -> bool:
    """As in `total = total / count`."""
    statement = found.assignment_to(target)
    return statement is not None and any(statement.value.start <= each.start < statement.end for each in names)


def _needs_a_value(found: Occurrences, node: nodes.Node) -> bool:
    parent = found.parents.get(node)
    if isinstance(parent, nodes.Attribute):
        return parent.name not in ("wait", "get_future", "is_completed")
    return isinstance(parent, (nodes.Binary, nodes.Update, nodes.Subscript))


def _is_picked_tensor(given: Value) -> bool:
    """A rank's slice of a list may be of objects, which a framework gathers whatever their number."""
    cause = unevenness(given)
    is_slice = cause is not None and isinstance(getattr(cause.site.node, "index", None), nodes.Slice)
    return not is_slice and not isinstance(given, Items)


def _of_unequal_sizes(call: Event, given: Value | None) -> Results:
    cause = unevenness(given) if given is not None else None
    function = call.frame.function
    if cause is None or (function is not None and may_even_out(function.uses)):
        return
    if isinstance(call, GroupCall) and call.operation == "all_gather" and not _has_buffers_like_input(call):
        return
    yield Report(
        WARNING,
        call.site,
        f"{call.site.quote} needs tensors of one size, but each rank's has its own length, so the job hangs or gets "
        "wrong values",
        "Pad the tensors to one length, or use `all_gather_object`",
        [(cause.site, "its length differs between ranks")],
        reached_by=[call.context],
    )


def _has_buffers_like_input(call: GroupCall) -> bool:
    """NCCL does gather tensors of several sizes into buffers that are made to fit each."""
    buffers = call.call.site_of(0, "tensor_list")
    made = values_of(buffers) if isinstance(buffers.node, nodes.Name) else []
    return bool(made) and all(
        each and any(name.endswith("_like") or name == "clone" for name in uses_of(buffers.at(each)).called)
        for each in made
    )


def _all_send_first(send: GroupCall, calls: list[GroupCall]) -> Results:
    peer = send.call.get(1, "dst")
    if peer is None or not depends_on_rank([peer]) or send.context.is_optional or may_part_ranks(send.context):
        return
    if send.context.guard is not None or (
        any(each.is_entry for each in send.frame.stack()) and Milestone.GROUP not in send.process
    ):
        return
    own = [each for each in calls if each.process is send.process and each.operation in ("recv", "irecv")]
    if own and own[0].serial > send.serial and own[0].frame is send.frame:
        yield Report(
            ERROR,
            send.site,
            f"{send.site.quote} waits for its receiver, but every rank sends before it receives, so the job hangs",
            "Start both together with `batch_isend_irecv`, or let even ranks send first and odd ranks receive first",
            [(own[0].site, "no rank gets here")],
            reached_by=[send.context],
        )
