"""Several ranks train on data that is not sharded, or whose shards are never reshuffled."""

from gpulint.analysis.domain.answers import contradict
from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.events.data import Constructed, Iteration
from gpulint.analysis.domain.events.files import Access, PathUsed
from gpulint.analysis.domain.events.training import Backward
from gpulint.analysis.domain.loaders import may_be_sharded, samplers_of
from gpulint.analysis.domain.objects import Instance, keyword_of
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Thing, Value, is_none, is_unknown, options_of
from gpulint.analysis.guesses.data import may_shard_data
from gpulint.analysis.guesses.ranks import names_rank
from gpulint.analysis.queries.ranks.lightning import runs_on_several_devices
from gpulint.analysis.queries.ranks.processes import Ranks, is_stepped_on
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries import lightning
from gpulint.rules.frameworks.trainer_loaders import unprepared_loaders
from gpulint.rules.ranks.data import streams
from gpulint.rules.ranks.data.collected import is_collected_in_training
from gpulint.rules.ranks.data.division import misdivided
from gpulint.rules.ranks.data.epochs import never_reshuffled
from gpulint.rules.ranks.data.fixes import add_sampler
from gpulint.rules.ranks.data.forgotten import forgotten_samplers
from gpulint.rules.sharding.tensor_parallel_batches import different_batches
from gpulint.rules.support.reporting import WARNING, Premise, Report, Results
from gpulint.semantic.effects import Callee
from gpulint.semantic.local.bindings import values_of
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import name_at, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

PREMISE = Premise.SEVERAL_RANKS
_SEEDS = (Milestone.TORCH_SEED, Milestone.NUMPY_SEED, Milestone.PYTHON_SEED)
_SHARD = "Pass `sampler=DistributedSampler(dataset)` instead of shuffling, and call its `set_epoch` each epoch"
_PREPARE = "Pass the loader to `accelerator.prepare`, or to `fabric.setup_dataloaders`, too"
_SKIP = "Let `__iter__` yield only this rank's share, as `islice(samples, rank, None, world_size)` does"


def check(trace: Trace) -> Results:
    yield from unprepared_loaders(trace)
    yield from different_batches(trace)
    loops = [
        each for each in trace.events(Iteration) if isinstance(each.loader, Instance) and not each.context.fallback
    ]
    ranks = Ranks(trace)
    # Beside a loader that is sharded, one that is not is meant so: a side stream, or data that all ranks need.
    sharding = {id(each.process) for each in trace.events(Constructed) if each.instance.marked(Trait.OWN_DATA)}
    sharded = {(each.site, each.frame) for each in loops if each.trains and not _is_unsharded(each)}
    forgotten = {each.site: each for each in forgotten_samplers(trace)}
    yield from forgotten.values()
    for loop in loops:
        if (
            loop.trains
            and getattr(loop.loader, "site", None) not in forgotten
            and id(loop.process) not in sharding
            and (loop.site, loop.frame) not in sharded
            and _steps_in(trace, loop)
            and (ranks.are_several(loop) or _fabric_of(trace, loop))
        ):
            yield from _unsharded(trace, loop)
    yield from misdivided(trace)
    yield from never_reshuffled(trace, loops)


def _steps_in(trace: Trace, loop: Iteration) -> bool:
    """A backward pass may also only measure."""
    passes = [each for each in trace.events(Backward) if each.process is loop.process and each.serial < loop.serial]
    return not passes or is_stepped_on(trace, passes[-1])


def _is_sliced_by_rank(loop: Site) -> bool:
    for node in nodes.walk(loop.node):
        if isinstance(node, nodes.Subscript) and names_rank(uses_of(loop.at(node.index))):
            return True
        if isinstance(node, nodes.Binary) and node.operator == "%" and "world_size" in name_at(loop.at(node.right)):
            return True
    return False


def _is_unsharded(loop: Iteration) -> bool:
    loader = loop.loader
    assert isinstance(loader, Instance) and loader.built_with is not None
    if _is_sliced_by_rank(loop.site):
        return False
    if loader.escaped or loader.built_with.open or Milestone.SEEDED_BY_RANK in loop.process:
        return False
    if may_be_sharded(loader):
        return False
    if contradict(
        loop.context.conditions(),
        [each for step in loop.collectives if step.wrap for each in step.wrap.context.conditions()],
    ):
        return False
    # Only a data set with indices can be shuffled or sampled. Any other may be a stream that each rank draws anew.
    shuffle = loader.built_with.get(2, "shuffle")
    is_indexed = not all(map(is_none, samplers_of(loader))) or (shuffle is not None and getattr(shuffle, "value", True))
    datasets = options_of(loader.fields.get("dataset", Thing()))
    return not any(_may_shard_itself(each, is_indexed) or _draws_by_own_chance(each, loop) for each in datasets)


