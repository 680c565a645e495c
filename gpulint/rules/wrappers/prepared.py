"""Whether a project runs a program in the way that gives DDP."""

from gpulint.analysis.domain.events.ranks import GroupStarted
from gpulint.analysis.domain.events.wrappers import WrapperAttribute
from gpulint.analysis.domain.objects import Instance, Wrap, bare
from gpulint.analysis.domain.values import Value
from gpulint.analysis.guesses.frameworks import asks_how_it_runs, names_deepspeed
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.accelerate import SEVERAL_RANK_MEMBERS
from gpulint.libraries.deepspeed import CHECKPOINT_METHODS
from gpulint.semantic.effects import Effect
from gpulint.semantic.everywhere.mentions import is_mentioned
from gpulint.semantic.scopes import uses_in, uses_of


def may_stay_unwrapped(trace: Trace, wrap: Wrap) -> bool:
    """Accelerate also serves programs for one GPU, and a file of its settings may choose another wrapper."""
    if trace.project.is_snippet:
        return False
    if wrap in trace.once(_used_as_engines):
        return True
    only_shards = wrap.strategy.by_framework and trace.project.offered.only_shards(trace.module.path)
    if trace.launched.on_several_ranks:
        return only_shards and trace.launched.is_configured
    if not wrap.strategy.by_framework:
        return _lacks_group(trace, wrap)
    if only_shards or trace.launched.on_one_rank or trace.project.offered.unclaimed_for(trace.module.path).is_on:
        return True
    return not trace.mentions(*SEVERAL_RANK_MEMBERS)


def _used_as_engines(trace: Trace) -> set[Wrap]:
    """What `prepare` returns is asked for DeepSpeed's checkpoints, with no test for DeepSpeed."""
    reads = (each for each in trace.events(WrapperAttribute) if each.name in CHECKPOINT_METHODS)
    return {
        each.wrapper.wrap
        for each in reads
        if each.wrapper.wrap.strategy.by_framework
        and not any(asks_how_it_runs(uses_of(test.site)) for test in each.context.conditions())
        and not _defines(bare(each.wrapper), each.name)
        and names_deepspeed(uses_in(each.site.module))
    }


def _defines(model: Value, method: str) -> bool:
    return isinstance(model, Instance) and model.cls is not None and model.cls.defines(method)


def _lacks_group(trace: Trace, wrap: Wrap) -> bool:
    """A tool borrows code that wraps under a test, but not the code with which the project starts its group."""
    if wrap.strategy.splits_batch or not trace.is_program or wrap.site.module is trace.module:
        return False
    if wrap.context.is_assumed or not wrap.context.conditions() or trace.events(GroupStarted):
        return False
    return not trace.may(Effect.JOINS_GROUP) and is_mentioned(trace.project, "init_process_group")
