"""The conditions under which `net.module(x)` can become `net(x)`."""

from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.events.training import Backward
from gpulint.analysis.domain.events.wrappers import Bypass, Escaped, Wrapped, WrapperCall
from gpulint.analysis.domain.models import place_of
from gpulint.analysis.domain.objects import Instance, Wrap
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import (
    Const,
    Device,
    Items,
    Kind,
    Number,
    integer_of,
    is_none,
    is_surely_true,
    is_unknown,
    text_of,
)
from gpulint.analysis.queries.trace import Trace
from gpulint.analysis.queries.wrapping.arguments import COLLATED, batches_in, is_evaluating, is_fragment, is_unshown
from gpulint.analysis.queries.wrapping.forward import Replica
from gpulint.analysis.queries.wrapping.gradients import uses_every_parameter
from gpulint.analysis.queries.wrapping.layouts import Arguments, Batch
from gpulint.analysis.queries.wrapping.outsiders import leaves_layers_alone, modules_in_reach
from gpulint.analysis.queries.wrapping.parts import Parts
from gpulint.libraries.torch import layers, samplewise
from gpulint.rules.proposals import Precondition
from gpulint.rules.support.placing import grounds
from gpulint.semantic.everywhere.mentions import is_mentioned
from gpulint.semantic.scopes import defines_method, qualified_name
from gpulint.syntax.sites import Site

_HARMLESS_READERS = ("print", "torch.save")
_HIGHER_PASSES = ("create_graph", "is_grads_batched")
_TRAINS = ("backward", "grad", "optim")
_OTHER_PASSES = ("retain_graph", "create_graph", "grad", "requires_grad", "requires_grad_")


def runs_untrained(call: Site) -> str:
    """The fact that some run makes this call without a backward pass, or on some ranks only."""
    return f"bypasses without training:{call.key}"


def under_data_parallel(trace: Trace, bypass: Bypass, holder: Site) -> list[Precondition]:
    wrap, call = bypass.wrap, bypass.call
    is_default = wrap.cls is None and not wrap.call.open and is_none(wrap.call.get(2, "output_device"))
    is_watched = trace.mentions(*samplewise.PER_THREAD) or trace.mentions_together("jit", "trace")
    common = [
        Precondition(
            "the wrapper splits dimension 0 and gathers on its first GPU",
            is_default and integer_of(wrap.call.get(3, "dim") or Const(0)) == 0,
        ),
        Precondition("nothing moves the model's parts one by one", unless=(grounds.MOVES_PARTS,)),
        Precondition("no hook or reparametrization runs with the model", not _may_be_hooked(trace, bypass)),
        Precondition(
            "no autocast to bfloat16 is active, which replicas do not inherit",
            not trace.mentions_together("autocast", "bfloat16"),
        ),
        Precondition(
            "no gradient is taken in half precision, where each GPU would round its own share",
            bypass.context.no_grad or not trace.mentions(*samplewise.HALF_PRECISION),
        ),
        Precondition("no transform, mode or tracer is active, which replicas do not inherit", not is_watched),
    ]
    is_single = len(call.arguments) == len(call.values) == 1 and not call.open and is_unshown(call.first)
    if is_single and is_unknown(wrap.inner) and not any(defines_method(each, "forward") for each in trace.modules):
        is_on_cpu = bypass.device is not None and bypass.device.kind is Kind.CPU
        return [*common, Precondition("the model is on the wrapper's first GPU", not is_on_cpu)]
    given = batches_in(call, bypass.frame)
    in_reach = trace.once(modules_in_reach)
    replica = Replica(trace, bypass.device, is_evaluating(holder, in_reach or trace.modules))
    presumed = Arguments([COLLATED] * len(call.arguments), dict.fromkeys(call.keywords, COLLATED))
    is_untrained = bypass.context.no_grad or not is_mentioned(trace.project, *_TRAINS)
    output = replica.output_of(wrap.inner, given or presumed)
    return [
        Precondition(
            "every argument is a batch along dimension 0",
            given is not None or (is_single and (replica.demands_batch or is_fragment(bypass.site))),
        ),
        Precondition(
            "the model computes each sample on its own, stores nothing and returns batches", output is not None
        ),
        Precondition(
            "no code outside the model changes its layers", leaves_layers_alone(trace, wrap.inner, replica.children)
        ),
        Precondition("the model is on the wrapper's first GPU", _is_on_first_gpu(trace, bypass)),
        Precondition(
            "nothing relies on the strides of the output, or on what it shares: each tensor is gathered into a copy",
            output is None or (isinstance(output, Batch) and output.is_packed and not output.is_given),
        ),
        Precondition(
            "every parameter gets a gradient, since an unused one would get zeros and then decay",
            is_untrained or is_unknown(wrap.inner) or uses_every_parameter(Parts(trace, None), wrap.inner),
        ),
        Precondition(
            "`eval()` comes first, or BatchNorm would take its statistics from each GPU's part of the batch",
            not (replica.takes_statistics and bypass.context.no_grad),
        ),
        Precondition("no gradient is differentiated again or batched", not trace.mentions(*_HIGHER_PASSES)),
        *common,
    ]