def _draws_by_own_chance(dataset: Value, loop: Iteration) -> bool:
    """Ranks that nothing seeds then get different samples, whatever the indices."""
    if not isinstance(dataset, Instance) or dataset.cls is None or any(each in loop.process for each in _SEEDS):
        return False
    return streams.ignores_index(dataset.cls)


def _may_shard_itself(dataset: Value, is_indexed: bool) -> bool:
    if not isinstance(dataset, Instance) or dataset.cls is None:
        return is_unknown(dataset) and not is_indexed
    if streams.is_stream(dataset):
        return not streams.is_alike_on_all_ranks(dataset)
    return any(map(may_shard_data, dataset.cls.uses))


def _fabric_of(trace: Trace, loop: Iteration) -> Site | None:
    """Where the Fabric is made that runs the loop on several devices. Tensor-parallel ranks share their batches."""
    if not any(each.operation == "backward" for each in loop.collectives):
        return None
    made = [each for each in trace.events(Constructed) if runs_on_several_devices(each.instance, lightning.FABRIC)]
    own = next((each for each in made if each.process is loop.process), None)
    return own.site if own is not None and not trace.mentions("ModelParallelStrategy") else None


def _may_draw_its_own(trace: Trace, loader: Instance) -> bool:
    """The rank loads data of its own before it makes the loader, or seeds the loader's generator."""
    assert loader.site is not None
    made = next((each for each in trace.events(Constructed) if each.instance is loader), None)
    reads = (each for each in trace.events(PathUsed) if each.access is Access.READ and each.path.marked(Trait.RANKED))
    if made is not None and any(each.process is made.process and each.serial < made.serial for each in reads):
        return True
    if made is not None and (_is_loaded_by_rank(trace, made) or is_collected_in_training(trace, made)):
        return True
    if all(is_none(keyword_of(each, "generator")) for each in (loader, *samplers_of(loader))):
        return False
    seedings = occurrences_in(loader.site.module).calls("manual_seed")
    return any(names_rank(uses_of(loader.site.at(each))) for each in seedings)


def _is_loaded_by_rank(trace: Trace, made: Constructed) -> bool:
    """Whether the functions that make the data set ask for the rank, at any depth."""
    given = made.call.site_of(0, "dataset")
    written = values_of(given) if isinstance(given.node, nodes.Name) else [given.node]
    makers = [Callee(given.at(each), made.frame.owner) for each in written if each is not None]
    running = [each.function.node for each in made.frame.stack() if each.function]
    for dataset in options_of(made.instance.fields.get("dataset", Thing())):
        site = dataset.site if isinstance(dataset, Instance) else None
        if site is not None and site.function is not None and site.function not in running:
            makers.append(Callee(site.at(site.function)))
    return any(names_rank(uses_of(each.site)) for each in trace.reached_from(makers))


def _unsharded(trace: Trace, loop: Iteration) -> Results:
    assert isinstance(loop.loader, Instance) and loop.loader.site is not None
    site = loop.loader.site
    step = next((c for c in loop.collectives if c.operation == "backward" and c.wrap), None)
    wrap = step.wrap if step is not None else None
    shared_by = wrap.site if wrap is not None else _fabric_of(trace, loop)
    if shared_by is not None and not may_shard_data(uses_of(site)) and not _may_draw_its_own(trace, loop.loader):
        is_stream = any(map(streams.is_stream, options_of(loop.loader.fields.get("dataset", Thing()))))
        by_framework = wrap is None or wrap.strategy.by_framework
        yield Report(
            WARNING,
            site,
            f"{site.quote} gives every rank the whole data set, so the extra GPUs repeat the same work",
            _PREPARE if by_framework else _SKIP if is_stream else _SHARD,
            [(loop.site, "trained on here"), (shared_by, "wrapped here" if wrap else "one process for each GPU")],
            None if by_framework or is_stream else add_sampler(trace, loop),
            reached_by=[loop.context],
        )
