"""GPU indices that the process does not have, or that a wrapper cannot use."""

from msgspec.structs import replace

from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.events.devices import GpuChosen, MaskSet
from gpulint.analysis.domain.events.wrappers import Wrapped, WrapperCall
from gpulint.analysis.domain.objects import Wrap
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import (
    Const,
    Count,
    Device,
    Happened,
    Items,
    Kind,
    Value,
    gpu_number_of,
    is_none,
    options_of,
    text_of,
)
from gpulint.analysis.queries.ranks.processes import may_select_device
from gpulint.analysis.queries.ranks.ranked_gpus import may_own_fixed_gpu
from gpulint.analysis.queries.trace import Trace
from gpulint.edits import expressions
from gpulint.rules.proposals import Precondition, Proposal
from gpulint.rules.selection.first_gpu import away_from_home, moved_from_home
from gpulint.rules.selection.own_gpu import away_from_own_gpu
from gpulint.rules.selection.renumbering import beyond_mask, shared_option
from gpulint.rules.selection.restored_rank import restored_over_rank
from gpulint.rules.support import masks
from gpulint.rules.support.reporting import ERROR, WARNING, Premise, Report, Results, fix
from gpulint.semantic.effects import Effect
from gpulint.semantic.scopes import uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_OWN_GPU = "Pass this process's own GPU: `device_ids=[local_rank]`"


def check(trace: Trace) -> Results:
    calls: dict[Wrap, list[WrapperCall]] = {}
    for call in trace.events(WrapperCall):
        calls.setdefault(call.wrap, []).append(call)
    for wrapped in trace.events(Wrapped):
        wrap = wrapped.wrap
        if not wrap.strategy.takes_device_ids:
            continue
        ids, site = wrap.call.get(1, "device_ids"), wrap.call.site_of(1, "device_ids")
        choices = [each for each in options_of(ids) if not is_none(each)] if ids is not None else []
        report = _bad_ids(trace, wrapped, choices[0], site) if len(choices) == 1 else None
        if report is not None:
            yield replace(report, reached_by=[wrapped.context])
        else:
            yield from away_from_home(trace, wrap, ids, calls.get(wrap, []))
            yield from away_from_own_gpu(trace, wrapped, ids, calls.get(wrap, []))
    yield from moved_from_home(trace)
    yield from restored_over_rank(trace)
    yield from filter(None, (_bad_index(trace, each) for each in trace.events(GpuChosen)))


def _bad_index(trace: Trace, chosen: GpuChosen) -> Report | None:
    device = chosen.device
    mask = masks.in_force(trace, chosen.mask) if device.number else None
    if mask is None or device.site is None or device.marks:
        return shared_option(chosen, device)
    if chosen.context.fallback or _is_counted(chosen):
        return None
    return beyond_mask(trace, chosen, mask, device.site, [device])


def _bad_ids(trace: Trace, wrapped: Wrapped, ids: Value, site: Site) -> Report | None:
    report = _no_list(wrapped, ids, site) or shared_option(wrapped, ids, site)
    if report is not None or not isinstance(ids, Items):
        return report
    return _holds_text(ids, site) or _wrong_gpus(trace, wrapped, ids, site)


def _no_list(wrapped: Wrapped, ids: Value, site: Site) -> Report | None:
    problem = f"`device_ids` must be a list of GPU indices, but {site.quote} is"
    if isinstance(ids, Count):
        help = "Write `list(range(...))`, or leave `device_ids` out to use every GPU"
        return Report(ERROR, site, f"{problem} their number", help, rests_on=[ids], always_fails=True)
    if not isinstance(ids, Const) or not (ids.sure or ids.marked(Trait.OPTION_TEXT)):
        return None
    message = f"{problem} {'a string' if text_of(ids) is not None else 'a number'}"
    if wrapped.wrap.strategy.syncs_gradients:
        return Report(ERROR, site, message, _OWN_GPU, always_fails=True)
    return Report(
        ERROR,
        site,
        message,
        "Write a list, such as `device_ids=[0, 1]`",
        fix=_as_list(wrapped, ids, site),
        always_fails=True,
    )


def _as_list(wrapped: Wrapped, ids: Const, site: Site) -> Proposal | None:
    listed = masks.visible_gpus(str(ids.value))
    if not listed or not all(map(str.isdecimal, listed)) or not isinstance(site.node, nodes.Constant):
        return None
    needs = [
        Precondition("the number is a GPU's index, not a count of GPUs", "," in str(ids.value) or listed == ["0"]),
        Precondition("no handler relies on the failure", not wrapped.context.caught),
    ]
    return fix("make it a list", expressions.replace_with(*site, str([int(each) for each in listed])), needs=needs)


