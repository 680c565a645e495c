"""`join` is a lattice's, so the order in which branches meet decides nothing."""

from itertools import product

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from msgspec import structs

from gpulint.analysis.domain import frames, objects, sharding, values
from gpulint.analysis.domain.joins import join, sorted_sites
from gpulint.analysis.domain.traits import Mark, Trait
from gpulint.analysis.domain.values import Certainty, Const, Device, Either, Kind, Slots, Value
from gpulint.libraries.fsdp import FSDP
from gpulint.libraries.torch.distributed import RankScope
from gpulint.libraries.torch.parallel import DATA_PARALLEL, DDP
from gpulint.semantic.hierarchy import Class
from gpulint.semantic.resolution import Global, Importable
from gpulint.semantic.scopes import scope_of
from gpulint.syntax.reader import read_module
from gpulint.syntax.sites import Site

MODULE = read_module("main.py", "def f(): pass\nclass A: pass\nclass B: pass\n")
SITES = [Site(MODULE, node) for node in MODULE.body]
THING, CALL = values.Thing(), objects.Invocation(SITES[0])
MODEL = objects.Instance(site=SITES[0], is_module=True)
WRAPS = [
    objects.Wrap(strategy, site, MODEL, CALL, objects.Context(), serial=serial)
    for serial, (strategy, site) in enumerate([*zip((DDP, DATA_PARALLEL, FSDP), SITES, strict=True), (DDP, SITES[0])])
]
PLACEMENTS = [values.Occurrence(serial, SITES[0]) for serial in range(12)]
INDICES = [None, Const(0), Const(0), Const(1), values.Rank(RankScope.LOCAL, SITES[0]), THING]
HAPPENED = values.Happened(SITES[0], None, values.Route())
WITH_IDENTITY = [
    *(THING, values.Thing(), MODEL, objects.Instance(site=SITES[1]), values.Items([THING]), values.Items([])),
    *(values.Entries(Slots.made_at()), values.Checkpoint(THING), values.Imported("a", "main.py"), values.Exited()),
    *(values.Package(Importable("a", "main.py", "a.py")), values.Members(THING), HAPPENED),
    *(values.Registry(Global(MODULE, "A"), []), objects.Unwrapped(WRAPS[0], SITES[0]), objects.Partial(THING, CALL)),
    *(objects.Weights(MODEL, SITES[0]), objects.Super(MODEL, Class(None, SITES[1]))),
    *(objects.ClassValue(Class(None, site)) for site in SITES[1:]),
    sharding.Shards(MODEL, SITES[0], WRAPS[2], values.Route()),
    frames.Function(MODULE.body[0], frames.Namespace(MODULE, scope_of(MODULE), Slots.made_at())),
]

one_of, flags = st.sampled_from, st.booleans()
sites, scopes = one_of(SITES), one_of(RankScope)
marks = st.builds(Mark, one_of([Trait.OWN_DATA, Trait.CLOCK, Trait.GATHERED, Trait.PLACEHOLDER]), sites, st.none())
inputs = one_of([None, values.Input("x"), values.Input("y")])


def made(kind, *arguments, **keywords):
    common = {"marks": st.frozensets(marks, max_size=2), "certainty": one_of(Certainty)}
    fields = st.tuples(st.tuples(*arguments), st.fixed_dictionaries(common | keywords))
    return fields.map(lambda each: kind(*each[0], **each[1]))


def devices_of(kind):
    return made(
        Device,
        st.just(kind),
        one_of(INDICES if kind is Kind.CUDA else [None]),
        st.none() | sites,
        borrowed=flags,
        source=inputs,
        part=inputs if kind is Kind.INPUT else st.none(),
        placements=st.sets(st.integers(0, 11), max_size=5).map(lambda each: tuple(PLACEMENTS[n] for n in sorted(each))),
    )


devices = one_of([Kind.CUDA, *Kind]).flatmap(devices_of)
stored = one_of([None, objects.Stored(MODEL, "a", SITES[0]), objects.Stored(MODEL, "b", SITES[1])])
FAMILIES = {
    Const: made(Const, one_of([None, 0, 1, True, 1.0, "cuda"]), st.none() | sites),
    values.Likely: made(values.Likely, flags),
    values.Count: made(values.Count, flags),
    values.Number: made(values.Number),
    values.Rank: made(values.Rank, scopes, sites),
    values.RankTest: made(values.RankTest, sites, scopes, st.none() | flags, flags, st.none() | marks),
    values.Library: made(values.Library, one_of(["torch", "torch.nn"])),
    Device: devices,
    objects.Tensor: made(
        objects.Tensor, st.none() | flags, flags, flags, stored, flags, one_of([None, MODEL]), device=devices
    ),
    objects.Wrapper: made(objects.Wrapper, one_of(WRAPS), st.lists(sites).map(lambda each: sorted_sites(*each)), flags),
}
simple = st.one_of(*FAMILIES.values(), one_of(WITH_IDENTITY))
SAMPLES = {kind.__name__: strategy for kind, strategy in FAMILIES.items()}
SAMPLES["mixed"] = simple | st.builds(join, simple, simple)

each_family = pytest.mark.parametrize("family", SAMPLES)
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150, phases=[Phase.generate])


def structure(value):
    if isinstance(value, Either):
        return frozenset(map(structure, value.options))
    if type(value) not in FAMILIES:
        return value
    fields = structs.asdict(value)
    if isinstance(value, Const):
        fields["value"] = repr(value.value)  # 1 == 1.0 == True
    if isinstance(value, Device) and value.number is not None:
        fields["index"] = value.number
    return type(value).__name__, *((name, structure(each)) for name, each in fields.items())


@each_family
@seeded
@given(st.data())
def test_join_is_commutative(family, data):
    a, b = (data.draw(SAMPLES[family]) for _ in range(2))
    assert structure(join(a, b)) == structure(join(b, a))


@each_family
@seeded
@given(st.data())
def test_join_is_associative(family, data):
    a, b, c = (data.draw(SAMPLES[family]) for _ in range(3))
    assert structure(join(join(a, b), c)) == structure(join(a, join(b, c)))


@each_family
@seeded
@given(st.data())
def test_join_is_idempotent(family, data):
    a, b = (data.draw(SAMPLES[family]) for _ in range(2))
    twin = structs.replace(a) if type(a) in (*FAMILIES, Either) else a
    assert structure(join(a, a)) == structure(join(a, twin)) == structure(a)
    assert structure(join(join(a, b), b)) == structure(join(a, b))


def test_where_a_tensor_is_does_not_depend_on_the_order():
    """Ties are too rare for the samples above, so every pair and triple of a few devices is tried."""
    places = [values.ELSEWHERE, values.MODEL, Device(Kind.INPUT), *(Device(Kind.CUDA, index) for index in INDICES)]
    for a, b, c in product([objects.Tensor(device=each) for each in places], repeat=3):
        assert structure(join(a, b)) == structure(join(b, a))
        assert structure(join(join(a, b), c)) == structure(join(a, join(b, c)))


def test_every_kind_of_value_is_sampled():
    def kinds_of(kind):
        return {each for child in kind.__subclasses__() for each in (child, *kinds_of(child))}

    in_domain = {kind for kind in kinds_of(Value) if kind.__module__.startswith("gpulint.analysis.domain")}
    assert in_domain == {*FAMILIES, *map(type, WITH_IDENTITY), Either}
