"""Data loaders and samplers."""

from msgspec.structs import replace

from gpulint.analysis.domain.events.data import Constructed, EpochSet, LoaderSharded, ShareTaken
from gpulint.analysis.domain.loaders import samplers_of
from gpulint.analysis.domain.marks import history
from gpulint.analysis.domain.objects import Instance, Invocation
from gpulint.analysis.domain.traits import Mark, Trait
from gpulint.analysis.domain.values import Count, Items, Thing, Value, options_of
from gpulint.analysis.interpreter.access.opaque import opaque_call
from gpulint.analysis.interpreter.apis.table import ANY_CLASS, function, method
from gpulint.analysis.interpreter.lookup.instances import library_object
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries.names import last_part
from gpulint.libraries.torch.data import (
    BATCH_SAMPLER,
    DISTRIBUTED_SAMPLER,
    INDEXED_DATASETS,
    LOADER,
    LOCAL_SAMPLERS,
    NODE_SPLITTER,
)
from gpulint.syntax import nodes


@function(DISTRIBUTED_SAMPLER, BATCH_SAMPLER, *LOCAL_SAMPLERS)
def _sampler(flow: Flow, name: str, call: Invocation) -> Value:
    sampler = library_object(flow, name, call)
    if name == BATCH_SAMPLER:
        flow.journal.store_on(sampler, "sampler", call.get(0, "sampler") or Thing())
    elif name == DISTRIBUTED_SAMPLER and (index := call.get(2, "rank")) is not None:
        flow.emit(ShareTaken, call.site, call.get(1, "num_replicas") or Count(), index)
    flow.emit(Constructed, call.site, sampler, call)
    return sampler


@function(LOADER)
def _loader(flow: Flow, name: str, call: Invocation) -> Value:
    loader = library_object(flow, name, call)
    for position, field in ((0, "dataset"), (3, "sampler"), (4, "batch_sampler")):
        if (value := call.get(position, field)) is not None:
            flow.journal.store_on(loader, field, value)
    if any(isinstance(each, Instance) and each.library == DISTRIBUTED_SAMPLER for each in samplers_of(loader)):
        loader.marks = frozenset({Mark(Trait.OWN_DATA, call.site)})
    flow.emit(Constructed, call.site, loader, call)
    return loader


def note_resharding(flow: Flow, loader: Value, call: Invocation) -> None:
    """A framework divides a loader's batches between the ranks."""
    for each in options_of(loader):
        if isinstance(each, Instance) and each.library == LOADER:
            flow.emit(LoaderSharded, call.site, each)


@method(ANY_CLASS, "shard")
def _shard(flow: Flow, dataset: Value, name: str, call: Invocation) -> None:
    count, index = call.get(0, "num_shards"), call.get(1, "index")
    if count is not None and index is not None:
        flow.emit(ShareTaken, call.site, count, index)


@function(NODE_SPLITTER)
def _split_by_node(flow: Flow, name: str, call: Invocation) -> Value:
    count, index = call.get(2, "world_size"), call.get(1, "rank")
    if count is not None and index is not None:
        flow.emit(ShareTaken, call.site, count, index)
    return opaque_call(flow, last_part(name), None, call)


@function(*INDEXED_DATASETS)
def _dataset(flow: Flow, name: str, call: Invocation) -> Value:
    return replace(library_object(flow, name, call), marks=history(call.values))


@function("torch.utils.data.random_split")
def _split(flow: Flow, name: str, call: Invocation) -> Value:
    return Items([_dataset(flow, "torch.utils.data.Subset", call)], exact=False)


@method(ANY_CLASS, "set_epoch")
def _set_epoch(flow: Flow, receiver: Value, name: str, call: Invocation) -> Value:
    flow.emit(EpochSet, call.site, receiver, isinstance(call.site_of(0, "epoch").node, nodes.Constant))
    return Thing()
