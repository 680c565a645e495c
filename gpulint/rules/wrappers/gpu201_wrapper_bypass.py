"""A model computes without the wrapper that was meant to parallelise it."""

from functools import lru_cache

from gpulint.analysis.domain.events import Backward, Bypass, FieldWritten
from gpulint.analysis.domain.objects import Instance, Tensor
from gpulint.analysis.domain.strings import is_text
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Const, Number, contents_of
from gpulint.analysis.guesses.wrapper_tests import contradict
from gpulint.analysis.queries.processes import is_stepped_on, replicates
from gpulint.analysis.queries.trace import Trace
from gpulint.edits import surgery
from gpulint.rules.proposals import Precondition, Proposal
from gpulint.rules.support.advice import wrap_the_networks
from gpulint.rules.support.reporting import ERROR, Report, Results, calls_to, fix
from gpulint.semantic.scopes import scope_of, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def check(trace: Trace) -> Results:
    trained: dict[object, Backward] = {}
    for backward in trace.events(Backward) if trace.events(Bypass) else ():
        # A loss that also came through a wrapper still makes the ranks exchange gradients.
        if not backward.loss.marked(Trait.FORWARDED) and is_stepped_on(trace, backward):
            trained.update({mark.about: backward for mark in backward.loss.marked(Trait.BYPASSED)})
    for bypass in trace.events(Bypass):
        wrap, site, inner = bypass.wrap, bypass.site, bypass.inner_backward
        training = inner if inner is not None and is_stepped_on(trace, inner) else trained.get(bypass)
        member, splits_batch = _module_member(bypass), wrap.strategy.splits_batch
        if not replicates(wrap) or wrap.strategy.holds_shard or wrap.strategy.forwards_attributes:
            continue
        if bypass.context.fallback or contradict(bypass.context.conditions(), wrap.context.conditions()):
            continue
        if training is None and not (splits_batch and member is not None):
            continue
        if not splits_batch and any(map(_averages_by_hand, trace.modules)):
            continue
        outcome = (
            "the whole batch runs on one GPU"
            if splits_batch
            else "gradients are not averaged and the ranks drift apart"
        )
        yield Report(
            ERROR,
            site,
            f"{site.quote} skips {wrap.strategy.name}, so {outcome}",
            _advice(bypass),
            [
                (wrap.site, "wrapped here"),
                (bypass.unwrapped_at if member is None else None, "unwrapped here"),
                *calls_to(bypass.frame, site, wrap.site),
                (training.site if training and not splits_batch else None, "trained on here"),
            ],
            _call_wrapper(trace, bypass, member) if member is not None else None,
            forbids_fix=not splits_batch and bypass.context.guard is not None,
            reached_by=[bypass.context],
        )


def _advice(bypass: Bypass) -> str:
    if bypass.inner_backward is not None:
        return wrap_the_networks(bypass.method or "forward")
    return (
        "Call the wrapper itself"
        if bypass.method is None
        else f"Call the wrapper, and have `forward` call `{bypass.method}`"
    )


@lru_cache(200)
def _averages_by_hand(module: nodes.Module) -> bool:
    functions = [each for each in scope_of(module).definitions if "grad" in uses_of(Site(module, each)).words]
    places = [scope_of(module).top_level, *(uses_of(Site(module, each)) for each in functions)]
    return any("all_reduce" in each.called and "grad" in each.words for each in places)


def _module_member(bypass: Bypass) -> nodes.Attribute | None:
    """The `net.module` of `net.module(x)` or `net.module.forward(x)`."""
    callee = getattr(bypass.site.node, "function", None)
    if bypass.method is not None or bypass.unwrapped_at is None:
        return None
    if isinstance(callee, nodes.Attribute) and callee.name in ("forward", "__call__"):
        callee = callee.value
    return callee if isinstance(callee, nodes.Attribute) and callee.name == "module" else None


def _call_wrapper(trace: Trace, bypass: Bypass, member: nodes.Attribute) -> Proposal | None:
    module, node = bypass.site
    assert isinstance(node, nodes.Call)
    if bypass.inner_backward is not None:
        return None
    is_safe = not bypass.wrap.strategy.splits_batch or _survives_replication(trace, bypass)
    return fix(
        "call the wrapper",
        surgery.drop_members(module, member, node.function),
        needs=[Precondition("the model survives being replicated", is_safe)],
    )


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
