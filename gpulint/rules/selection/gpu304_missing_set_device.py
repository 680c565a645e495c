"""An NCCL process uses its current GPU without having chosen its own."""

from gpulint.analysis.domain.events.base import Event, Milestone
from gpulint.analysis.domain.events.calls import NotFollowed
from gpulint.analysis.domain.events.devices import (
    CurrentDeviceUsed,
    LayerCall,
    MaskSet,
    Moved,
    Placement,
    placements_of,
)
from gpulint.analysis.domain.events.ranks import GroupCall, Waited
from gpulint.analysis.domain.events.training import Backward
from gpulint.analysis.domain.events.wrappers import Wrapped, WrapperCall
from gpulint.analysis.domain.models import place_of
from gpulint.analysis.domain.values import Const, Happened, text_of
from gpulint.analysis.queries.ranks.processes import has_own_mask, may_select_device
from gpulint.analysis.queries.trace import Trace, between
from gpulint.rules.selection.late_frameworks import moved_before_framework
from gpulint.rules.selection.late_masks import is_for_others, is_put_back, picks_same_gpus_by_index
from gpulint.rules.selection.late_selection import selected_before_group, used_before_selection
from gpulint.rules.selection.questions import only_asks
from gpulint.rules.support.reporting import ERROR, NOTE, WARNING, Fact, Premise, Report, Results, as_note
from gpulint.semantic.scopes import name_at
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

PREMISE = Premise.SEVERAL_RANKS
_RUNNER_SELECTS = "a program selects the GPU and then runs another"
_WORK: tuple[type[Event], ...] = (GroupCall, Placement, Moved, LayerCall, Wrapped, WrapperCall, Backward, NotFollowed)
_MEETINGS: tuple[type[Event], ...] = (Waited, Wrapped)


def check(trace: Trace) -> Results:
    if may_select_device(trace):
        yield from used_before_selection(trace)
        yield from selected_before_group(trace)
        yield from moved_before_framework(trace)
        yield from (Fact(_chosen_for(module.path)) for module in trace.modules)
        if "runpy" in trace.uses.packages and trace.launched.on_several_ranks:
            yield Fact(_RUNNER_SELECTS)
        return
    if trace.launched.has_one_gpu_each or any(_is_own_late_mask(trace, each) for each in trace.events(MaskSet)):
        return
    uses: dict[Happened, list[CurrentDeviceUsed]] = {}
    for use in trace.events(CurrentDeviceUsed):
        group = use.process.get(Milestone.NCCL) or _with_default_backend(use)
        if not isinstance(group, Happened) or has_own_mask(use) or use.context.fallback:
            continue
        if _is_last_barrier(trace, use) or _is_first_rank(use) or only_asks(use.site):
            continue
        if use.group is not None or (not use.context.is_optional and use.site in trace.once(_moves_of_ddp_models)):
            uses.setdefault(group, []).append(use)
    for group, found in uses.items():
        is_bound = isinstance(group.detail, Const) and group.detail.value
        moves = [each for each in found if name_at(each.site) not in ("barrier", "pin_memory", "synchronize")]
        if is_bound and not moves:
            continue
        use = (moves or found)[0]
        if not moves:
            severity, outcome = NOTE, "can make every rank take memory on GPU 0 for a CUDA context"
        elif _may_communicate(trace, use):
            severity, outcome = ERROR, "means GPU 0 on every rank, and the job hangs or NCCL reports a duplicate GPU"
        else:
            severity, outcome = WARNING, "means GPU 0 on every rank, which can run out of memory"
        report = Report(
            severity,
            group.site,
            f"no process selects its GPU, so {use.site.quote} {outcome}",
            "Call `torch.cuda.set_device(local_rank)` before `init_process_group`",
            [(use.site, "uses the current GPU")],
            unless=_callers_choice(trace, group, use),
            explains=[each.site for each in found],
            reached_by=[use.context],
            rests_on_absence=True,
        )
        is_idle = severity is WARNING and not (trace.launched.on_several_ranks or Milestone.SPAWNED in use.process)
        yield as_note(report, "no collective is seen, and nothing starts it on several ranks") if is_idle else report


def _may_communicate(trace: Trace, use: CurrentDeviceUsed) -> bool:
    """A snippet or a helper shows only a part of its program."""
    if trace.project.is_snippet or use.context.is_assumed:
        return True
    return any(each.process is use.process for kind in _MEETINGS for each in trace.events(kind))


def _callers_choice(trace: Trace, group: Happened, use: CurrentDeviceUsed) -> tuple[str, ...]:
    """Another program that shares a helper selects nothing for this one, unless it calls into this one too."""
    if use.context.is_assumed or not trace.is_program:
        return (_chosen_for(group.site.module.path),)
    if trace.launched.on_several_ranks:
        return ()
    return (_RUNNER_SELECTS,) if use.frame.function is None else (_RUNNER_SELECTS, _chosen_for(trace.module.path))


def _is_own_late_mask(trace: Trace, mask: MaskSet) -> bool:
    """The program does choose a GPU for each process. That it comes too late is GPU302's finding."""
    text = text_of(mask.value)
    if mask.cuda_started is None or (text is not None and (mask.value.sure or "," in text)):
        return False
    return not (is_for_others(mask, text or "{}") or is_put_back(mask) or picks_same_gpus_by_index(trace, mask))


def _is_first_rank(use: CurrentDeviceUsed) -> bool:
    """GPU 0 is that rank's own, as in a program that insists on one process for each machine."""
    return use.context.guard is not None and use.context.guard.main is True


def _is_last_barrier(trace: Trace, use: CurrentDeviceUsed) -> bool:
    """NCCL picks a barrier's GPU by the rank, and memory on GPU 0 no longer matters once the work is done."""
    if name_at(use.site) != "barrier" or use.context.loops or any(each.is_entry for each in use.frame.stack()):
        return False
    later = (each for kind in _WORK for each in between(trace.events(kind), use.serial) if each.process is use.process)
    return all(name_at(each.site) in ("barrier", "destroy_process_group", "get_rank") for each in later)


def _moves_of_ddp_models(trace: Trace) -> set[Site]:
    """These matter even before the group starts, since the model stays where they put it."""
    wraps = (each.wrap for each in trace.events(Wrapped) if each.wrap.strategy.syncs_gradients)
    return {move.site for wrap in wraps for move in placements_of(place_of(wrap.inner))}


def _with_default_backend(use: CurrentDeviceUsed) -> Happened | None:
    """Such a group sends GPU tensors through NCCL, and others through Gloo."""
    group = use.group
    if group is None or name_at(use.site) not in ("cuda", "to") or name_at(group.site) != "init_process_group":
        return None
    call = group.site.node
    if not isinstance(call, nodes.Call) or call.arguments:
        return None
    return group if all(each.name not in ("backend", None) for each in call.keywords) else None


def _chosen_for(path: str) -> str:
    return f"a caller selects the GPU:{path}"
