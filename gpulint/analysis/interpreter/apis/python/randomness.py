"""Seeds, and whether the numbers drawn after them are the same on all ranks."""

from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.events.data import Shuffled
from gpulint.analysis.domain.events.ranks import Picked
from gpulint.analysis.domain.events.training import Seeded
from gpulint.analysis.domain.marks import history, remarked
from gpulint.analysis.domain.objects import Invocation
from gpulint.analysis.domain.traits import NO_MARKS, Mark, Marks, Trait
from gpulint.analysis.domain.values import Const, Likely, Number, Rank, Thing, Value, is_none
from gpulint.analysis.domain.variation import cause_in, depends_on_rank
from gpulint.analysis.guesses.variation import names_seed
from gpulint.analysis.interpreter.access.opaque import opaque_call
from gpulint.analysis.interpreter.apis.table import ANY_CLASS, function, method
from gpulint.analysis.interpreter.apis.torch.tensors import torch_function
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries import randomness
from gpulint.libraries.lightning import FABRIC
from gpulint.libraries.torch.distributed import RankScope
from gpulint.semantic.scopes import qualified_name, uses_in

_STREAMS = {"torch": Milestone.TORCH_SEED, "numpy": Milestone.NUMPY_SEED, "random": Milestone.PYTHON_SEED}


@function(*randomness.TORCH_SEEDERS, *randomness.SEED_ALL_STREAMS, randomness.NUMPY_SEEDER, randomness.PYTHON_SEEDER)
def _seed(flow: Flow, name: str, call: Invocation) -> Value:
    seed = call.get(0, "seed") or Thing()
    adds_rank = call.get(1, "device_specific") if name == "accelerate.set_seed" else None
    if adds_rank is not None and not isinstance(adds_rank, (Const, Likely)):
        flow.record(Milestone.SEEDED_BY_RANK, call.site)  # or not, so the seed is neither known to differ nor to agree
        seed = Thing()
    elif adds_rank is not None and getattr(adds_rank, "value", True):
        seed = Rank(RankScope.GLOBAL, call.site)
    own_stream = _STREAMS.get(name.partition(".")[0])
    if own_stream in (None, Milestone.TORCH_SEED):
        if depends_on_rank([seed]):
            flow.record(Milestone.SEEDED_BY_RANK, call.site)
        if name in randomness.GPU_SEEDERS and _departs_from_cpu_seed(flow, seed):
            return Thing()
        flow.emit(Seeded, call.site, seed)
    for stream in [own_stream] if own_stream else _STREAMS.values():
        flow.record(stream, call.site, seed)
    return Thing()


def _departs_from_cpu_seed(flow: Flow, seed: Value) -> bool:
    """Splits, shuffles and new weights keep drawing from the CPU's stream, which this seed leaves alone."""
    earlier = flow.happened(Milestone.TORCH_SEED)
    return earlier is not None and depends_on_rank([earlier.detail or Thing()]) is not depends_on_rank([seed])


@function(*randomness.CHANCE_SEEDERS)
def _seed_by_chance(flow: Flow, name: str, call: Invocation) -> Value:
    flow.record(Milestone.SEEDED_BY_RANK, call.site)
    return Thing()


@method(FABRIC, "seed_everything")
def _seed_through_fabric(flow: Flow, fabric: Value, name: str, call: Invocation) -> Value:
    return _seed(flow, "lightning.seed_everything", call)


@function(*randomness.TORCH_DRAWS)
def _torch_draw(flow: Flow, name: str, call: Invocation) -> Value:
    drawn = torch_function(flow, name, call) or Thing()
    marks = _marks_of_draw(flow, name, call) if is_none(call.keywords.get("generator")) else NO_MARKS
    return remarked(drawn, add=marks) if marks else drawn


@function(*randomness.NUMPY_DRAWS, *randomness.PYTHON_DRAWS)
def _host_draw(flow: Flow, name: str, call: Invocation) -> Value:
    marks = history(call.values) | _marks_of_draw(flow, name, call)
    is_before_set_up = Milestone.GROUP not in flow.process and _STREAMS[name.partition(".")[0]] not in flow.process
    if is_before_set_up and name in randomness.WHOLE_DRAWS:
        flow.emit(Picked, call.site)
        marks |= {Mark(Trait.PICKED, call.site)}
    return Thing(marks=marks, array=True) if name in randomness.NUMPY_DRAWS else Number(marks=marks)


@function(*randomness.SHUFFLES)
def _shuffle(flow: Flow, name: str, call: Invocation) -> Value:
    seeded = flow.happened(_STREAMS[name.partition(".")[0]])
    flow.emit(Shuffled, call.site, randomness.SHUFFLES[name], seeded, False, call.get(0, "x") or Thing())
    return opaque_call(flow, "shuffle", None, call)


@method(ANY_CLASS, randomness.SPLITTER)
def _split(flow: Flow, receiver: Value, name: str, call: Invocation) -> None:
    if call.open or not randomness.FIX_A_SPLIT.isdisjoint(call.keywords):
        return
    is_function = qualified_name(call.site) == randomness.SPLITTING_FUNCTION
    if is_function or _splits_hugging_face_data(flow, call):
        data = call.first if is_function else receiver
        flow.emit(Shuffled, call.site, randomness.NUMPY_SEEDER, flow.happened(Milestone.NUMPY_SEED), True, data)


def _splits_hugging_face_data(flow: Flow, call: Invocation) -> bool:
    """Other libraries have a splitter of this name, which takes the data as an argument and need not be random."""
    sizes = (isinstance(each, (Const, Number)) or each.marked(Trait.OPTION) for each in call.arguments)
    if not all(sizes) or not randomness.SPLITTING_OPTIONS.issuperset(call.keywords):
        return False
    modules = (each.module for each in flow.program.namespaces.values())
    return any(randomness.SPLITTING_PACKAGE in uses_in(each).packages for each in modules)


def _marks_of_draw(flow: Flow, name: str, call: Invocation) -> Marks:
    if Milestone.GROUP not in flow.process:
        return NO_MARKS
    seeded = flow.happened(_STREAMS[name.partition(".")[0]])
    if seeded is None or seeded.detail is None:
        return frozenset({Mark(Trait.OWN_CHANCE, call.site)}) if _is_never_seeded(flow) else NO_MARKS
    if depends_on_rank([seeded.detail]):
        return frozenset({Mark(Trait.OWN_CHANCE, call.site)})
    is_shared = name in randomness.TORCH_NOISE and not cause_in(history([seeded.detail]))
    return frozenset({Mark(Trait.SHARED_NOISE, call.site, seeded)}) if is_shared else NO_MARKS


def _is_never_seeded(flow: Flow) -> bool:
    """Only a program that is followed from its start can show that."""
    namespaces = flow.program.namespaces.values()
    return flow.program.top_level_running and not any(names_seed(each.scope.everything) for each in namespaces)