def under_ddp(trace: Trace, bypass: Bypass) -> list[Precondition]:
    wrap = bypass.wrap
    finds_unused = wrap.call.keywords.get("find_unused_parameters")
    is_tolerant = is_surely_true(finds_unused)
    is_snippet = is_unknown(wrap.inner) and all(map(is_unshown, bypass.call.values)) and trace.project.is_snippet
    data = [each for each in bypass.call.values if not isinstance(each, (Const, Number))]
    return [
        Precondition(
            "every parameter takes part in this pass",
            is_tolerant or is_snippet or uses_every_parameter(Parts(trace, None), wrap.inner),
        ),
        Precondition(
            "exactly one backward pass follows each such call, for the weights", _has_own_backward(trace, bypass)
        ),
        Precondition("every rank makes this call, and only to train", unless=(runs_untrained(bypass.site),)),
        Precondition(
            "no argument has to stay on the CPU",
            is_snippet or is_none(wrap.call.get(1, "device_ids")) or all(_is_moved(each.device) for each in data),
        ),
    ]


def _is_moved(device: Device | None) -> bool:
    return device is not None and device.kind is Kind.CUDA


def _has_own_backward(trace: Trace, bypass: Bypass) -> bool:
    passes = [
        each
        for each in trace.events(Backward)
        if any(mark.about is bypass for mark in each.loss.marked(Trait.BYPASSED))
    ]
    if len(passes) != 1 or trace.mentions(*_OTHER_PASSES) or "static_graph" in bypass.wrap.call.keywords:
        return False
    backward = passes[0]
    calls: list[Bypass | WrapperCall] = [*trace.events(Bypass), *trace.events(WrapperCall)]
    is_interrupted = any(each.wrap is bypass.wrap and bypass.serial < each.serial < backward.serial for each in calls)
    is_second = any(mark.site != bypass.site for mark in backward.loss.marked(Trait.BYPASSED))
    return (
        not is_interrupted and not is_second and set(backward.context.conditions()) <= set(bypass.context.conditions())
    )


def _may_be_hooked(trace: Trace, bypass: Bypass) -> bool:
    """Code that the analysis cannot see may add hooks to a model that it is handed."""
    handed = (each.site for each in trace.events(Escaped) if each.wrap is bypass.wrap)
    inner = bypass.wrap.inner
    return (
        trace.mentions(*samplewise.HOOKS, *layers.REPARAMETRIZERS)
        or any(qualified_name(each) not in _HARMLESS_READERS for each in handed)
        or (isinstance(inner, Instance) and inner.escaped)
    )


def _is_on_first_gpu(trace: Trace, bypass: Bypass) -> bool:
    wrap, device = bypass.wrap, bypass.device
    later = place_of(wrap.inner)  # in a loop, a later move comes before the next call
    if device is None:
        return is_fragment(bypass.site)
    if bypass.context.loops and later is not None and later.kind is not device.kind:
        return False
    parts = (part for each in trace.events(Wrapped) if each.wrap is wrap for part in each.modules)
    if len({(place.kind, place.number) for place in map(place_of, parts) if place is not None}) > 1:
        return False
    if any(each.wrap is wrap and each.device is device for each in trace.events(WrapperCall)):
        return True  # the program already calls the wrapper there
    ids = wrap.call.get(1, "device_ids")
    first = ids.items[0] if isinstance(ids, Items) and ids.exact and ids.items else None
    if device.kind is not Kind.CUDA or (device.index is None and Milestone.DEVICE_SELECTED in bypass.process):
        return False
    number = 0 if device.index is None else device.number
    if is_none(ids) or (isinstance(ids, Items) and ids.every_gpu):
        return number == 0
    wanted = integer_of(first)
    return first is not None and (
        first is device.index or (wanted is not None and (wanted == number or _is_hidden(trace, wrap, wanted)))
    )


def _is_hidden(trace: Trace, wrap: Wrap, gpu: int) -> bool:
    """Then building the wrapper crashes, and no run gets as far as the call."""
    masks = (text_of(each.mask.detail) for each in trace.events(Wrapped) if each.wrap is wrap and each.mask)
    return any(mask is not None and gpu > mask.count(",") for mask in masks)
