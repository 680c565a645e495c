"""What the value of a data loader tells about its samplers."""

from gpulint.analysis.domain.objects import Instance
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Value, is_none, is_surely_true, options_of
from gpulint.libraries.torch.data import BATCH_SAMPLER, DISTRIBUTED_SAMPLER, LOADER, LOCAL_SAMPLERS, RANDOM_SAMPLERS


def samplers_of(holder: Instance) -> list[Value]:
    """Every sampler that a loader may have been given, those inside batch samplers included."""
    slots = holder.fields
    given = [each for name in ("sampler", "batch_sampler") if name in slots for each in options_of(slots[name])]
    batchers = [each for each in given if isinstance(each, Instance) and each.library == BATCH_SAMPLER]
    return [each for each in given if each not in batchers] + [
        inner for each in batchers for inner in samplers_of(each)
    ]


def is_distributed(sampler: Value) -> bool:
    """PyTorch's `DistributedSampler`, or a subclass of it."""
    if not isinstance(sampler, Instance):
        return False
    return DISTRIBUTED_SAMPLER in (sampler.cls.library_bases if sampler.cls else (sampler.library,))


def is_shuffled(loader: Value) -> bool:
    """By one of PyTorch's samplers that draw from a generator."""
    if not isinstance(loader, Instance) or loader.library != LOADER or loader.built_with is None:
        return False
    shuffles = loader.built_with.get(2, "shuffle")
    is_asked_for = shuffles is not None and is_surely_true(shuffles)
    are_random = [getattr(each, "library", "") in RANDOM_SAMPLERS for each in samplers_of(loader)]
    given = loader.built_with.get(3, "sampler")
    return is_asked_for or (any(are_random) and not any(map(is_none, options_of(given) if given else ())))


def may_be_sharded(loader: Instance) -> bool:
    """By a sampler that is not known to be local, or by an argument that depends on the rank."""
    given = loader.built_with.values if loader.built_with else ()
    return any(each.marked(Trait.RANKED) for each in given) or not all(
        is_none(each) or getattr(each, "library", "") in LOCAL_SAMPLERS for each in samplers_of(loader)
    )
