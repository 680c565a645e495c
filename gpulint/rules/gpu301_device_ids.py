"""GPU indices that the process does not have, or that a wrapper cannot use."""

import re

from gpulint.analysis import scopes
from gpulint.analysis.devices import place_of
from gpulint.analysis.environment import MASK_VARIABLE
from gpulint.analysis.events import GpuChosen, MaskSet, Placement, Process, Wrapped, WrapperCall
from gpulint.analysis.marks import history
from gpulint.analysis.searching import times
from gpulint.analysis.sites import Site
from gpulint.analysis.trace import Trace
from gpulint.analysis.traits import Trait
from gpulint.analysis.values import (
    Const,
    Count,
    Device,
    Happened,
    Instance,
    Items,
    Kind,
    Value,
    Wrap,
    integer_of,
    is_none,
    is_unknown,
    options_of,
    text_of,
)
from gpulint.codemod import expressions
from gpulint.diagnostics import Edit, Fix
from gpulint.knowledge import conventions, layers
from gpulint.knowledge.distributed import Parallel
from gpulint.rules import defaults, masks
from gpulint.rules.masks import Mask
from gpulint.rules.reporting import ERROR, WARNING, Report, Results, fix
from gpulint.syntax import nodes

_RENUMBERED = "Count from 0: CUDA renumbers the visible GPUs in the order of the mask"


def check(trace: Trace) -> Results:
    calls: dict[Wrap, list[WrapperCall]] = {}
    for call in trace.events(WrapperCall):
        calls.setdefault(call.wrap, []).append(call)
    for wrapped in trace.events(Wrapped):
        wrap = wrapped.wrap
        if wrap.kind not in (Parallel.DATA, Parallel.DDP):
            continue
        ids, site = wrap.call.get(1, "device_ids"), wrap.call.site_of(1, "device_ids")
        choices = [each for each in options_of(ids) if not is_none(each)] if ids is not None else []
        reports = list(_bad_ids(trace, wrapped, choices[0], site)) if len(choices) == 1 else []
        yield from reports[:1] or _away_from_home(trace, wrap, ids, calls.get(wrap, []))
    for chosen in trace.events(GpuChosen):
        device, mask = chosen.device, masks.in_force(trace, chosen.mask) if chosen.device.number else None
        if mask is not None and device.number is not None and device.site is not None and not device.marks:
            if device.number >= len(mask.gpus) and not chosen.context.fallback and not _is_counted(chosen):
                yield _beyond(mask, device.site, [device.number], _renumber([device], mask, device.site))
        elif (shared := _shared_option(chosen, device)) is not None:
            yield shared


def _is_counted(chosen: GpuChosen) -> bool:
    return any("device_count" in each.site.text for each in chosen.context.conditions())


def _number(value: Value) -> int | None:
    return value.number if isinstance(value, Device) else integer_of(value)


