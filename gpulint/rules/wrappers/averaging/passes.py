"""Backward passes whose gradients DDP does not average."""

from itertools import pairwise

from gpulint.analysis.domain.events.training import Backward, GradientsSpent, Stepped
from gpulint.analysis.domain.events.wrappers import Escaped, ForwardRepeated, SyncSwitchedOff, Wrapped, WrapperCall
from gpulint.analysis.domain.objects import Wrap
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.queries.optimizers import optimizer_in, trains
from gpulint.analysis.queries.ranks.processes import is_stepped_on
from gpulint.analysis.queries.ranks.variation import exchanges_between
from gpulint.analysis.queries.trace import Trace, between
from gpulint.libraries.torch.gradients import SYNC_FIELD, SYNC_METHOD
from gpulint.libraries.torch.parallel import NO_SYNC
from gpulint.rules.support.reporting import ERROR, WARNING, Report, Results
from gpulint.semantic.everywhere.mentions import modules_mentioning
from gpulint.semantic.scopes import name_at
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

DRIFT = "so the ranks drift apart"


def never_averaged(trace: Trace, wrapped: Wrapped) -> Results:
    wrap = wrapped.wrap
    calls = [each for each in trace.events(WrapperCall) if each.wrap is wrap and not each.context.no_grad]
    passes = [each for each in trace.events(Backward) if not each.context.fallback]
    own = [each for each in passes if each.calls_of(wrap)]
    if calls and own and not any(each.wrap is wrap for each in trace.events(Escaped)):
        yield from _always_without_sync(trace, wrap, calls, own[-1])
    for first, second in pairwise(own):
        if _is_second_pass(trace, wrap, calls, first, second):
            yield Report(
                ERROR,
                second.site,
                f"{second.site.quote} is a second backward pass with no forward pass since the first, and DDP averages "
                f"only the first, {DRIFT}",
                "Add the losses and call `backward` once, or run the forward pass again",
                [(first.site, "the pass that is averaged"), (wrap.site, "wrapped here")],
                reached_by=[second.context],
            )
    for inner in passes:
        if inner.context.replica is wrap and not inner.loss.marked(Trait.FORWARDED) and _steps_inside(trace, inner):
            yield Report(
                ERROR,
                inner.site,
                f"{inner.site.quote} runs inside the wrapper's forward pass, before DDP is ready to average, {DRIFT}",
                "Return the loss, and call `backward` and `step` outside the wrapper; or wrap the networks, not their "
                "trainer",
                [(wrap.site, "wrapped here")],
                reached_by=[inner.context],
            )


def _always_without_sync(trace: Trace, wrap: Wrap, calls: list[WrapperCall], last: Backward) -> Results:
    """DDP decides in the forward pass. Under a test, the pass that does average may be one that the trace missed."""
    blocks = [each.context.unsynced for each in calls if not each.context.fallback]
    if not blocks or not all(each is not None and _never_syncs(each) for each in blocks):
        return
    if blocks[-1] is not None and not calls[-1].context.is_optional and is_stepped_on(trace, last):
        yield Report(
            ERROR,
            blocks[-1],
            f"every forward pass runs under {blocks[-1].quote}, so gradients are never averaged and the ranks drift "
            "apart",
            "Run the last forward and backward pass before each step outside `no_sync`",
            [(last.site, "trained on here"), (wrap.site, "wrapped here")],
            reached_by=[last.context],
        )


def _never_syncs(block: Site) -> bool:
    """Fabric's block takes a second argument that turns it off."""
    node = block.node
    is_plain = isinstance(node, nodes.Call) and len(node.arguments) == 1 and not node.keywords
    return name_at(block) == NO_SYNC or (name_at(block) == "no_backward_sync" and is_plain)


def switched_off(trace: Trace, switch: SyncSwitchedOff) -> Results:
    """The project's only use of the switch turns it off."""
    if switch.context.fallback or switch.context.is_optional or exchanges_between(trace, switch.serial):
        return
    later = (each for each in between(trace.events(Backward), switch.serial) if each.calls_of(switch.wrap))
    backward = next((each for each in later if is_stepped_on(trace, each)), None)
    if backward is None or _has_other_switch(trace) or trace.mentions("set_requires_all_reduce"):
        return
    yield Report(
        WARNING,
        switch.site,
        f"{switch.site.quote} turns the averaging of gradients off, and nothing turns it on again",
        "Turn it on before the last forward pass of each step",
        [(backward.site, "trained on here"), (switch.wrap.site, "wrapped here")],
        reached_by=[switch.context],
    )


def _has_other_switch(trace: Trace) -> bool:
    count = 0
    for word in (SYNC_FIELD, SYNC_METHOD):
        modules = modules_mentioning(trace.project, word)
        if modules is None:
            return True
        found = (each for module in modules for top in module.body for each in nodes.walk(top))
        count += sum(word in (getattr(each, "name", None), getattr(each, "value", None)) for each in found)
    return count > 1


def _is_second_pass(trace: Trace, wrap: Wrap, calls: list[WrapperCall], first: Backward, second: Backward) -> bool:
    if first.frame is not second.frame or first.context.unsynced or second.context.unsynced:
        return False
    if not set(first.context.conditions()) <= set(second.context.conditions()) or first.site == second.site:
        return False
    repeated = trace.events(ForwardRepeated)
    if between(calls, first.serial, second.serial) or any(
        first.serial < each.serial < second.serial for each in repeated
    ):
        return False
    # Without `retain_graph`, a second pass through one graph would crash, so it must have been cut on the way.
    if not _keeps_graph(first) and not first.calls_of(wrap).isdisjoint(second.calls_of(wrap)):
        return False
    step = next((each for each in between(trace.events(Stepped), second.serial) if optimizer_in(each)), None)
    optimizer = optimizer_in(step) if step is not None and step.process is second.process else None
    return optimizer is not None and trains(optimizer, wrap.inner)


def _keeps_graph(backward: Backward) -> bool:
    keywords = getattr(backward.site.node, "keywords", ())
    return any(each.name == "retain_graph" and getattr(each.value, "value", None) is True for each in keywords)


def _steps_inside(trace: Trace, backward: Backward) -> bool:
    spent = between(trace.events(GradientsSpent), backward.serial)[:1]
    return any(each.steps and each.context.replica is backward.context.replica for each in spent)
