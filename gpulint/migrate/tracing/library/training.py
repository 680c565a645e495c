"""Loaders, optimizers, schedulers and random streams."""

from gpulint.libraries import randomness
from gpulint.libraries.names import last_part
from gpulint.libraries.torch.data import LOADER
from gpulint.libraries.words import words
from gpulint.migrate.tracing.domain.events import Drew, LoaderMade, OptimizerMade, RateSet, Seeded, Stepped, Unordered
from gpulint.migrate.tracing.domain.flow import Flow, Invocation
from gpulint.migrate.tracing.domain.marks import Chance, Weights, has
from gpulint.migrate.tracing.domain.values import (
    NONE,
    NOTHING,
    UNKNOWN,
    Function,
    Kind,
    Object,
    Value,
    marks_in,
    modules_in,
    one,
    opaque,
)
from gpulint.migrate.tracing.library import tensors

_LOADER_PARAMETERS = ("dataset", "batch_size", "shuffle", "sampler", "batch_sampler", "num_workers", "collate_fn")
_GRAPH_LOADERS = words("loader.DataLoader data.DataLoader", "torch_geometric.") | {"monai.data.DataLoader"}
_SEEDERS = (
    randomness.TORCH_SEEDERS
    | randomness.SEED_ALL_STREAMS
    | {randomness.NUMPY_SEEDER, randomness.PYTHON_SEEDER, "torch.seed", "torch.set_rng_state"}
    | words("random.setstate numpy.random.set_state torch.cuda.set_rng_state torch.cuda.set_rng_state_all")
)
_GENERATORS = words("numpy.random.default_rng numpy.random.RandomState random.Random torch.Generator")
_SPLITTERS = words("random_split train_test_split")


def is_loader(name: str) -> bool:
    is_torchtext = name.startswith("torchtext.") and last_part(name) in ("Iterator", "BucketIterator")
    return name == LOADER or name in _GRAPH_LOADERS or is_torchtext


def make_loader(flow: Flow, loader: Object, name: str, call: Invocation) -> None:
    loader.kind, loader.name = Kind.LOADER, name
    given = {**dict(zip(_LOADER_PARAMETERS, call.positional, strict=False)), **call.named}
    if call.others.things:
        given.setdefault("batch_size", flow.attribute(call.others, "batch_size", call.site))
    loader.arguments.update({key: value for key, value in given.items() if value != NONE or key == "batch_size"})
    for key in ("dataset", "batch_size"):
        flow.store(loader.fields, key, given.get(key, UNKNOWN))
    tensors.note_device(flow, call, None, "device")
    flow.emit(LoaderMade, call.site, loader)


def is_optimizer(name: str) -> bool:
    return name.startswith("torch.optim.") and "lr_scheduler" not in name and "swa_utils" not in name


def make_optimizer(flow: Flow, optimizer: Object, call: Invocation) -> None:
    flow.emit(OptimizerMade, optimizer.site, optimizer, call.get(0, "params"))


def note_optimizer(flow: Flow, optimizer: Object, weights: Value) -> None:
    """As of the moment when it was made."""
    flow.trace.events[OptimizerMade].append(OptimizerMade(optimizer.site, optimizer.made, optimizer, weights))


def step(flow: Flow, stepped: Object, call: Invocation) -> Value:
    """Of an optimizer, a scheduler or a gradient scaler."""
    given = call.get(0, "metrics")
    for optimizer in given.objects(Kind.FOREIGN, Kind.INSTANCE):
        return flow.call_method(one(optimizer), "step", call.with_arguments())
    closure = call.get(0, "closure")
    result = flow.call(closure, call.with_arguments()) if closure.all_of(Function) else NONE
    made = [each.optimizer for each in flow.trace.of(OptimizerMade)]
    held = [each for each in stepped.arguments.values() if has(marks_in(each), Weights) or _holds_network(each)]
    if stepped not in made and held and "lr_scheduler" not in stepped.name:
        note_optimizer(flow, stepped, held[0])  # that another library's object is one shows only now
    if stepped in made or held:
        flow.emit(Stepped, call.site)
    elif given.things and (site := call.site_of(0, "metrics")):
        flow.emit(RateSet, site, marks_in(given))
    return result


def _holds_network(value: Value) -> bool:
    return any(each.is_module for each in modules_in(value))


def chance(flow: Flow, name: str, call: Invocation) -> Value | None:
    """None if the function has nothing to do with random streams."""
    site = call.site
    if name in _SEEDERS:
        flow.emit(Seeded, site, next((each for each in call.values if each.things), NOTHING))
        return NONE
    if name in _GENERATORS:
        if name != "torch.Generator" and call.get(0, "seed") in (NOTHING, NONE):
            flow.emit(Unordered, site, False)
        return one(Object(Kind.GENERATOR, site, name))
    if last_part(name) in _SPLITTERS:
        flow.emit(Drew, site, True)
        return UNKNOWN
    if name.startswith(("random.", "numpy.random.")) and "state" not in name:
        drawn = tensors.call(flow, last_part(name), call, draws=True)
        return flow.element(call.get(0), site).marked(drawn.marks) if name == "random.choice" else drawn
    return None


def of_generator(flow: Flow, generator: Object, name: str, call: Invocation) -> Value:
    if name in ("manual_seed", "seed"):
        return one(generator)
    return opaque(tensors.call(flow, name, call).marks | {Chance(call.site, has_own_generator=True)})
