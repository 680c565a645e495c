"""For GPU103: a layer, weight or buffer that is made on the CPU after its module has moved to a GPU."""

from collections.abc import Iterator

from gpulint.analysis.domain.events.base import Event, Milestone
from gpulint.analysis.domain.events.devices import LayerCall, Moved, PartReplaced
from gpulint.analysis.domain.events.wrappers import Wrapped
from gpulint.analysis.domain.models import is_module
from gpulint.analysis.domain.objects import Instance, Tensor, bare
from gpulint.analysis.domain.values import Value
from gpulint.analysis.guesses import names
from gpulint.analysis.queries.ranks.processes import replicates
from gpulint.analysis.queries.trace import Trace
from gpulint.rules.support import facts
from gpulint.rules.support.reporting import ERROR, WARNING, Report, Results
from gpulint.syntax import nodes


def left_on_cpu(trace: Trace) -> Results:
    for replaced in trace.events(PartReplaced):
        if replaced.context.fallback or replaced.frame.in_model or Milestone.FRAMEWORK in replaced.process:
            continue
        models = list(_with_parents(replaced.module))
        wraps = [each for each in trace.events(Wrapped) if bare(each.wrap.inner) in models]
        if any(each.wrap.strategy.holds_shard or each.wrap.strategy.by_framework for each in wraps):
            continue  # these place the model themselves
        calls = (each for each in trace.events(LayerCall) if each.layer in models)
        use = next((each for each in calls if _follows(each, replaced)), None)
        if use is None or any(_may_move(each, replaced, use) for each in trace.events(Moved)):
            continue
        is_replicated = any(replicates(each.wrap) for each in wraps)
        may_be_scalar = isinstance(replaced.part, Tensor) and replaced.part.scalar is not False
        if may_be_scalar and not is_replicated and not trace.mentions("replicate"):
            continue  # one model can compute with a CPU scalar, but its copies cannot be made
        yield Report(
            ERROR if is_replicated and not any(each.escaped for each in models) else WARNING,
            replaced.site,
            f"{replaced.site.quote} is made on the CPU after the model has moved to {replaced.place}, "
            "so the model lies on two devices when it runs",
            "Copy into the old tensor with `copy_`, or move the new one"
            if isinstance(replaced.part, Tensor)
            else "Move the model after its layers are in place",
            [*((each.site, "the model moves here") for each in replaced.place.placements[:1]), (use.site, "runs here")],
            unless=(facts.DEFAULT_DEVICE_CHANGED,),
            reached_by=[replaced.context],
        )


def _with_parents(module: Instance | None) -> Iterator[Instance]:
    seen = set()
    while module is not None and module not in seen:
        seen.add(module)
        yield module
        module = module.parent


def _follows(later: Event, earlier: Event) -> bool:
    return later.process is earlier.process and later.serial > earlier.serial


def _may_move(moved: Moved, replaced: PartReplaced, use: Event) -> bool:
    if not replaced.serial < moved.serial < use.serial:
        return False
    subject: Value = moved.subject
    is_weight = isinstance(subject, Tensor) and (subject.registered or subject.device is replaced.part.device)
    return is_weight or is_module(subject) or names.is_model(nodes.last_name(moved.site.receiver))
