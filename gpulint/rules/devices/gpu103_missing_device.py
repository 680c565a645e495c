"""A tensor made on the CPU meets one on a GPU, or goes to a collective that needs it on one."""

from collections.abc import Iterator

from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.events.devices import Form, GradientGiven, Meeting, Placement, placements_of
from gpulint.analysis.domain.events.ranks import HostCollective
from gpulint.analysis.domain.objects import Instance, Tensor
from gpulint.analysis.domain.values import Const, Count, Kind, Number, Value
from gpulint.analysis.guesses import names
from gpulint.analysis.queries.anchors.choosing import PROVED_BY_USE, anchors_for
from gpulint.analysis.queries.anchors.spots import Ground
from gpulint.analysis.queries.placements import computes_on_arguments, is_data_pipeline, is_only_met
from gpulint.analysis.queries.tensors import gpu_of_output, is_on_compute_device
from gpulint.analysis.queries.trace import Trace
from gpulint.edits import expressions
from gpulint.libraries.torch import tensors
from gpulint.rules.devices.late_parts import left_on_cpu
from gpulint.rules.devices.placed_models import stays_on_cpu
from gpulint.rules.proposals import Precondition, Proposal
from gpulint.rules.support import facts
from gpulint.rules.support.placing import grounds
from gpulint.rules.support.reporting import ERROR, WARNING, Premise, Report, Results, as_note, calls_to, fix
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import name_at
from gpulint.syntax import nodes

PREMISE = Premise.GPU
SPECIFICITY = 3


def check(trace: Trace) -> Results:
    for meeting in trace.events(Meeting):
        for tensor, other in ((meeting.left, meeting.right), (meeting.right, meeting.left)):
            if not is_on_compute_device(other) or meeting.context.fallback:
                continue
            for made in _made_on_cpu(tensor, meeting.accepts_scalar):
                if made.frame.function and _is_in_model_code(made, meeting, other):
                    report = Report(
                        ERROR,
                        made.site,
                        f"{made.site.quote} is made on the CPU, so {meeting.site.quote} crashes when the "
                        "model is on a GPU",
                        _advice(made),
                        [(meeting.site, "meets a tensor on the GPU"), *calls_to(made.frame, made.site, meeting.site)],
                        list(_make_on_device(trace, made)),
                        unless=(facts.DEFAULT_DEVICE_CHANGED,),
                        stands_alone=True,
                        explains=[meeting.site],
                        reached_by=[made.context, meeting.context],
                        fails_on_one_gpu=True,
                    )
                    is_idle = stays_on_cpu(trace, meeting, other)
                    yield as_note(report, "the program is not seen to put this model on a GPU") if is_idle else report
    for collective in trace.events(HostCollective):
        if not collective.context.fallback:
            yield from _given_to_nccl(collective)
            yield from _fetched_before_nccl(collective)
    for given in trace.events(GradientGiven):
        if not given.context.fallback:
            yield from _given_to_backward(trace, given)
    yield from left_on_cpu(trace)


def _given_to_backward(trace: Trace, given: GradientGiven) -> Results:
    device = given.loss.device
    is_on_gpu = (device is not None and device.kind is Kind.CUDA) or gpu_of_output(trace, given.loss) is not None
    for made in _made_on_cpu(given.gradient, accepts_scalar=True):
        # One entry for each GPU is what a loss has that was gathered from them.
        size = made.call.first
        if is_on_gpu or (isinstance(size, Count) and (device is None or device.kind is not Kind.CPU)):
            yield Report(
                ERROR if is_on_gpu else WARNING,
                made.site,
                f"{made.site.quote} is made on the CPU, so it crashes as the gradient of a loss on a GPU",
                "Make it where the loss is, as `torch.ones_like(loss)` does",
                [(given.site, "given as the gradient")],
                unless=(facts.DEFAULT_DEVICE_CHANGED,),
                reached_by=[given.context],
            )


def _fetched_before_nccl(collective: HostCollective) -> Results:
    device = collective.tensor.device
    fetch = device.site if device is not None and not device.placements else None
    if fetch is not None and name_at(fetch) == "cpu" and collective.group is not None:
        yield Report(
            ERROR,
            fetch,
            f"{fetch.quote} is on the CPU, so {collective.site.quote} crashes: NCCL only takes GPU tensors",
            "Call `.cpu()` after the collective",
            [(collective.site, "given to a collective")],
            reached_by=[collective.context],
            unless=(facts.NAMES_CPU_BACKEND,),
        )


