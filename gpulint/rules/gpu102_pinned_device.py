"""Model code names one particular GPU."""

from gpulint.analysis import questions
from gpulint.analysis.events import MaskSet, Placement
from gpulint.analysis.questions import Origin
from gpulint.analysis.trace import Trace
from gpulint.analysis.values import Const, Wrap
from gpulint.knowledge.distributed import Parallel
from gpulint.rules import facts, moves
from gpulint.rules.reporting import ERROR, WARNING, Fact, Report, Results, calls_to

SPECIFICITY = 2


def check(trace: Trace) -> Results:
    split = questions.split_files(trace)
    for placement in trace.events(Placement):
        device, site = placement.device, placement.site
        if device.number is None or not questions.is_model_code(placement):
            continue
        origin, wrap = questions.origin_of(placement), placement.context.replica
        named = [(device.site, "the GPU is chosen here")] if origin is not Origin.LITERAL else []
        is_split = site.module.path in split
        if wrap is not None and _runs_on_other_gpus(trace, wrap, placement):
            yield Report(
                ERROR,
                site,
                f"{site.quote} is pinned to {device}, but the model's copies run on other GPUs too, where this crashes",
                moves.advice(placement),
                [*named, (wrap.site, "replicated here"), *calls_to(placement.frame, site, wrap.site)],
                None if is_split else moves.follow_anchor(placement, partners_only=False),
            )
        elif is_split:
            yield Fact(f"split model:{site.key}")
        elif origin is not Origin.CONFIGURED:
            yield Report(
                WARNING,
                site,
                f"{site.quote} is pinned to {device}, so it fails once the model runs on another GPU or is replicated",
                moves.advice(placement),
                named,
                moves.follow_anchor(placement, partners_only=device.number != 0),
                unless=(
                    f"split model:{site.key}",
                    *([facts.places_model(placement)] if origin is Origin.SHARED else []),
                ),
                forbids_fix=moves.runs_before_the_move(placement),
            )


def _runs_on_other_gpus(trace: Trace, wrap: Wrap, placement: Placement) -> bool:
    if not questions.replicates(wrap) or not placement.frame.in_model:
        return False
    if wrap.kind is Parallel.DATA:
        return True
    has_own_mask = any(not isinstance(mask.value, Const) for mask in trace.events(MaskSet))
    return not has_own_mask and questions.origin_of(placement) is not Origin.CONFIGURED
