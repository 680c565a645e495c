"""Questions about the processes that run a line, and about wrappers' copies."""

from bisect import bisect_left
from functools import cached_property

from gpulint.analysis.domain.events.base import Event, Milestone
from gpulint.analysis.domain.events.data import Constructed
from gpulint.analysis.domain.events.ranks import GroupCall, GroupStarted, Split
from gpulint.analysis.domain.events.training import Backward, GradientsSpent
from gpulint.analysis.domain.events.wrappers import Wrapped
from gpulint.analysis.domain.objects import Wrap
from gpulint.analysis.domain.values import Happened, Items, text_of
from gpulint.analysis.queries.ranks.alone import follows_crash_of_others, is_in_one_process_class
from gpulint.analysis.queries.trace import Trace, between
from gpulint.libraries.names import last_part
from gpulint.libraries.others import DEVICE_SELECTORS
from gpulint.libraries.torch.data import DISTRIBUTED_SAMPLER
from gpulint.libraries.transformers import ARGUMENT_CLASSES
from gpulint.semantic.effects import Effect, own_effects
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import scope_of, uses_in

_READS_GRADIENTS = ("grad", "register_hook", "retain_grad")


def replicates(wrap: Wrap | None) -> bool:
    """Whether copies of the model run on several GPUs."""
    if wrap is None or (wrap.context.fallback and not wrap.strategy.splits_batch):
        return False
    ids = wrap.call.get(1, "device_ids")
    return not (wrap.strategy.splits_batch and isinstance(ids, Items) and ids.exact and len(ids.items) < 2)


def data_parallel_replica(event: Event) -> Wrap | None:
    wrap = event.context.replica
    return wrap if wrap is not None and wrap.strategy.splits_batch and replicates(wrap) else None


def has_own_mask(event: Event) -> bool:
    """Whether the process may see one GPU only, and another than its peers."""
    mask = event.process.get(Milestone.MASK)
    return isinstance(mask, Happened) and text_of(mask.detail) is None


def has_needed_group(trace: Trace, event: Event) -> bool:
    """A run without a process group has failed before it gets here."""
    calls = (each for each in between(trace.events(GroupCall), -1, event.serial) if each.process is event.process)
    unhandled = (each.context for each in calls if not each.context.catches(ValueError))
    return any(all(test.by_raising for test in each.conditions()) for each in unhandled)


def is_unusable_fallback(trace: Trace, wrap: Wrap) -> bool:
    """A `DataParallel` for runs without ranks, in a program that cannot do without them."""
    if not wrap.strategy.splits_batch or not wrap.context.fallback:
        return False
    starts = (call for each in trace.modules for call in occurrences_in(each).calls("init_process_group"))
    if not {each.site.node for each in trace.events(GroupStarted) if not each.context.fallback}.issuperset(starts):
        return False  # another call may start a group of one
    return any(each.wrap is wrap and has_needed_group(trace, each) for each in trace.events(Wrapped))


def may_select_device(trace: Trace) -> bool:
    """Whether code that the trace has looked into can make a process's own GPU the current one."""
    by_library = any(not DEVICE_SELECTORS.isdisjoint(uses_in(module).packages) for module in trace.modules)
    by_name = trace.mentions("set_device", "deepspeed", *map(last_part, ARGUMENT_CLASSES))
    return by_library or by_name or trace.may(Effect.SELECTS_DEVICE)


class Ranks:
    """Whether a module's code is run by several processes. A helper that could start a group does not show it."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    def are_several(self, event: Event) -> bool:
        process = event.process
        if Milestone.ALONE in process:
            return False
        if is_in_one_process_class(self._trace, event) or follows_crash_of_others(self._trace, event):
            return False
        if Milestone.SPAWNED in process:
            return True
        launched = self._trace.launched
        if launched.on_several_ranks or launched.on_one_rank:
            return launched.on_several_ranks
        return Milestone.GROUP_REQUIRED in process or Milestone.OWNER_GROUP in process or id(process) in self._sharing

    @cached_property
    def _sharing(self) -> set[int]:
        """The processes whose program shares its work out, or itself treats ranks differently."""
        trace = self._trace
        wraps = [each for each in trace.events(Wrapped) if each.wrap.strategy.syncs_gradients]
        signs: list[Event] = [
            *(each for each in wraps if each.site.module is trace.module or self._trains_in_group(each)),
            *(
                each
                for each in trace.events(Constructed)
                if each.instance.library == DISTRIBUTED_SAMPLER and each.site.module is trace.module
            ),
            *(each for each in trace.events(Split) if each.site.module is trace.module and each.test.cause is None),
        ]
        return {id(each.process) for each in signs}

    def _trains_in_group(self, wrapped: Wrapped) -> bool:
        """A shared class may offer DDP to a program that never starts a group."""
        group = wrapped.process.get(Milestone.GROUP)
        has_started = isinstance(group, Happened) and group.site != wrapped.site
        is_offer = self._trace.is_program and not has_started and wrapped.context.condition is not None
        return Milestone.TRAINED in wrapped.process and not is_offer


def is_stepped_on(trace: Trace, backward: Backward) -> bool:
    """Whether an optimizer may use the gradients. A program that shows none is taken to train, unless it reads them."""
    spent = trace.events(GradientsSpent)
    position = bisect_left(spent, backward.serial, key=lambda each: each.serial)
    if position < len(spent) and spent[position].process is backward.process:
        return spent[position].steps
    if _steps_in_same_function(backward):
        return True
    callers = [each.function.uses for each in backward.frame.stack() if each.function]
    reads = any(
        not each.words.isdisjoint(_READS_GRADIENTS) for each in callers or [scope_of(backward.site.module).top_level]
    )
    return not reads and not any(each.steps and each.process is backward.process for each in spent)


def _steps_in_same_function(backward: Backward) -> bool:
    """In a loop, the step may be written above the backward pass that it follows."""
    function = backward.frame.function
    uses = function.uses if function else scope_of(backward.site.module).top_level
    return bool(backward.context.loops) and Effect.STEPS in own_effects(uses) and "grad" not in uses.words
