"""DataParallel gets fewer samples than it has GPUs."""

from gpulint.analysis.domain.events.wrappers import Wrapped, WrapperCall
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Items, integer_of
from gpulint.analysis.queries.ranks.processes import replicates
from gpulint.analysis.queries.trace import Trace
from gpulint.rules.support import masks
from gpulint.rules.support.reporting import WARNING, Report, Results, as_note
from gpulint.rules.wrappers.batches import batch_size_of
from gpulint.syntax.sites import Site


def check(trace: Trace) -> Results:
    for wrapped in trace.events(Wrapped):
        wrap = wrapped.wrap
        if not wrap.strategy.splits_batch or not replicates(wrap) or wrap.cls or wrap.call.get(3, "dim"):
            continue
        calls = [each for each in trace.events(WrapperCall) if each.wrap is wrap]
        training = [each for each in calls if not each.context.no_grad]
        batches = [_batch(each) for each in training or calls]
        known = [each for each in batches if each is not None]
        gpus = _gpu_count(trace, wrapped)
        if not known or len(known) < len(batches) or (size := max(size for size, _ in known)) >= (gpus or 2):
            continue
        idle = (
            "all but one GPU sit" if gpus is None else "a GPU sits" if gpus - size == 1 else f"{gpus - size} GPUs sit"
        )
        report = Report(
            WARNING,
            wrap.site,
            f"{wrap.site.quote} splits batches of {size}, so {idle} idle; each GPU in use holds a whole copy of the "
            "model, and memory is never pooled",
            "Use at least one sample for each GPU. To fit a model or sample that is too large for one, split the "
            "model or use FSDP: `gpulint plan` shows which fits",
            [(known[0][1], f"batch size {known[0][0]}")],
            reached_by=[wrapped.context],
        )
        may_have_one = gpus is None and (wrapped.mask is not None or trace.launched.picks_gpu)
        yield (
            as_note(report, "a run may show it only one GPU")
            if may_have_one and not trace.project.is_snippet
            else report
        )


def _batch(call: WrapperCall) -> tuple[int, Site] | None:
    first = call.call.get(0)
    for mark in first.marked(Trait.BATCH) if first is not None else ():
        if (size := batch_size_of(mark)) is not None and (number := integer_of(size)):
            return number, size.site or mark.site
    return None


def _gpu_count(trace: Trace, wrapped: Wrapped) -> int | None:
    ids = wrapped.wrap.call.get(1, "device_ids")
    if ids is not None:
        return len(ids.items) if isinstance(ids, Items) and ids.exact else None
    mask = masks.in_force(trace, wrapped.mask)
    return len(mask.gpus) if mask is not None else None
