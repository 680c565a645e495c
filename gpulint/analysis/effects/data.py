"""Data loaders and samplers."""

from gpulint.analysis.containers import LOADER
from gpulint.analysis.effects.registry import ANY_CLASS, function, method
from gpulint.analysis.events import Constructed, EpochSet
from gpulint.analysis.flow import Flow
from gpulint.analysis.marks import history
from gpulint.analysis.state import Invocation
from gpulint.analysis.traits import Mark, Trait
from gpulint.analysis.values import Instance, Thing, Value, options_of
from gpulint.knowledge.words import words
from gpulint.syntax import nodes

DISTRIBUTED_SAMPLER = "torch.utils.data.DistributedSampler"
LOCAL_SAMPLERS = words("RandomSampler SequentialSampler WeightedRandomSampler", "torch.utils.data.")
BATCH_SAMPLER = "torch.utils.data.BatchSampler"


@function(DISTRIBUTED_SAMPLER, BATCH_SAMPLER, *LOCAL_SAMPLERS)
def _sampler(flow: Flow, name: str, call: Invocation) -> Value:
    sampler = Instance(site=call.site, library=name, built_with=call, slots=flow.slots())
    if name == BATCH_SAMPLER:
        flow.store_on(sampler, "sampler", call.get(0, "sampler") or Thing())
    flow.emit(Constructed, call.site, sampler, call)
    return sampler


@function(LOADER)
def _loader(flow: Flow, name: str, call: Invocation) -> Value:
    loader = Instance(site=call.site, library=name, built_with=call, slots=flow.slots())
    for position, field in ((0, "dataset"), (3, "sampler"), (4, "batch_sampler")):
        if (value := call.get(position, field)) is not None:
            flow.store_on(loader, field, value)
    if any(isinstance(each, Instance) and each.library == DISTRIBUTED_SAMPLER for each in samplers_of(loader)):
        loader.marks = frozenset({Mark(Trait.OWN_DATA, call.site)})
    flow.emit(Constructed, call.site, loader, call)
    return loader


def samplers_of(holder: Instance) -> list[Value]:
    """Every sampler that a loader may have been given, those inside batch samplers included."""
    slots = holder.fields
    given = [each for name in ("sampler", "batch_sampler") if name in slots for each in options_of(slots[name])]
    batchers = [each for each in given if isinstance(each, Instance) and each.library == BATCH_SAMPLER]
    return [each for each in given if each not in batchers] + [
        inner for each in batchers for inner in samplers_of(each)
    ]


@function(*words("TensorDataset Subset ConcatDataset random_split", "torch.utils.data."))
def _dataset(flow: Flow, name: str, call: Invocation) -> Value:
    return Thing(marks=history(call.values))


@method(ANY_CLASS, "set_epoch")
def _set_epoch(flow: Flow, receiver: Value, name: str, call: Invocation) -> Value:
    flow.emit(EpochSet, call.site, receiver, isinstance(call.site_of(0, "epoch").node, nodes.Constant))
    return Thing()
