"""Model code sends a tensor to whichever GPU is current."""

from gpulint.analysis import questions
from gpulint.analysis.events import Placement
from gpulint.analysis.questions import Origin
from gpulint.analysis.trace import Trace
from gpulint.rules import facts, moves
from gpulint.rules.reporting import WARNING, Report, Results

SPECIFICITY = 1


def check(trace: Trace) -> Results:
    split = questions.split_files(trace)
    for placement in trace.events(Placement):
        if not questions.is_hard_coded(placement) or placement.device.index is not None:
            continue
        if placement.context.device_selected or not questions.is_model_code(placement):
            continue
        origin = questions.origin_of(placement)
        if origin is Origin.CONFIGURED:
            continue
        whose = "the input" if placement.frame.inputs and not placement.frame.builds_module else "the model"
        yield Report(
            WARNING,
            placement.site,
            f"{placement.site.quote} uses the current GPU, so it fails when {whose} is on another GPU or the CPU",
            moves.advice(placement),
            [(placement.device.site, "the device is named here")] if origin is Origin.SHARED else [],
            moves.follow_anchor(placement, partners_only=placement.site.module.path in split),
            unless=(facts.places_model(placement),) if origin is Origin.SHARED else (),
            forbids_fix=moves.runs_before_the_move(placement),
        )
