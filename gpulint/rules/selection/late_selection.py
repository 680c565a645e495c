"""For GPU304: a process selects its GPU, but too late, or before it can know its rank."""

from collections.abc import Iterator

from gpulint.analysis.domain.events.base import Event, Milestone
from gpulint.analysis.domain.events.calls import NotFollowed
from gpulint.analysis.domain.events.devices import CurrentDeviceUsed, GpuChosen, UnselectedGpuUsed
from gpulint.analysis.domain.events.ranks import GroupStarted
from gpulint.analysis.domain.values import Const, Device, Happened, Likely, Rank, Route
from gpulint.analysis.guesses.ranks import asks_if_group_runs
from gpulint.analysis.queries.ranks.processes import has_own_mask
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.others import DEVICE_SELECTORS
from gpulint.libraries.torch.distributed import OBJECT_COLLECTIVES, RANK_VARIABLES
from gpulint.libraries.torch.tensors import SIZED_FACTORIES
from gpulint.rules.support.reporting import ERROR, NOTE, WARNING, Fact, Report, Results
from gpulint.semantic.effects import Effect, own_effects
from gpulint.semantic.local.bindings import values_of
from gpulint.semantic.resolution import Names
from gpulint.semantic.scopes import name_at, scope_of, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_MOVES = ("cuda", "to")


def used_before_selection(trace: Trace) -> Results:
    uses: dict[Happened, list[UnselectedGpuUsed]] = {}
    unselected = {each.site for each in trace.events(UnselectedGpuUsed)}
    yield from (Fact(_in_time(each.site)) for each in trace.events(CurrentDeviceUsed) if each.site not in unselected)
    for use in trace.events(UnselectedGpuUsed):
        selection, group = use.process.get(Milestone.DEVICE_SELECTED), use.process.get(Milestone.GROUP)
        if not isinstance(selection, Happened) or not isinstance(group, Happened) or not _is_per_rank(selection):
            continue
        if _puts_data_there(use.site) and _leads_to(use, selection.route, group.route) and not has_own_mask(use):
            uses.setdefault(selection, []).append(use)
    for selection, found in uses.items():
        use, *others = sorted(found, key=lambda each: _is_thrown_away(each.site))
        if _may_have_selected(trace, use):
            continue
        has_callers = not trace.project.is_snippet and any(each.is_entry for each in use.frame.stack())
        yield Report(
            NOTE if has_callers or _is_thrown_away(use.site) else WARNING,
            use.site,
            f"{use.site.quote} runs before {selection.site.quote}, so it uses GPU 0 on every rank"
            + (", unless a caller has selected another" if has_callers else ""),
            "Select the GPU first",
            [(selection.site, "selected only here"), *((each.site, "also too early") for each in others[:3])],
            explains=[each.site for each in others],
            unless=(_in_time(use.site),) if has_callers else (),
            reached_by=[use.context],
        )


def _in_time(use: Site) -> str:
    return f"comes after the selection:{use.key}"


def _is_per_rank(selection: Happened) -> bool:
    device = selection.detail
    return isinstance(device, Device) and isinstance(device.index, Rank) and not selection.route.fallback


def _puts_data_there(site: Site) -> bool:
    is_made_there = isinstance(site.node, nodes.Call) and site.node.keyword("device") is not None
    return is_made_there or name_at(site) in (*_MOVES, *OBJECT_COLLECTIVES)


def _is_thrown_away(use: Site) -> bool:
    """A tensor that is made only to start CUDA costs a context on GPU 0, and nothing else."""
    statement = use.statement
    chain = statement.value if isinstance(statement, nodes.Evaluate) else None
    while isinstance(chain, nodes.Call) and isinstance(inner := use.at(chain).receiver, nodes.Call):
        chain = inner
    return isinstance(chain, nodes.Call) and name_at(use.at(chain)) in (*SIZED_FACTORIES, "tensor")


def _leads_to(use: UnselectedGpuUsed, selection: Route, group: Route) -> bool:
    """Whether every rank that goes on to select a GPU has made the use, or may as far as the GPUs decide."""
    if use.context.guard is not None or use.context.catches(RuntimeError):
        return False
    shared = {*selection.conditions(), *group.conditions()}
    answers = {each.site: each.holds for each in shared}
    for test in (each for each in use.context.conditions() if each not in shared and not each.by_raising):
        if answers.get(test.site, test.holds) is not test.holds:
            return False
        # A test of unknown outcome may be the one for a single process, unless the group has just started under it.
        starts_group = use.group is not None and test.outer is group.condition and test.frame is use.frame
        if not (test.value.holds is test.holds if isinstance(test.value, Likely) else starts_group):
            return False
    return True