def _bad_ids(trace: Trace, wrapped: Wrapped, ids: Value, site: Site) -> Results:
    is_ddp = wrapped.wrap.kind is Parallel.DDP
    if isinstance(ids, Const) and (ids.sure or ids.marked(Trait.OPTION_TEXT)):
        listed = masks.visible_gpus(str(ids.value))
        edit = expressions.replace_with(*site, f"[{', '.join(listed)}]") if listed and ids.site == site else None
        message = (
            f"`device_ids` must be a list of GPU indices, but {site.quote} is "
            f"{'a string' if text_of(ids) is not None else 'a number'}"
        )
        yield Report(
            ERROR,
            site,
            message,
            "Write a list, such as `device_ids=[0, 1]`",
            fix=fix("make it a list", edit, safe=True),
        )
    if isinstance(ids, Count):
        message = f"`device_ids` must be a list of GPU indices, but {site.quote} is their number"
        yield Report(ERROR, site, message, "Write `list(range(...))`, or leave `device_ids` out to use every GPU")
    if (shared := _shared_option(wrapped, ids, site)) is not None:
        yield shared
    if not isinstance(ids, Items):
        return
    written = [(ids.site, "listed here")]
    for item in ids.items:
        for mark in item.marked(Trait.OPTION_TEXT) if not (text_of(item) or "").startswith("cuda") else ():
            if "device" not in str(mark.about):
                message = f"{site.quote} holds the option `{mark.about}` as a string, which is no GPU index"
                yield Report(ERROR, site, message, "Declare the option with `type=int`", [(mark.site, "has no `type`")])
    if any(isinstance(item, Const) and item.sure and (text_of(item) or "").strip().isdecimal() for item in ids.items):
        yield Report(ERROR, site, f"{site.quote} holds strings, which are no GPU indices", "Convert each with `int`")
    numbers = [number for item in ids.items if (number := _number(item)) is not None]
    is_every_gpu = ids.site is not None and re.search(r"range\([\w.]*device_count\(\)\)", ids.site.text) is not None
    if (not ids.exact and not (is_ddp and is_every_gpu)) or any(item.marked(Trait.OPTION) for item in ids.items):
        return
    if is_ddp and (len(ids.items) > 1 or is_every_gpu):
        message = f"{site.quote} gives DistributedDataParallel several GPUs, which it rejects"
        yield Report(ERROR, site, message, "Start one process for each GPU and pass `device_ids=[local_rank]`", written)
    elif not ids.items and not is_ddp and isinstance(site.node, nodes.Display):
        yield Report(
            ERROR,
            site,
            "`device_ids=[]` leaves DataParallel no GPU, so it crashes",
            "Leave `device_ids` out to use every GPU",
        )
    elif any(number < 0 for number in numbers) and all(getattr(item, "sure", True) for item in ids.items):
        yield Report(
            ERROR, site, f"{site.quote} holds a negative index, which is no GPU", "List GPU indices from 0", written
        )
    elif len(set(numbers)) < len(numbers):
        message = f"{site.quote} lists a GPU twice, so it hosts two copies of the model while another may sit idle"
        yield Report(WARNING, site, message, "List each GPU once", written)
    elif numbers and (mask := masks.in_force(trace, wrapped.mask)) is not None and max(numbers) >= len(mask.gpus):
        report = _beyond(mask, site, numbers, _renumber(ids.items, mask, site))
        report.related = [*report.related, *written]
        yield report
    elif is_ddp and ids.items and _is_always_first_gpu(trace, wrapped, ids.items[0]):
        message = f"{site.quote} names no GPU and no process selects its own, so every rank uses GPU 0"
        related = [(getattr(ids.items[0], "site", None), "has no index")]
        yield Report(ERROR, site, message, "Pass this process's own GPU: `device_ids=[local_rank]`", related)
    elif is_ddp and numbers and _shares_gpus(trace, wrapped, ids.items[0]):
        message = f"{site.quote} puts every rank on GPU {numbers[0]}, which NCCL refuses"
        yield Report(ERROR, site, message, "Pass this process's own GPU: `device_ids=[local_rank]`", written)


def _is_always_first_gpu(trace: Trace, wrapped: Wrapped, device: Value) -> bool:
    if not isinstance(device, Device) or device.kind is not Kind.CUDA or device.index or device.borrowed:
        return False
    selects = any(conventions.SELECTS_DEVICE.search(each.text) or MASK_VARIABLE in each.text for each in trace.modules)
    joined = wrapped.process.get(Process.GROUP)
    has_seen_start = isinstance(joined, Happened) and joined.site != wrapped.site
    return has_seen_start and not selects and not device.marks and not wrapped.context.fallback


def _shares_gpus(trace: Trace, wrapped: Wrapped, index: Value) -> bool:
    """Whether each process may see every GPU. With a mask of its own, `[0]` is right."""
    masks_itself = any("CUDA_VISIBLE_DEVICES" in module.text for module in trace.modules)
    is_own_mask = masks_itself and not any(isinstance(each.value, Const) for each in trace.events(MaskSet))
    is_sure = getattr(index, "sure", False) and not wrapped.context.fallback and wrapped.context.guard is None
    launched = masks.in_force(trace, None)
    return (
        is_sure and not is_own_mask and Process.NCCL in wrapped.process and not (launched and len(launched.gpus) == 1)
    )


def _beyond(mask: Mask, site: Site, numbers: list[int], repair: Fix | None) -> Report:
    left = "GPU 0" if len(mask.gpus) == 1 else f"GPUs 0 to {len(mask.gpus) - 1}"
    message = f"{site.quote} asks for GPU {max(numbers)}, but `CUDA_VISIBLE_DEVICES={mask.text}` leaves only {left}"
    return Report(
        ERROR if mask.sure else WARNING, site, message, _RENUMBERED, [(mask.place, "the mask is set here")], repair
    )


