"""For GPU301: a DataParallel model that is not on the first of its GPUs."""

from gpulint.analysis.domain.events import Milestone, Placement, WrapperCall, placements_of
from gpulint.analysis.domain.models import holds_tensors, place_of
from gpulint.analysis.domain.objects import Instance, Wrap
from gpulint.analysis.domain.values import Const, Device, Items, Kind, Value, gpu_number_of, is_none, is_unknown
from gpulint.analysis.queries.processes import replicates
from gpulint.analysis.queries.trace import Trace
from gpulint.edits import expressions
from gpulint.rules.proposals import Proposal
from gpulint.rules.support import facts, literals
from gpulint.rules.support.reporting import ERROR, Report, Results, fix, unproved
from gpulint.syntax import nodes


def away_from_home(trace: Trace, wrap: Wrap, ids: Value | None, calls: list[WrapperCall]) -> Results:
    """DataParallel needs the model on the first of its GPUs."""
    first = ids.items[0] if isinstance(ids, Items) and ids.exact and len(ids.items) > 1 else None
    home = 0 if is_none(ids) and not wrap.call.open else gpu_number_of(first) if first and not first.marks else None
    if not wrap.strategy.splits_batch or home is None:
        return
    device = calls[0].device if calls else place_of(wrap.inner)
    if device is None and calls and _is_left_on_cpu(trace, wrap, calls[0]):
        message = (
            f"{wrap.site.quote} does not move the model, which is still on the CPU when it is called, so it crashes"
        )
        related = [(calls[0].site, "called here")]
        yield Report(
            ERROR, wrap.site, message, f"Move the model to GPU {home}", related, unless=(facts.DEFAULT_DEVICE_CHANGED,)
        )
    if device is None or device.kind is not Kind.CUDA or device.marks or not device.placements:
        return
    move = placements_of(device)[0]
    selected = any(Milestone.DEVICE_SELECTED in each.process for each in (move, *calls))
    selects = selected or "set_device" in trace.uses.words
    where = device.number if device.index is not None else None if selects else 0
    if where is not None and where != home:
        site = wrap.call.site_of(1, "device_ids")
        # A literal GPU in place of a setting, or copied from one, would ignore what the user passes.
        is_fixed = not any(_may_be_setting(trace, each) for each in (device.index, first) if each is not None)
        yield Report(
            ERROR,
            site,
            f"DataParallel needs the model on its first GPU, GPU {home}, but {move.site.quote} puts it on GPU {where}",
            f"Move the model to GPU {home}, or start `device_ids` with {where}",
            [(move.site, f"moved to GPU {where}")],
            _move_home(move, home) if move.site.module is site.module and is_fixed else None,
            explains=[move.site],
        )


def _is_left_on_cpu(trace: Trace, wrap: Wrap, call: WrapperCall) -> bool:
    model = wrap.inner
    if not isinstance(model, Instance) or model.generic or model.escaped or model.parent or not replicates(wrap):
        return False
    if model.cls is not None:
        is_plain = model.cls.has_layers and not model.cls.moves_tensors and not model.cls.mentions("device")
    else:
        is_plain = holds_tensors(model)
    # A move that the trace has missed would be one of a value that it does not know.
    moves_unknown = any(
        each.subject and is_unknown(each.subject) and not each.subject.marks for each in trace.events(Placement)
    )
    return is_plain and not moves_unknown and call.frame.depth <= 1 and not wrap.context.fallback


def _may_be_setting(trace: Trace, gpu: Value) -> bool:
    spelled = gpu.site if isinstance(gpu, (Const, Device)) and gpu.sure else None
    return spelled is None or not (
        literals.is_device_argument(spelled) or literals.variable_holding(trace.project, spelled)
    )


def _move_home(move: Placement, home: int) -> Proposal | None:
    module, node = move.site
    if not isinstance(node, nodes.Call) or nodes.last_name(node) not in ("cuda", "to"):
        return None
    return fix(
        f"move the model to GPU {home}",
        expressions.move_to(module, node, f'"cuda:{home}"'),
        needs=unproved("the targets, and all else that meets the outputs, are moved there too"),
    )
