"""For GPU406: only the main process steps an optimizer or a scheduler, or loads a state."""

from collections.abc import Iterator

from msgspec.structs import replace

from gpulint.analysis.domain.events.base import Event
from gpulint.analysis.domain.events.models import StateLoaded
from gpulint.analysis.domain.events.ranks import Collective, Waited
from gpulint.analysis.domain.events.training import Backward, OptimizerMade, Stepped
from gpulint.analysis.domain.events.wrappers import Wrapped
from gpulint.analysis.domain.objects import Instance, bare
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Checkpoint, options_of
from gpulint.analysis.guesses.ranks import only_combines_or_waits
from gpulint.analysis.queries.optimizers import may_average_by_hand, optimizer_in, trains
from gpulint.analysis.queries.ranks.variation import exchanges_between
from gpulint.analysis.queries.trace import Trace, between
from gpulint.rules.support.reporting import ERROR, Report, Results
from gpulint.semantic.scopes import name_at
from gpulint.syntax.sites import Site


def check(trace: Trace) -> Results:
    for step in trace.events(Stepped):
        if _is_scheduler(step) or optimizer_in(step) is not None:
            yield from _on_main_alone(trace, step, "steps", "Step on every rank")
    yield from _loaded_on_main_alone(trace)


def _is_scheduler(step: Stepped) -> bool:
    return isinstance(step.receiver, Instance) and ".lr_scheduler." in step.receiver.library


def _loaded_on_main_alone(trace: Trace) -> Results:
    """The loads under one test are one finding."""
    by_test: dict[Site, list[Report]] = {}
    for load in trace.events(StateLoaded):
        guard, is_from_file = load.context.guard, Checkpoint in map(type, options_of(load.state))
        if guard is not None and is_from_file and not load.context.loops and _is_never_copied(trace, load):
            by_test.setdefault(guard.site, []).extend(_on_main_alone(trace, load, "loads", "Load on every rank"))
    for first, *others in filter(None, by_test.values()):
        sites = dict.fromkeys(each.site for each in others if each.site != first.site)
        yield replace(first, related=[*first.related, *((each, "and so does this") for each in sites)], explains=sites)


def _is_never_copied(trace: Trace, load: StateLoaded) -> bool:
    """DDP hands rank 0's weights to the others once, when it is built."""
    target = load.target
    if _may_be_sent_on(trace, load) or not _shared_training(trace, load, after=load.serial):
        return False
    if isinstance(target, Instance) and target.library.startswith("torch.optim."):
        return True
    wraps = [each for each in trace.events(Wrapped) if each.wrap.inner is bare(target)]
    return bool(wraps) and all(each.serial < load.serial and each.wrap.strategy.needs_every_gradient for each in wraps)


def _may_be_sent_on(trace: Trace, load: StateLoaded) -> bool:
    """A sum or a gather, as of a loss, hands no rank's state to the others."""
    waits = between(trace.events(Waited), load.serial)
    combining = {each.site for each in waits if each.collectives and not any(map(_may_send, each.collectives))}
    return any(each.site not in combining for each in exchanges_between(trace, load.serial))


def _may_send(collective: Collective) -> bool:
    return collective.exchanges_values and not only_combines_or_waits(name_at(collective.site))


def _shared_training(trace: Trace, event: Event, after: int = -1) -> Backward | None:
    """A backward pass that all ranks of the event's job make through a wrapper."""
    passes = (each for each in between(trace.events(Backward), after) if each.process is event.process)
    return next((each for each in passes if each.context.guard is None and each.loss.marked(Trait.FORWARDED)), None)


def _on_main_alone(trace: Trace, event: Stepped | StateLoaded, verb: str, help: str) -> Iterator[Report]:
    guard = event.context.guard
    if guard is None or not guard.main or not guard.always_splits or event.context.fallback:
        return
    training = _shared_training(trace, event)
    if training is None or may_average_by_hand(trace) or _is_done_elsewhere(trace, event):
        return
    yield Report(
        ERROR,
        event.site,
        f"{event.site.quote} {verb} on the main process only, and DDP averages nothing but gradients, so the ranks "
        "drift apart",
        help,
        [(guard.site, "holds on the main process alone"), (training.site, "all ranks train here")],
        rests_on=[guard],
        reached_by=[event.context],
        rests_on_absence=True,
    )


def _is_done_elsewhere(trace: Trace, event: Stepped | StateLoaded) -> bool:
    """The other ranks have a branch of their own, or the object is the main process's own."""
    if isinstance(event, StateLoaded):
        loads = (each for each in trace.events(StateLoaded) if bare(each.target) is bare(event.target))
        return any(each.context.guard is None or not each.context.guard.main for each in loads)
    stepped = optimizer_in(event) or event.receiver
    steps = (each for each in trace.events(Stepped) if (optimizer_in(each) or each.receiver) is stepped)
    if any(each.context.guard is None or not each.context.guard.main for each in steps):
        return True
    optimizer = (
        stepped.built_with.first
        if _is_scheduler(event) and isinstance(stepped, Instance) and stepped.built_with
        else stepped
    )
    made = next((each for each in trace.events(OptimizerMade) if each.optimizer is optimizer), None)
    if made is None or made.context.guard is not None or trace.mentions_together("param_groups", "broadcast"):
        return True
    return not any(trains(made.optimizer, each.wrap.inner) for each in trace.events(Wrapped))
