"""For GPU301: a DataParallel model that is not on the first of its GPUs."""

from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.events.devices import Placement, placements_of
from gpulint.analysis.domain.events.wrappers import WrapperCall
from gpulint.analysis.domain.models import holds_tensors, place_of
from gpulint.analysis.domain.objects import Instance, Wrap
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import (
    Condition,
    Const,
    Device,
    Items,
    Kind,
    Value,
    gpu_number_of,
    is_none,
    is_unknown,
)
from gpulint.analysis.queries.ranks.processes import replicates
from gpulint.analysis.queries.trace import Trace
from gpulint.edits import expressions
from gpulint.libraries.names import canonical
from gpulint.libraries.strategies import WRAPPERS
from gpulint.rules.proposals import Proposal
from gpulint.rules.support import facts, literals
from gpulint.rules.support.reporting import ERROR, NOTE, Report, Results, fix, unproved
from gpulint.semantic.scopes import qualified_name
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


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
            ERROR,
            wrap.site,
            message,
            f"Move the model to GPU {home}",
            related,
            unless=(facts.DEFAULT_DEVICE_CHANGED,),
            reached_by=[calls[0].context],
            rests_on_absence=True,
        )
    if device is None or device.kind is not Kind.CUDA or device.marks or not device.placements:
        return
    move = placements_of(device)[0]
    selected = any(Milestone.DEVICE_SELECTED in each.process for each in (move, *calls))
    selects = selected or move.context.device_selected or "set_device" in trace.uses.words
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
            reached_by=[wrap.context, move.context],
        )


def moved_from_home(trace: Trace) -> Results:
    """A DataParallel that a caller has built may list any GPU first."""
    for move in trace.events(Placement):
        if move.device.kind is not Kind.CUDA or move.device.index is not None or move.subject is None:
            continue
        tests = (each for each in move.context.conditions() if each.frame is move.frame)
        test = next((each for each in tests if _shows_data_parallel(each, move.site)), None)
        if test is not None and is_unknown(move.subject) and Milestone.DEVICE_SELECTED not in move.process:
            yield Report(
                NOTE,
                move.site,
                f"{move.site.quote} moves a DataParallel model to the current GPU, "
                "so it crashes if its `device_ids` start with another",
                "Move it to its `device_ids[0]`",
                [(test.site, "known to be a DataParallel")],
                reached_by=[move.context],
            )


def _shows_data_parallel(test: Condition, move: Site) -> bool:
    call = test.site.node
    if not test.holds or not test.value.marked(Trait.TYPE_TEST) or not isinstance(call, nodes.Call):
        return False
    if len(call.arguments) != 2 or nodes.dotted(call.arguments[0]) != (nodes.dotted(move.receiver) or ""):
        return False
    strategy = WRAPPERS.get(canonical(qualified_name(test.site.at(call.arguments[1]))))
    return strategy is not None and strategy.splits_batch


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
    if not isinstance(node, nodes.Call) or node.unpacks or nodes.last_name(node) not in ("cuda", "to"):
        return None
    return fix(
        f"move the model to GPU {home}",
        expressions.move_to(module, node, f'"cuda:{home}"'),
        needs=unproved("the targets, and all else that meets the outputs, are moved there too"),
    )
