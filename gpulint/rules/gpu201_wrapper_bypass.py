"""A model computes without the wrapper that was meant to parallelise it."""

import re

from gpulint.analysis import questions
from gpulint.analysis.events import Bypass, FieldWritten, ScalarUse
from gpulint.analysis.searching import occurs
from gpulint.analysis.strings import is_text
from gpulint.analysis.trace import Trace
from gpulint.analysis.traits import Trait
from gpulint.analysis.values import Const, Instance, Number, Tensor, contents_of
from gpulint.diagnostics import Edit, Fix
from gpulint.knowledge.distributed import Parallel
from gpulint.rules.reporting import ERROR, Report, Results, calls_to, fix
from gpulint.syntax import nodes

_AVERAGES_BY_HAND = re.compile(r"all_reduce\([\w.]*\.grad\b")


def check(trace: Trace) -> Results:
    trained: dict[Bypass, ScalarUse] = {}
    for use in trace.events(ScalarUse):
        # A loss that also came through a wrapper still makes the ranks exchange gradients.
        if use.method.startswith("backward") and not use.value.marked(Trait.FORWARDED):
            trained.update(
                {mark.about: use for mark in use.value.marked(Trait.BYPASSED) if isinstance(mark.about, Bypass)}
            )
    for bypass in trace.events(Bypass):
        wrap, site, use_of_result = bypass.wrap, bypass.site, trained.get(bypass)
        member = _module_member(bypass)
        is_data_parallel = wrap.kind is Parallel.DATA
        if not questions.replicates(wrap) or wrap.kind is Parallel.FSDP or bypass.context.fallback:
            continue
        if use_of_result is None and not (is_data_parallel and member is not None):
            continue
        if not is_data_parallel and any(occurs(_AVERAGES_BY_HAND, module.text) for module in trace.modules):
            continue
        if is_data_parallel:
            message = f"{site.quote} skips DataParallel, so the whole batch runs on one GPU"
        else:
            message = (
                f"{site.quote} skips DistributedDataParallel, so gradients are not averaged and the ranks drift apart"
            )
        would_hang = not is_data_parallel and bypass.context.guard is not None
        yield Report(
            ERROR,
            site,
            message,
            "Call the wrapper itself"
            if bypass.method is None
            else f"Call the wrapper, and have `forward` call `{bypass.method}`",
            [
                (wrap.site, "wrapped here"),
                (bypass.unwrapped_at if member is None else None, "unwrapped here"),
                *calls_to(bypass.frame, site, wrap.site),
                (use_of_result.site if use_of_result and not is_data_parallel else None, "trained on here"),
            ],
            _call_wrapper(trace, bypass, member) if member is not None else None,
            forbids_fix=would_hang,
        )


def _module_member(bypass: Bypass) -> nodes.Attribute | None:
    """The `net.module` of `net.module(x)` or `net.module.forward(x)`."""
    callee = getattr(bypass.site.node, "function", None)
    if bypass.method is not None or bypass.unwrapped_at is None:
        return None
    if isinstance(callee, nodes.Attribute) and callee.name in ("forward", "__call__"):
        callee = callee.value
    return callee if isinstance(callee, nodes.Attribute) and callee.name == "module" else None


def _call_wrapper(trace: Trace, bypass: Bypass, member: nodes.Attribute) -> Fix | None:
    module, node = bypass.site
    assert isinstance(node, nodes.Call)
    start = module.text.rindex(".", member.value.end, member.end)
    if module.text[start : node.function.end] not in (".module", ".module.forward", ".module.__call__"):
        return None
    is_safe = bypass.wrap.kind is not Parallel.DATA or _survives_replication(trace, bypass)
    return fix("call the wrapper", Edit(start, node.function.end, ""), safe=is_safe)


def _survives_replication(trace: Trace, bypass: Bypass) -> bool:
    """DataParallel gathers scalars into a vector, refuses other objects, and drops what `forward` stores."""
    parts = contents_of(bypass.result) or [bypass.result]
    if any(
        part.scalar if isinstance(part, Tensor) else isinstance(part, (Instance, Number)) or is_text(part)
        for part in parts
    ):
        return False
    data = [each for each in bypass.call.values if not isinstance(each, (Const, Number))]
    if len(data) > 1 and not all(each.marked(Trait.BATCH) for each in data):
        return False  # every tensor is split, also one that all samples share, such as an adjacency matrix
    return not any(each.context.replica is bypass.wrap and each.frame.in_model for each in trace.events(FieldWritten))
