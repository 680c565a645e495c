"""Model code sends a tensor to whichever GPU is current."""

from gpulint.analysis.domain.events.devices import Placement
from gpulint.analysis.queries.placements import (
    Origin,
    is_hard_coded,
    is_model_code,
    is_only_with_cuda,
    origin_of,
    split_files,
)
from gpulint.analysis.queries.trace import Trace
from gpulint.rules.support import facts
from gpulint.rules.support.placing import moves
from gpulint.rules.support.reporting import WARNING, Report, Results

SPECIFICITY = 1


def check(trace: Trace) -> Results:
    split = split_files(trace)
    for placement in trace.events(Placement):
        if not is_hard_coded(placement) or placement.device.index is not None:
            continue
        if placement.context.device_selected or not is_model_code(placement):
            continue
        origin = origin_of(placement)
        if origin is Origin.CONFIGURED:
            continue
        if placement.subject is placement.frame.receiver is not None and not placement.device.sure:
            continue  # an object that moves itself as a whole, with a fallback, leaves nothing behind
        where = "on another GPU" if is_only_with_cuda(placement) else "on another GPU or the CPU"
        whose = "the input" if placement.frame.inputs and not placement.frame.builds_module else "the model"
        yield Report(
            WARNING,
            placement.site,
            f"{placement.site.quote} uses the current GPU, so it fails when {whose} is {where}",
            moves.advice(placement),
            [(placement.device.site, "the device is named here")] if origin is Origin.SHARED else [],
            moves.stop_naming_gpu(trace, placement, by_use_only=placement.site.module.path in split),
            unless=(facts.places_model(placement),) if origin is Origin.SHARED else (),
            stands_alone=True,
        )