def _holds_text(ids: Items, site: Site) -> Report | None:
    for item in ids.items:
        for mark in item.marked(Trait.OPTION_TEXT) if not (text_of(item) or "").startswith("cuda") else ():
            if "device" not in str(mark.about):
                message = f"{site.quote} holds the option `{mark.about}` as a string, which is no GPU index"
                return Report(
                    ERROR,
                    site,
                    message,
                    "Declare the option with `type=int`",
                    [(mark.site, "has no `type`")],
                    always_fails=True,
                )
    if any(isinstance(item, Const) and item.sure and (text_of(item) or "").strip().isdecimal() for item in ids.items):
        return Report(
            ERROR,
            site,
            f"{site.quote} holds strings, which are no GPU indices",
            "Convert each with `int`",
            always_fails=True,
        )
    return None


def _wrong_gpus(trace: Trace, wrapped: Wrapped, ids: Items, site: Site) -> Report | None:
    is_ddp, written = wrapped.wrap.strategy.syncs_gradients, [(ids.site, "listed here")]
    is_every_gpu = ids.every_gpu
    if (not ids.exact and not (is_ddp and is_every_gpu)) or any(item.marked(Trait.OPTION) for item in ids.items):
        return None
    if is_ddp and (len(ids.items) > 1 or is_every_gpu):
        message = f"{site.quote} gives DistributedDataParallel several GPUs, which it rejects"
        help = "Start one process for each GPU and pass `device_ids=[local_rank]`"
        return Report(ERROR, site, message, help, written, always_fails=True)
    if not ids.items and not is_ddp and isinstance(site.node, nodes.Display):
        message = "`device_ids=[]` leaves DataParallel no GPU, so it crashes"
        return Report(ERROR, site, message, "Leave `device_ids` out to use every GPU", always_fails=True)
    numbers = [number for item in ids.items if (number := gpu_number_of(item)) is not None]
    if any(number < 0 for number in numbers) and all(item.sure for item in ids.items):
        message = f"{site.quote} holds a negative index, which is no GPU"
        return Report(ERROR, site, message, "List GPU indices from 0", written, always_fails=True)
    if len(set(numbers)) < len(numbers):
        message = f"{site.quote} lists a GPU twice, so it hosts two copies of the model while another may sit idle"
        return Report(WARNING, site, message, "List each GPU once", written)
    mask = masks.in_force(trace, wrapped.mask) if numbers else None
    if mask is not None and (report := beyond_mask(trace, wrapped, mask, site, ids.items)) is not None:
        return replace(report, related=[*report.related, *written])
    report = _one_gpu_for_all(trace, wrapped, ids, site) if is_ddp and ids.items else None
    if report is not None and trace.launched.is_shown_alone and Milestone.SPAWNED not in wrapped.process:
        # A single process has the GPU to itself.
        return replace(report, severity=WARNING, premise=Premise.SEVERAL_RANKS)
    return report


def _one_gpu_for_all(trace: Trace, wrapped: Wrapped, ids: Items, site: Site) -> Report | None:
    if may_own_fixed_gpu(trace, wrapped):
        return None
    device = ids.items[0]
    if _is_always_first_gpu(trace, wrapped, device):
        message = f"{site.quote} names no GPU and no process selects its own, so every rank uses GPU 0"
        return Report(
            ERROR,
            site,
            message,
            _OWN_GPU,
            [(getattr(device, "site", None), "has no index")],
            reached_by=[wrapped.context],
            rests_on_absence=True,
        )
    if (number := gpu_number_of(device)) is not None and _shares_gpus(trace, wrapped, device):
        message = f"{site.quote} puts every rank on GPU {number}, which NCCL refuses"
        return Report(ERROR, site, message, _OWN_GPU, [(ids.site, "listed here")], reached_by=[wrapped.context])
    return None


def _is_counted(chosen: GpuChosen) -> bool:
    return any("device_count" in uses_of(each.site).words for each in chosen.context.conditions())


def _is_always_first_gpu(trace: Trace, wrapped: Wrapped, device: Value) -> bool:
    if not isinstance(device, Device) or device.kind is not Kind.CUDA or device.index or device.borrowed:
        return False
    selects = may_select_device(trace) or trace.may(Effect.SETS_MASK)
    joined = wrapped.process.get(Milestone.GROUP)
    has_seen_start = isinstance(joined, Happened) and joined.site != wrapped.site
    return has_seen_start and not selects and not device.marks and not wrapped.context.fallback


def _shares_gpus(trace: Trace, wrapped: Wrapped, index: Value) -> bool:
    """Whether each process may see every GPU. With a mask of its own, `[0]` is right."""
    is_own_mask = trace.may(Effect.SETS_MASK) and not any(
        isinstance(each.value, Const) for each in trace.events(MaskSet)
    )
    is_sure = index.sure and not wrapped.context.fallback and wrapped.context.guard is None
    launched = masks.in_force(trace, None)
    return (
        is_sure and not is_own_mask and Milestone.NCCL in wrapped.process and not (launched and len(launched.gpus) == 1)
    )
