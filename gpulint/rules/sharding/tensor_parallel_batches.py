"""The part of GPU402 for ranks that work on one batch together, but are each given another."""

from gpulint.analysis.domain.events.data import Iteration
from gpulint.analysis.domain.events.wrappers import Wrapped, WrapperCall
from gpulint.analysis.domain.loaders import samplers_of
from gpulint.analysis.domain.marks import history
from gpulint.analysis.domain.objects import Instance, Wrap
from gpulint.analysis.domain.sharding import is_within
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Count, Entries, Rank, Value, contents_of, integer_of, is_none
from gpulint.analysis.queries.ranks.sharding import meets_shards
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries import fsdp
from gpulint.libraries.torch.data import DISTRIBUTED_SAMPLER
from gpulint.libraries.torch.distributed import RankScope
from gpulint.rules.support.reporting import WARNING, Report, Results


def different_batches(trace: Trace) -> Results:
    wraps = [each.wrap for each in trace.events(Wrapped) if each.wrap.strategy is fsdp.TENSOR_PARALLEL]
    if not wraps or not all(map(_takes_whole_batch, wraps)):
        return
    for loop in trace.events(Iteration):
        loader = loop.loader
        samplers = samplers_of(loader) if isinstance(loader, Instance) else []
        if not samplers or not all(map(_spans_the_job, samplers)) or _may_share_batch(loop):
            continue
        sampler = samplers[0]
        assert isinstance(sampler, Instance) and sampler.site is not None
        for call in trace.events(WrapperCall):
            own = {mark for mark in history(call.call.values) if mark.trait is Trait.OWN_DATA}
            wrap = next((each for each in wraps if is_within(each.inner, call.wrap.inner)), None)
            if wrap is not None and own & loader.marks and call.process is loop.process and meets_shards(wrap, call):
                yield Report(
                    WARNING,
                    sampler.site,
                    f"{sampler.site.quote} gives each rank another batch, but tensor-parallel ranks add up their "
                    "results for one, so they mix unrelated samples",
                    "Pass the size of the data-parallel mesh as `num_replicas`, and its `get_local_rank()` as `rank`",
                    [(wrap.site, "split across ranks here"), (call.site, "given the batch here")],
                    reached_by=[call.context],
                )
                break


def _takes_whole_batch(wrap: Wrap) -> bool:
    """A plan may declare that each rank brings a part of the batch."""
    plan = wrap.call.get(2, "parallelize_plan")
    styles = contents_of(plan) if isinstance(plan, Entries) else [plan]
    for style in styles:
        if not isinstance(style, Instance) or style.library not in fsdp.PARALLEL_STYLES or style.built_with is None:
            return False
        options = style.built_with.keywords
        layouts = [each for name, each in options.items() if name.startswith("input_")]
        if integer_of(options.get("sequence_dim")) == 0 or any(map(_may_split_batch, layouts)):
            return False
    return bool(styles)


def _may_split_batch(layout: Value) -> bool:
    if contents_of(layout):
        return any(map(_may_split_batch, contents_of(layout)))
    if not isinstance(layout, Instance) or layout.built_with is None:
        return not is_none(layout)
    return layout.library.endswith(".Shard") and not integer_of(layout.built_with.get(0, "dim"))


def _spans_the_job(sampler: Value) -> bool:
    if not isinstance(sampler, Instance) or sampler.library != DISTRIBUTED_SAMPLER or sampler.built_with is None:
        return False
    size, rank = sampler.built_with.get(1, "num_replicas"), sampler.built_with.get(2, "rank")
    is_own_rank = is_none(rank) or (isinstance(rank, Rank) and rank.scope is RankScope.GLOBAL and rank.sure)
    return is_own_rank and (is_none(size) or isinstance(size, Count)) and not sampler.built_with.open


def _may_share_batch(loop: Iteration) -> bool:
    return any(
        each.wrap is None and each.operation not in ("backward", "all_reduce", "barrier") for each in loop.collectives
    )
