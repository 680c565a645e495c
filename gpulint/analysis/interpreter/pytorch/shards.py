"""Whether a model's weights are divided among the ranks at this point of a trace."""

from gpulint.analysis.domain.events.wrappers import Wrapped
from gpulint.analysis.domain.objects import Instance, Invocation, Unwrapped, Wrap, Wrapper, bare
from gpulint.analysis.domain.sharding import Block, BlockOpened, flag_of, is_same_model
from gpulint.analysis.domain.values import Library, Status, Thing, Value, options_of
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries import deepspeed
from gpulint.libraries.names import last_part
from gpulint.libraries.torch.distributed import RankScope
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def sharding_of(flow: Flow, model: Value) -> Wrap | None:
    """What shards a model on some path to here."""
    if isinstance(model, (Wrapper, Unwrapped)) and model.wrap.strategy.holds_shard:
        return model.wrap
    for each in options_of(bare(model)):
        wrapper = each.status(Status.WRAPPER) if isinstance(each, Thing) else None
        if not isinstance(wrapper, Wrapper):
            continue
        others = [event.wrap for event in flow.events[Wrapped]] if wrapper.alternatives else []
        for made in (wrapper.wrap, *others):
            if made.strategy.holds_shard and is_same_model(made.inner, each):
                return made
    return _partitioned_when_built(flow, bare(model))


def _partitioned_when_built(flow: Flow, model: Value) -> Wrap | None:
    if not isinstance(model, Instance) or not model.is_module or model.site is None:
        return None
    for opened in flow.events[BlockOpened]:
        block = _with_statement(opened)
        is_on = opened.block is Block.PARTITIONS and flag_of(opened.call, "enabled", True)
        if is_on and block is not None and block.holds(model.site):
            return Wrap(deepspeed.ZERO_3, opened.site, model, opened.call, opened.context, serial=opened.serial)
    return None


def open_block(flow: Flow, block: Block, call: Invocation) -> Value:
    flow.emit(BlockOpened, call.site, block, call)
    flow.memory.epoch += 1
    return Thing()


def may_be_gathered(flow: Flow, site: Site) -> bool:
    """A context manager that is kept, returned or wrapped in another may be open anywhere after."""
    return any(
        each.block is Block.GATHERS and (_with_statement(each) is None or _is_inside(flow, each, site))
        for each in flow.events[BlockOpened]
    )


def may_have_whole_gradients(flow: Flow, site: Site) -> bool:
    """`summon_full_params` gathers them only on request, so a block of unknown extent counts only with that."""
    return any(
        _is_inside(flow, each, site)
        if _with_statement(each)
        else flag_of(each.call, "with_grads", False, 5) is not False
        for each in flow.events[BlockOpened]
        if each.block is Block.GATHERS
    )


def state_type(flow: Flow, site: Site) -> str | None:
    """The member of FSDP1's `StateDictType` that is known to be in force."""
    for each in reversed(flow.events[BlockOpened]):
        if each.block is not Block.SETS_STATE_TYPE:
            continue
        if _with_statement(each) is None:
            is_certain = isinstance(each.site.statement, nodes.Evaluate) and each.process is flow.process
            if not is_certain or each.context.condition not in (None, *flow.context.conditions()):
                return None
        elif not _is_inside(flow, each, site):
            continue
        kind = each.call.get(1, "state_dict_type")
        return last_part(kind.name) if isinstance(kind, Library) and not kind.others else None
    return None


def _with_statement(opened: BlockOpened) -> Site | None:
    """The block that shows where it ends."""
    statement = opened.site.statement
    if not isinstance(statement, nodes.With) or any(isinstance(each, nodes.Yield) for each in nodes.walk(statement)):
        return None
    return opened.site.at(statement)


def _is_inside(flow: Flow, opened: BlockOpened, site: Site) -> bool:
    block = opened.site.at(opened.site.statement)
    return any(each is not None and block.holds(each) for each in (site, *(f.call_site for f in flow.frame.stack())))


def may_be_whole_mesh(flow: Flow) -> bool:
    """Whether the ranks that get here may be all those of a mesh: only the job's main process surely is not."""
    guard = flow.context.guard
    return guard is not None and (guard.main is not True or (guard.sure and guard.scope is RankScope.UNKNOWN))