def _may_have_selected(trace: Trace, use: Event) -> bool:
    """In a framework, in a module as it loads, or in a call that was not followed."""
    skipped = (each for each in trace.events(NotFollowed) if each.process is use.process and each.serial < use.serial)
    return (
        Milestone.FRAMEWORK in use.process
        or not DEVICE_SELECTORS.isdisjoint(trace.uses.packages)
        or any(
            Effect.SELECTS_DEVICE in own_effects(scope_of(each).top_level)
            for each in trace.modules
            if each is not trace.module
        )
        or any(Effect.SELECTS_DEVICE in trace.effects_of(each.function.callee) for each in skipped)
    )


def selected_before_group(trace: Trace) -> Results:
    """`get_rank() if is_initialized() else 0` is 0 on every rank until the group has started."""
    starts = {id(each.process): each for each in reversed(trace.events(GroupStarted))}
    for chosen in trace.events(GpuChosen) if starts else ():
        start, rank = starts.get(id(chosen.process)), chosen.device.index
        if start is None or start.serial < chosen.serial or not isinstance(rank, Rank) or chosen.context.fallback:
            continue
        # A start that does not ask first would fail if a caller had made a group.
        if name_at(chosen.site) != "set_device" or not _always_follows(start, chosen) or has_own_mask(chosen):
            continue
        selection = chosen.process.get(Milestone.DEVICE_SELECTED)
        asked = next((each for each in _sources(trace, rank.site) if _asks_group_if_any(each)), None)
        if asked is None or not isinstance(selection, Happened) or selection.site != chosen.site:
            continue
        variable = next(iter(sorted(uses_of(rank.site).strings & RANK_VARIABLES.keys())), None)
        yield Report(
            NOTE if variable else ERROR,
            asked,
            f"{asked.quote} runs before the group starts and cannot tell the rank, "
            f"so {f'without `{variable}` ' if variable else ''}every rank selects the same GPU",
            "Take the rank from the launcher's variables, or select the GPU after `init_process_group`",
            [(chosen.site, "selects the GPU"), (start.site, "the group starts here")],
            reached_by=[chosen.context],
        )


def _always_follows(start: GroupStarted, chosen: GpuChosen) -> bool:
    earlier = set(chosen.context.conditions())
    return not start.context.fallback and all(
        each in earlier or each.by_raising or isinstance(each.value, (Const, Likely))
        for each in start.context.conditions()
    )


def _sources(trace: Trace, rank: Site) -> Iterator[Site]:
    """The expression of a rank, what the functions in it return, and what its variables were assigned."""
    yield rank
    for call in (each for each in nodes.walk(rank.node) if isinstance(each, nodes.Call)):
        helper = Names(trace.project).resolve(rank.module, nodes.dotted(call.function) or "?")
        if isinstance(helper, Site) and isinstance(helper.node, nodes.FunctionDef):
            returns = (each for each in nodes.statements_in_scope(helper.node.body) if isinstance(each, nodes.Return))
            yield from (helper.at(each.value) for each in returns if each.value is not None)
    for name in (each for each in nodes.walk(rank.node) if isinstance(each, nodes.Name)):
        if len(values := values_of(rank.at(name))) == 1 and values[0] is not None:
            yield rank.at(values[0])


def _asks_group_if_any(site: Site) -> bool:
    """Whether it gives the group's rank, and a constant where there is no group."""
    if "torch.distributed.get_rank" not in uses_of(site).calls:
        return False
    statement = site.statement
    choice = getattr(statement, "value", None)
    if isinstance(choice, nodes.Conditional):
        has_constant = any(isinstance(each, nodes.Constant) for each in (choice.then, choice.otherwise))
        return has_constant and asks_if_group_runs(uses_of(site.at(choice.test)))
    function = site.function
    if (
        function is None
        or not isinstance(statement, nodes.Return)
        or not asks_if_group_runs(uses_of(site.at(function)))
    ):
        return False
    others = [each for each in nodes.statements_in_scope(function.body) if each is not statement]
    return all(isinstance(each.value, nodes.Constant) for each in others if isinstance(each, nodes.Return))
