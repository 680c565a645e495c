"""For GPU301: a DDP model that is not on its rank's own GPU."""

from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.events.devices import Moved, Placement, placements_of
from gpulint.analysis.domain.events.wrappers import Wrapped, WrapperCall
from gpulint.analysis.domain.models import holds_tensors, place_of
from gpulint.analysis.domain.objects import Instance, Tensor
from gpulint.analysis.domain.values import Device, Happened, Items, Kind, Rank, Value
from gpulint.analysis.queries.ranks.processes import has_own_mask
from gpulint.analysis.queries.ranks.ranked_gpus import is_fixed_gpu, may_own_fixed_gpu, ranked_choice
from gpulint.analysis.queries.trace import Trace
from gpulint.rules.support import facts
from gpulint.rules.support.reporting import ERROR, WARNING, Report, Results
from gpulint.semantic.effects import Effect
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_MOVE_IT = "Move the model to this process's GPU before wrapping it: `model.to(local_rank)`"


def away_from_own_gpu(trace: Trace, wrapped: Wrapped, ids: Value | None, calls: list[WrapperCall]) -> Results:
    wrap = wrapped.wrap
    if not wrap.strategy.syncs_gradients or wrapped.context.fallback or has_own_mask(wrapped):
        return
    device = calls[0].device if calls else place_of(wrap.inner)
    moves = placements_of(device)
    if device is not None and moves and (shared := _shared_gpu(trace, wrapped, device)) is not None:
        choice = ranked_choice(trace, wrapped)
        is_own = moves[0].context.guard is not None or may_own_fixed_gpu(trace, wrapped)
        if not is_own and (choice is not None or _sees_all_gpus(trace, wrapped)):
            yield Report(
                WARNING if choice is None else ERROR,
                moves[0].site,
                f"{moves[0].site.quote} puts every rank's model on {shared}, but each rank must have its own GPU",
                _MOVE_IT,
                [(shared.site, "the GPU is named here"), (choice, "the rank's own GPU"), (wrap.site, "wrapped here")],
                reached_by=[moves[0].context, wrapped.context],
            )
    elif _lists_rank(ids) and _was_never_moved(trace, wrapped):
        yield Report(
            ERROR,
            wrap.site,
            f"{wrap.site.quote} is given `device_ids` and a model that is still on the CPU, which it rejects",
            _MOVE_IT,
            unless=(facts.DEFAULT_DEVICE_CHANGED,),
            reached_by=[wrapped.context],
            rests_on_absence=True,
        )


def _shared_gpu(trace: Trace, wrapped: Wrapped, device: Device) -> Device | None:
    """The fixed GPU that the model is put on, by name or as the current one."""
    selection = wrapped.process.get(Milestone.DEVICE_SELECTED)
    if device.kind is Kind.CUDA and device.index is None and isinstance(selection, Happened):
        is_only = ranked_choice(trace, wrapped) is None and selection.route.condition is None
        device = selection.detail if is_only and isinstance(selection.detail, Device) else device
    return device if is_fixed_gpu(device) else None


def _sees_all_gpus(trace: Trace, wrapped: Wrapped) -> bool:
    """`mp.spawn` and torchrun hide no GPU from a rank, as a scheduler may."""
    is_plain_launch = Milestone.SPAWNED in wrapped.process or "LOCAL_RANK" in trace.uses.strings
    is_one = Milestone.ALONE in wrapped.process or trace.launched.on_one_rank
    return is_plain_launch and not is_one and Milestone.NCCL in wrapped.process and not trace.may(Effect.SETS_MASK)


def _lists_rank(ids: Value | None) -> bool:
    first = ids.items[0] if isinstance(ids, Items) and ids.exact and ids.items else None
    return isinstance(first.index if isinstance(first, Device) else first, Rank)


def _was_never_moved(trace: Trace, wrapped: Wrapped) -> bool:
    model = wrapped.wrap.inner
    if not isinstance(model, Instance) or model.generic or model.escaped or model.parent or model.site is None:
        return False
    classes = [each.cls for each in wrapped.modules if each.cls is not None]
    if any(each.moves_tensors or each.mentions("device") for each in classes):
        return False
    earlier: list[Moved | Placement] = [*trace.events(Moved), *trace.events(Placement)]
    # Any move of something that may be a module counts, since the trace may not see that it is this one.
    if any(
        each.serial < wrapped.serial and each.subject is not None and not isinstance(each.subject, Tensor)
        for each in earlier
    ):
        return False
    return any(map(holds_tensors, wrapped.modules)) and not trace.once(_has_device_block)


def _has_device_block(trace: Trace) -> bool:
    """`with torch.device(...)`, or a helper of that kind, makes layers on a GPU."""
    return any(
        isinstance(each, nodes.With) and "device" in uses_of(Site(module, each)).words
        for module in trace.modules
        for each in occurrences_in(module).parents.values()
    )
