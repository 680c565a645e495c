"""Model code names one particular GPU."""

from gpulint.analysis.domain.events.devices import MaskSet, Placement
from gpulint.analysis.domain.objects import Wrap
from gpulint.analysis.domain.values import Const, Items
from gpulint.analysis.queries.placements import Origin, is_model_code, origin_of, split_files
from gpulint.analysis.queries.ranks.processes import replicates
from gpulint.analysis.queries.trace import Trace
from gpulint.rules.devices.overruled_settings import overruled
from gpulint.rules.support import facts
from gpulint.rules.support.placing import moves
from gpulint.rules.support.reporting import ERROR, NOTE, WARNING, Fact, Premise, Report, Results, calls_to
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import uses_of
from gpulint.syntax import nodes

PREMISE = Premise.GPU
SPECIFICITY = 2


def check(trace: Trace) -> Results:
    yield from overruled(trace)
    split = split_files(trace)
    for placement in trace.events(Placement):
        device, site = placement.device, placement.site
        if device.number is None or not is_model_code(placement):
            continue
        origin, wrap = origin_of(placement), placement.context.replica
        named = [(device.site, "the GPU is chosen here")] if origin is not Origin.LITERAL else []
        is_split = site.module.path in split
        is_harmless = _is_empty(placement) or _is_never_read(placement) or _becomes_buffer(placement)
        if wrap is not None and not is_harmless and _runs_on_other_gpus(trace, wrap, placement):
            yield Report(
                ERROR,
                site,
                f"{site.quote} is pinned to {device}, but the model's copies run on other GPUs too, where this crashes",
                moves.advice(placement),
                [*named, (wrap.site, "replicated here"), *calls_to(placement.frame, site, wrap.site)],
                None if is_split else moves.stop_naming_gpu(trace, placement, by_use_only=device.number != 0),
                stands_alone=True,
                replicated_by=wrap,
                reached_by=[placement.context],
            )
        elif is_split:
            yield Fact(f"split model:{site.key}")
        elif origin is not Origin.CONFIGURED:
            yield Report(
                NOTE if is_harmless else WARNING,
                site,
                f"{site.quote} is pinned to {device}, so it fails once the model runs on another GPU or is replicated",
                moves.advice(placement),
                named,
                moves.stop_naming_gpu(trace, placement, by_use_only=device.number != 0),
                unless=(
                    f"split model:{site.key}",
                    *([facts.places_model(placement)] if origin is Origin.SHARED else []),
                ),
                stands_alone=True,
                reached_by=[placement.context],
            )


def _runs_on_other_gpus(trace: Trace, wrap: Wrap, placement: Placement) -> bool:
    if not replicates(wrap) or not placement.frame.in_model:
        return False
    if wrap.strategy.splits_batch:
        return True
    has_own_mask = any(not isinstance(mask.value, Const) for mask in trace.events(MaskSet))
    return not (has_own_mask or trace.launched.has_one_gpu_each) and origin_of(placement) is not Origin.CONFIGURED


def _is_empty(placement: Placement) -> bool:
    """Such a tensor mostly stands for "nothing", and is only measured."""
    data = placement.call.first
    return placement.subject is None and isinstance(data, Items) and data.exact and not data.items


def _is_never_read(placement: Placement) -> bool:
    statement, function = placement.site.statement, placement.frame.function
    if function is None or not isinstance(statement, nodes.Assign) or statement.value is not placement.site.node:
        return False
    found = occurrences_in(function.node)
    return all(isinstance(each, nodes.Name) and found.names(each.id) == [each] for each in statement.targets)


def _becomes_buffer(placement: Placement) -> bool:
    """It only starts on that GPU, and then follows its module."""
    return "register_buffer" in uses_of(placement.site.at(placement.site.statement)).called
