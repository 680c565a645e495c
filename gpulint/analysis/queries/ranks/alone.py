"""Lines that only one process runs, though their program may start several and no test of the rank covers them."""

from collections.abc import Iterator

from gpulint.analysis.domain.answers import are_among
from gpulint.analysis.domain.events.base import Event, Milestone
from gpulint.analysis.domain.events.ranks import AbsentUsed
from gpulint.analysis.domain.events.training import Backward
from gpulint.analysis.domain.events.wrappers import Wrapped
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.queries.trace import Trace, between
from gpulint.semantic.effects import Callee, Effect, own_effects
from gpulint.semantic.hierarchy import Class
from gpulint.semantic.scopes import uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_WITH_PEERS = (Effect.JOINS_GROUP, Effect.WRAPS, Effect.COMMUNICATES)


def never_joins_a_group(trace: Trace, event: Event) -> bool:
    """A whole program that takes a rank, but that nothing launches on several and that has no use for its peers."""
    if trace.project.is_snippet or not trace.is_program or trace.launched.on_several_ranks:
        return False
    if any(each in event.process for each in (Milestone.GROUP, Milestone.FRAMEWORK, Milestone.SPAWNED)):
        return False
    return trace.once(_has_no_use_for_peers)


def _has_no_use_for_peers(trace: Trace) -> bool:
    everything = trace.reached_from([Callee(Site(trace.module, each)) for each in trace.module.body])
    return all(own_effects(uses_of(each.site)).isdisjoint(_WITH_PEERS) for each in everything)


def is_in_one_process_class(trace: Trace, event: Event) -> bool:
    """The program picks one of several classes to train with. Another wraps in DDP, and this one does not."""
    classes = trace.once(_one_process_classes)
    return bool(classes) and any(cls in classes for cls, _ in _owners(event))


def _one_process_classes(trace: Trace) -> set[Class]:
    wraps = [each for each in trace.events(Wrapped) if each.wrap.strategy.syncs_gradients]
    wrapping = {owner for each in wraps for owner in _owners(each)}
    passes = trace.events(Backward) if wrapping else []
    shared = {cls for cls, _ in wrapping}
    shared |= {cls for each in passes if each.loss.marked(Trait.FORWARDED) for cls, _ in _owners(each)}
    return {
        cls
        for cls, made in {owner for each in passes for owner in _owners(each)}
        if cls not in shared
        and any(_are_alternatives(made, other) for _, other in wrapping)
        and all(own_effects(each).isdisjoint((Effect.WRAPS, Effect.COMMUNICATES)) for each in cls.uses)
    }


def _owners(event: Event) -> Iterator[tuple[Class, Site]]:
    """The class of each object whose method is running, and where that object was made."""
    for frame in event.frame.stack():
        if (owner := frame.receiver) is not None and owner.cls and owner.site and not owner.generic:
            yield owner.cls, owner.site


def _are_alternatives(first: Site, second: Site) -> bool:
    """One call makes either object, or two branches of a test put them in one variable."""
    if first == second:
        return True
    stores = first.statement, second.statement
    targets = {nodes.dotted(each.targets[0]) if isinstance(each, nodes.Assign) else None for each in stores}
    common = [each for each in first.around if each in second.around]
    if len(targets) > 1 or None in targets or not common or not isinstance(test := common[-1], nodes.If):
        return False
    return any(each in test.body for each in first.around) != any(each in test.body for each in second.around)


def follows_crash_of_others(trace: Trace, event: Event) -> bool:
    """On the way here, every rank reads a variable that only the main process has."""
    return any(
        use.value.is_unbound
        and (test := use.value.present_if) is not None
        and test.always_splits
        and use.frame in event.frame.stack()
        and use.process is event.process
        and not use.context.catches(UnboundLocalError)
        and not use.context.catches(AttributeError)
        and are_among(use.context.conditions(), event.context.conditions())
        for use in between(trace.events(AbsentUsed), -1, event.serial)
    )
