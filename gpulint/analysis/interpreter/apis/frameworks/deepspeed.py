"""DeepSpeed's engine, and ZeRO-3's context managers."""

from msgspec.structs import replace

from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.objects import Invocation, Wrapper, bare
from gpulint.analysis.domain.sharding import Block, flag_of, owners_of
from gpulint.analysis.domain.traits import Mark, Trait
from gpulint.analysis.domain.values import (
    ELSEWHERE,
    Entries,
    Items,
    Status,
    Thing,
    Value,
    is_none,
    options_of,
)
from gpulint.analysis.interpreter.apis.frameworks.plugins import zero_stage_of
from gpulint.analysis.interpreter.apis.table import function
from gpulint.analysis.interpreter.pytorch import shards, wrappers
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries import deepspeed


@function(deepspeed.INITIALIZE)
def _initialize(flow: Flow, name: str, call: Invocation) -> Value:
    given = {key: call.get(position, key) for key, position in deepspeed.INITIALIZE_ARGUMENTS.items()}
    model, config = given["model"] or Thing(), given["config"] or given["config_params"]
    stage = zero_stage_of(flow, config)
    strategy = deepspeed.ENGINE if stage is None else deepspeed.STAGES.get(stage, deepspeed.ENGINE)
    divides_model = isinstance(config, Entries) and not deepspeed.MODEL_PARALLEL_KEYS.isdisjoint(config.slots)
    if divides_model or not is_none(given["mpu"]) or not is_none(given["mesh_param"]):
        strategy = replace(strategy, shares_batch=True)
    flow.record(Milestone.FRAMEWORK, call.site)
    flow.record(Milestone.DEVICE_SELECTED, call.site)
    engine = wrappers.wrap(flow, strategy, Invocation(call.site, [model]))
    for each in options_of(bare(model)):
        if isinstance(each, Thing):
            flow.journal.set_status(each, Status.PLACE, ELSEWHERE)
    has_loader = not is_none(given["training_data"]) and not strategy.shares_batch
    loader = Thing(marks=frozenset({Mark(Trait.OWN_DATA, call.site)} if has_loader else ()))
    return Items([engine, Thing(), loader, Thing()])


@function(deepspeed.GATHERER)
def _gather(flow: Flow, name: str, call: Invocation) -> Value:
    """It does nothing to parameters that are not partitioned."""
    engines = [each.status(Status.WRAPPER) for each in owners_of(call.get(0, "params"))]
    is_whole = any(
        isinstance(each, Wrapper) and each.wrap.strategy is not deepspeed.ENGINE and not each.wrap.strategy.holds_shard
        for each in engines
    )
    flow.perform("all_gather", call.site, flag_of(call, "enabled", True, 3) is True and not is_whole)
    return shards.open_block(flow, Block.GATHERS, call)


@function(deepspeed.PARTITIONER)
def _partition(flow: Flow, name: str, call: Invocation) -> Value:
    return shards.open_block(flow, Block.PARTITIONS, call)
