"""A model computes without the wrapper that was meant to parallelise it."""

from collections.abc import Sequence

from msgspec.structs import replace

from gpulint.analysis.domain.answers import are_among, contradict, implies
from gpulint.analysis.domain.events.training import Backward, GradientsSpent, OptimizerMade
from gpulint.analysis.domain.events.wrappers import Bypass, Escaped, Wrapped, WrapperCall
from gpulint.analysis.domain.objects import Instance, Wrap
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Kind, Value, options_of
from gpulint.analysis.guesses.conditions import rules_out_training
from gpulint.analysis.queries.optimizers import family_of, trains
from gpulint.analysis.queries.proof import runs_on_several_ranks
from gpulint.analysis.queries.ranks.processes import is_stepped_on, replicates
from gpulint.analysis.queries.trace import Trace, between
from gpulint.edits import surgery
from gpulint.libraries.torch import layers
from gpulint.rules.proposals import Proposal
from gpulint.rules.support.reporting import ERROR, NOTE, WARNING, Fact, Premise, Report, Results, as_note, calls_to, fix
from gpulint.rules.wrappers import batches, calling
from gpulint.rules.wrappers.advice import wrap_the_networks
from gpulint.rules.wrappers.attributes.doubts import is_missing_inside_too
from gpulint.rules.wrappers.by_hand import averages_by_hand
from gpulint.rules.wrappers.prepared import may_stay_unwrapped
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import uses_of
from gpulint.syntax import nodes

_WITHOUT_GRADIENTS = ("no_grad", "inference_mode")


def check(trace: Trace) -> Results:
    trained: dict[object, Backward] = {}
    for backward in trace.events(Backward) if trace.events(Bypass) else ():
        around = [mark.about for mark in backward.loss.marked(Trait.BYPASSED) if isinstance(mark.about, Bypass)]
        if backward.loss.marked(Trait.FORWARDED):  # that makes the ranks exchange gradients, for that wrapper alone
            idle = trace.once(_trained_but_never_called) if around else set()
            around = [each for each in around if each.wrap in idle or _replaces_wrapper_call(trace, each, backward)]
        around = [each for each in around if not _is_bare_only_to_evaluate(each, backward)]
        if around and is_stepped_on(trace, backward):
            trained.update(dict.fromkeys(around, backward))
    causes: dict[object, list[tuple[bool, Report]]] = {}
    for bypass in trace.events(Bypass):
        wrap, site, inner = bypass.wrap, bypass.site, bypass.inner_backward
        training = inner if inner is not None and is_stepped_on(trace, inner) else trained.get(bypass)
        member, splits_batch = _module_member(bypass), wrap.strategy.splits_batch
        if not replicates(wrap) or wrap.strategy.holds_shard or wrap.strategy.forwards_attributes:
            continue
        if bypass.context.fallback or contradict(bypass.context.conditions(), wrap.context.conditions()):
            continue
        if _is_run_by_sibling(bypass) or (splits_batch and batches.is_too_small_to_split(bypass)):
            continue
        if training is None and not splits_batch and member is not None:
            yield Fact(calling.runs_untrained(site))
        if (training is None and not (splits_batch and member is not None)) or _is_discarded_around_loss(wrap):
            continue
        if not splits_batch and any(map(averages_by_hand, trace.modules)):
            continue
        outcome = (
            "the whole batch runs on one GPU"
            if splits_batch
            else "gradients are not averaged and the ranks drift apart"
        )
        is_unproved = _may_run_alone(trace, wrap) or (not trace.project.is_snippet and _may_spare_weights(bypass))
        report = Report(
            NOTE if may_stay_unwrapped(trace, wrap) else WARNING if is_unproved else ERROR,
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
            premise=Premise.of(wrap),
        )
        if _calls_missing_method(trace, bypass):
            yield as_note(report, "the model has no such method, so no run may get here")
            continue
        # The parts of one unwrapped model that feed one loss all move into `forward` together.
        is_part = member is None and bypass.method is not None and training is not None
        cause = (wrap.site, training.site) if is_part and training else bypass
        causes.setdefault(cause, []).append((not _computes_with_weights(bypass), report))
    for ranked in causes.values():
        first, *others = (report for _, report in sorted(ranked, key=lambda each: each[0]))
        yield replace(first, related=[*first.related, *((each.site, "skips it too") for each in others)])


def _trained_but_never_called(trace: Trace) -> set[Wrap]:
    calls: list[WrapperCall | Escaped] = [*trace.events(WrapperCall), *trace.events(Escaped)]
    called = {each.wrap for each in calls if not each.context.no_grad}
    held = {member for wrap in called for member in family_of(wrap.inner)}
    wraps = (each.wrap for each in trace.events(Wrapped) if each.wrap.strategy.needs_every_gradient)
    idle = (each for each in wraps if held.isdisjoint(family_of(each.inner)))
    return {each for each in idle if any(trains(made.optimizer, each.inner) for made in trace.events(OptimizerMade))}