def _given_to_nccl(collective: HostCollective) -> Results:
    """Where the trace has not seen the group start, the project's only backend is likely to be the one."""
    is_known = collective.framework or collective.group is not None
    if not is_known and Milestone.GROUP in collective.process:
        return
    for made in _made_on_cpu(collective.tensor, accepts_scalar=False):
        yield Report(
            ERROR if is_known else WARNING,
            made.site,
            f"{made.site.quote} is on the CPU, so {collective.site.quote} crashes: NCCL only takes GPU tensors",
            "Make the tensor on this process's GPU, with `device=`",
            [(collective.site, "given to a collective")],
            requires=() if is_known else (facts.USES_NCCL,),
            reached_by=[collective.context],
            unless=(facts.DEFAULT_DEVICE_CHANGED, *(() if is_known else (facts.NAMES_CPU_BACKEND,))),
        )


def _advice(made: Placement) -> str:
    if isinstance(made.subject, Instance):
        return "Build the layer in `__init__`, so that it moves with the model and is trained"
    return "Put the tensor where it is used, with `.to(x.device)` or `device=x.device`"


def _made_on_cpu(value: Value, accepts_scalar: bool) -> Iterator[Placement]:
    if not isinstance(value, Tensor) or value.stored is not None or (accepts_scalar and value.scalar is not False):
        return
    if value.device is not None and value.device.kind is Kind.CPU:
        yield from (
            each for each in placements_of(value.device) if each.form is Form.DEFAULT and not each.context.fallback
        )


def _is_in_model_code(made: Placement, meeting: Meeting, other: Value) -> bool:
    if names.is_export_file(made.site.module.path):
        return False
    frames = [*made.frame.stack(), *meeting.frame.stack()]
    if any(is_data_pipeline(frame) for frame in frames if frame.in_model or frame in (made.frame, meeting.frame)):
        return False
    if made.frame.in_model:
        # The layers of an object that is no module are not moved with it, and may be meant for the CPU.
        holder = made.frame.receiver
        return holder is None or holder.is_module or other.device is None or other.device.kind is not Kind.MODEL
    # Outside a forward pass, only the module's own weights are sure to follow it to the GPU.
    module = made.frame.receiver
    is_method = isinstance(module, Instance) and module.is_module and not made.frame.builds_module
    is_weight = other.device is not None and other.device.kind is Kind.MODEL
    return is_method and is_weight and computes_on_arguments(made.frame)


def _make_on_device(trace: Trace, made: Placement) -> Iterator[Proposal | None]:
    module, node = made.site
    if (
        made.subject is not None
        or not isinstance(node, nodes.Call)
        or node.keyword("requires_grad")
        or node.keyword("device")
    ):
        return
    is_exact = made.api in tensors.DEVICE_EXACT_FACTORIES or (made.api == "arange" and _counts_integers(made))
    filled = _last_random_fill(made)
    is_free = Precondition("no other use needs it on the CPU", is_only_met(made, moved_after=filled))
    needs = [is_free, grounds.has_partners_together(made), grounds.CRASH_IS_UNHANDLED]
    for anchor in anchors_for(made):
        if anchor.ground in (*PROVED_BY_USE, Ground.ENTERS_LAYER):
            if is_exact and filled is None:
                edit = expressions.change_keywords(module, node, {"device": anchor.device})
            else:
                edit = expressions.append_call(module, filled or node, "to", anchor.device)
            yield fix(
                f"put it on `{anchor.device}`", edit, needs=[*needs, *grounds.needs_of(trace, anchor, made.frame)]
            )


def _last_random_fill(made: Placement) -> nodes.Call | None:
    """The `normal_` of `torch.empty(n).normal_()`, which must keep drawing from the CPU's stream."""
    found, node, last = occurrences_in(made.site.statement), made.site.node, None
    while (name := found.member_of(node) or "").endswith("_") and (call := found.call_of(found.parents[node])):
        node, last = call, call if name in tensors.RANDOM_FILLS else last
    return last


def _counts_integers(made: Placement) -> bool:
    given = made.call.arguments
    if len(given) < 3 and "step" not in made.call.keywords:
        return all(isinstance(each, Number) or not isinstance(getattr(each, "value", 0), float) for each in given)
    return all(isinstance(each, Const) and type(each.value) is int for each in given[2:]) and len(given) == 3