def _renumber(values: list[Value] | list[Device], mask: Mask, site: Site) -> Fix | None:
    edits: list[Edit] = []
    for value in values:
        number, spelled = _number(value), value.site if isinstance(value, (Const, Device)) else None
        if str(number) not in mask.gpus or spelled is None or spelled.module is not site.module:
            return None
        if not isinstance(spelled.node, nodes.Constant):
            return None
        position = mask.gpus.index(str(number))
        is_text = isinstance(spelled.node.value, str)
        edits.append(
            expressions.requote(*spelled, f"cuda:{position}")
            if is_text
            else expressions.replace_with(*spelled, str(position))
        )
    # Numbers kept in a variable may also feed the mask itself.
    statement = nodes.enclosing_statements(site.module, edits[0].start)[-1]
    is_in_place = statement.start <= site.node.start < statement.end and not isinstance(
        getattr(statement, "value", None), (nodes.Constant, nodes.Display)
    )
    is_literal_mask = isinstance(mask.place, Site) and mask.text in mask.place.text
    if isinstance(mask.place, Site) and not is_in_place and not is_literal_mask:
        return None
    return fix("count from 0", *edits, safe=mask.sure and isinstance(mask.place, Site))


def _shared_option(event: Wrapped | GpuChosen, ids: Value, site: Site | None = None) -> Report | None:
    if event.mask is None or event.mask.detail is None or event.context.fallback:
        return None
    in_mask = {mark.about for mark in event.mask.detail.marked(Trait.OPTION)}
    shared = sorted(str(mark.about) for mark in history([ids]) if mark.trait is Trait.OPTION and mark.about in in_mask)
    if not shared:
        return None
    site = site or (
        ids.site if isinstance(ids, Device) and ids.site and not isinstance(ids.index, Const) else event.site
    )
    message = (
        f"{site.quote} repeats the option `{shared[0]}`, which also sets `CUDA_VISIBLE_DEVICES`, so it crashes unless "
        "the GPUs are counted from 0"
    )
    return Report(WARNING, site, message, _RENUMBERED, [(event.mask.site, "the mask is set here")])


def _away_from_home(trace: Trace, wrap: Wrap, ids: Value | None, calls: list[WrapperCall]) -> Results:
    """DataParallel needs the model on the first of its GPUs."""
    first = ids.items[0] if isinstance(ids, Items) and ids.exact and len(ids.items) > 1 else None
    home = 0 if is_none(ids) and not wrap.call.open else _number(first) if first and not first.marks else None
    if wrap.kind is not Parallel.DATA or home is None:
        return
    device = calls[0].device if calls else place_of(wrap.inner)
    if device is None and calls and _is_left_on_cpu(trace, wrap, calls[0]):
        message = (
            f"{wrap.site.quote} does not move the model, which is still on the CPU when it is called, so it crashes"
        )
        related = [(calls[0].site, "called here")]
        yield Report(ERROR, wrap.site, message, f"Move the model to GPU {home}", related, unless=(defaults.CHANGED,))
    if device is None or device.kind is not Kind.CUDA or device.marks or not device.placements:
        return
    move: Placement = device.placements[0]
    selected = any(Process.DEVICE_SELECTED in each.process for each in (move, *calls))
    selects = selected or times("set_device", trace.module.text)
    where = device.number if device.index is not None else None if selects else 0
    if where is not None and where != home:
        site = wrap.call.site_of(1, "device_ids")
        yield Report(
            ERROR,
            site,
            f"DataParallel needs the model on its first GPU, GPU {home}, but {move.site.quote} puts it on GPU {where}",
            f"Move the model to GPU {home}, or start `device_ids` with {where}",
            [(move.site, f"moved to GPU {where}")],
            _move_home(move, home) if move.site.module is site.module else None,
            explains=[move.site],
        )


def _is_left_on_cpu(trace: Trace, wrap: Wrap, call: WrapperCall) -> bool:
    model = wrap.inner
    if not isinstance(model, Instance) or model.generic or model.escaped or model.parent or not scopes.replicates(wrap):
        return False
    if model.cls is not None:
        is_plain = model.cls.has_layers and not model.cls.moves_tensors and "device" not in model.cls.text
    else:
        is_plain = model.layer in layers.TRAINABLE
    # A move that the trace has missed would be one of a value that it does not know.
    moves_unknown = any(
        each.subject and is_unknown(each.subject) and not each.subject.marks for each in trace.events(Placement)
    )
    return is_plain and not moves_unknown and call.frame.depth <= 1 and not wrap.context.fallback


def _move_home(move: Placement, home: int) -> Fix | None:
    module, node = move.site
    if not isinstance(node, nodes.Call) or nodes.last_name(node) not in ("cuda", "to"):
        return None
    # The targets and anything else that meets the outputs must follow by hand.
    return fix(f"move the model to GPU {home}", expressions.move_to(module, node, f'"cuda:{home}"'), safe=False)