def _replaces_wrapper_call(trace: Trace, bypass: Bypass, backward: Backward) -> bool:
    """The wrapper's calls are all in the other arm of a test, and each arm goes on to the backward pass and a step."""
    tests = list(bypass.context.conditions())
    step = next(iter(between(trace.events(GradientsSpent), backward.serial)), None)
    # Where several passes add up before one step, a single one through the wrapper averages them all.
    if step is None or bypass.context.loops > backward.context.loops:
        return False
    if any("sync_gradients" in uses_of(each.site).words for each in tests):
        return False
    if not are_among((each for each in step.context.conditions() if not each.by_raising), tests):
        return False
    if contradict(tests, backward.context.conditions()):
        return False
    if {nodes.dotted(each.site.node) for each in tests} & uses_of(step.site).words:
        return False  # as in `scaler(loss, optimizer, need_update=is_last)`
    sites = backward.calls_of(bypass.wrap)
    calls = [each for each in trace.events(WrapperCall) if each.site in sites and each.frame is bypass.frame]
    is_each_seen = bool(sites) and sites == {each.site for each in calls}
    return is_each_seen and all(contradict(each.context.conditions(), tests) for each in calls)


def _is_bare_only_to_evaluate(bypass: Bypass, backward: Backward) -> bool:
    """As in `model if model.training else model.module`. An arm with a backward pass of its own trains after all."""
    if (site := bypass.unwrapped_at) is None:
        return False
    for choice in occurrences_in(site.function_or_module).ancestors(site.node):
        if isinstance(choice, nodes.If):
            arms: list[Sequence[nodes.Node]] = [choice.body, choice.otherwise]
        elif isinstance(choice, nodes.Conditional):
            arms = [[choice.then], [choice.otherwise]]
        else:
            continue
        for holds, arm in zip((True, False), arms, strict=True):
            unwraps, *trains_too = (any(site.at(p).holds(each) for p in arm) for each in (site, *backward.way_there))
            if unwraps and not any(trains_too) and implies(choice.test, holds, rules_out_training):
                return True
    return False


def _calls_missing_method(trace: Trace, bypass: Bypass) -> bool:
    name = bypass.method
    if name is None or name != nodes.last_name(bypass.site.node):
        return False
    return is_missing_inside_too(trace, bypass.wrap.inner, name, bypass.site)


def _is_run_by_sibling(bypass: Bypass) -> bool:
    """The object whose method does it was built in another arm than the one that wraps."""
    made = (each.receiver.made_in for each in bypass.frame.stack() if each.receiver)
    return any(each and contradict(each.conditions(), bypass.wrap.context.conditions()) for each in made)


def _may_run_alone(trace: Trace, wrap: Wrap) -> bool:
    return not (wrap.strategy.splits_batch or trace.project.is_snippet or trace.once(runs_on_several_ranks))


def _may_spare_weights(bypass: Bypass) -> bool:
    """A method may run its layers without gradients, and a branch that the line is not in may never unwrap."""
    if bypass.method is not None and not _computes_with_weights(bypass):
        return True
    if bypass.unwrapped_at is None:
        return False
    branches = (bypass.unwrapped_at.at(each) for each in bypass.unwrapped_at.around if isinstance(each, nodes.If))
    return any(not any(map(each.holds, bypass.way_there)) for each in branches)


def _computes_with_weights(bypass: Bypass) -> bool:
    return bypass.result.device is not None and bypass.result.device.kind is Kind.MODEL


def _advice(bypass: Bypass) -> str:
    if bypass.inner_backward is not None:
        return wrap_the_networks(bypass.method or "forward")
    if bypass.method is None:
        return "Call the wrapper itself"
    model = bypass.wrap.inner
    forward = model.cls.method("forward") if isinstance(model, Instance) and model.cls else None
    if forward and any(nodes.last_name(each) in _WITHOUT_GRADIENTS for each in getattr(forward.node, "decorators", ())):
        return f"The model's `forward` keeps no gradients, so wrap and call a module whose own calls `{bypass.method}`"
    return f"Call the wrapper, and have `forward` call `{bypass.method}`"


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
    if bypass.wrap.strategy.splits_batch:
        needs = calling.under_data_parallel(trace, bypass, bypass.site.at(member.value))
    else:
        needs = calling.under_ddp(trace, bypass)
    return fix("call the wrapper", surgery.drop_members(module, member, node.function), needs=needs)


def _is_discarded_around_loss(wrap: Wrap) -> bool:
    """Nobody holds the wrapper, and the module has no gradients to average."""
    inner = wrap.inner
    if not isinstance(wrap.site.statement, nodes.Evaluate) or not isinstance(inner, Instance):
        return False
    if inner.cls is None:
        return layers.is_loss(inner.layer)
    return not inner.cls.has_layers and all(
        _is_plain(each) for value in (*inner.fields.values(), *inner.children) for each in options_of(value)
    )


def _is_plain(field: Value) -> bool:
    return not isinstance(field, Instance) or not field.is_module or layers.is_loss(field.layer)
