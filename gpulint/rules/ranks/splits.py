"""For GPU410: each rank splits the data by its own random numbers."""

from gpulint.analysis.domain.events.base import Event, Milestone
from gpulint.analysis.domain.events.data import Constructed, LoaderSetUp, LoaderSharded, Shuffled
from gpulint.analysis.domain.events.frameworks import TrainerBuilt
from gpulint.analysis.domain.events.ranks import GroupCall
from gpulint.analysis.domain.marks import history
from gpulint.analysis.domain.objects import Instance
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Thing, Value, contents_of, is_none, options_of
from gpulint.analysis.domain.variation import depends_on_rank
from gpulint.analysis.guesses.files import is_writer
from gpulint.analysis.guesses.ranks import is_main_test, names_rank
from gpulint.analysis.guesses.variation import may_seed, may_set_stream, names_seed, only_shows
from gpulint.analysis.queries.feeding import feeds
from gpulint.analysis.queries.ranks.processes import Ranks
from gpulint.analysis.queries.ranks.variation import exchanges_between, seed_before
from gpulint.analysis.queries.trace import Trace, between
from gpulint.libraries import randomness
from gpulint.libraries.names import last_part
from gpulint.libraries.python import WRITING_METHODS
from gpulint.libraries.torch.data import DISTRIBUTED_SAMPLER
from gpulint.rules.support.reporting import ERROR, WARNING, Report, Results
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import name_at, scope_of, uses_in, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_HARM = "so the ranks split the data differently, and one trains on what another holds out"
_OVERLAP = "so the shares that the ranks then take overlap and miss samples"


def different_splits(trace: Trace) -> Results:
    divisions = [each for each in _divided_datasets(trace) if is_job(each[0])]
    for divided, dataset in divisions:
        yield from _split_by_rank(trace, divided, dataset)
        yield from _indices_by_rank(trace, divided, dataset)
    for shuffled in trace.events(Shuffled):
        if is_job(shuffled) and shuffled.context.guard is None and not shuffled.context.loops:
            yield from _shuffled_and_cut(trace, shuffled, [each for each, _ in divisions])


def is_job(event: Event) -> bool:
    return not event.context.fallback and Milestone.ALONE not in event.process


def _divided_datasets(trace: Trace) -> list[tuple[Event, Value]]:
    samplers = (each for each in trace.events(Constructed) if each.instance.library == DISTRIBUTED_SAMPLER)
    loaders: list[LoaderSharded | LoaderSetUp] = [*trace.events(LoaderSharded), *trace.events(LoaderSetUp)]
    return [
        *((each, each.call.get(0, "dataset") or Thing()) for each in samplers),
        *((each, each.loader.fields.get("dataset") or Thing()) for each in loaders),
    ]


def _split_by_rank(trace: Trace, sampler: Event, dataset: Value) -> Results:
    for part in options_of(dataset):
        if not isinstance(part, Instance) or part.site is None or name_at(part.site) != "random_split":
            continue
        if part.built_with is None or part.built_with.open or not is_none(part.built_with.get(2, "generator")):
            continue
        if _may_be_made_equal(trace, part.site, part.made_at, sampler):
            continue
        seeded = seed_before(trace, part.made_at, sampler)
        if seeded is not None and depends_on_rank([seeded.seed]):
            why = "after a seed that differs by rank"
        elif seeded is None and _is_never_seeded(trace, sampler):
            why = "with no seed"
        else:
            continue
        yield Report(
            ERROR if seeded is not None else WARNING,
            part.site,
            f"{part.site.quote} runs {why}, {_HARM}",
            "Pass `generator=torch.Generator().manual_seed(0)`",
            [(seeded.site if seeded else None, "seeded here"), (sampler.site, "divided among the ranks here")],
            reached_by=[sampler.context, *([seeded.context] if seeded else [])],
        )


def _may_be_made_equal(trace: Trace, split: Site, made_at: int, sampler: Event) -> bool:
    """The stream is set in a way that the analysis does not follow, or the indices are sent afterwards."""
    blocks = (each for block in split.around for each in getattr(block, "contexts", ()))
    decorators = split.function.decorators if split.function else []
    if any(may_seed(nodes.last_name(each)) for each in (*blocks, *decorators)):
        return True
    code = uses_of(split.at(split.function)) if split.function else scope_of(split.module).top_level
    if any(map(may_set_stream, code.words)):
        return True
    calls = between(trace.events(GroupCall), made_at, sampler.serial)
    return trace.mentions("indices") and any("broadcast" in each.operation for each in calls)


def _indices_by_rank(trace: Trace, sampler: Event, part: Value) -> Results:
    """Two `Subset`s of one draw are a split. One alone may be a sample that need not agree."""
    draws = _own_draws(part)
    if not draws:
        return
    others = [each.call.first for each in trace.events(Constructed)]
    others += [each for bound in sampler.frame.bindings.values() for one in bound for each in _with_contents(one.value)]
    shared = {site for each in others if each is not part for site in draws & _own_draws(each)}
    for draw in sorted(shared, key=lambda each: each.order)[:1]:
        yield Report(
            WARNING,
            draw,
            f"{draw.quote} draws other indices on each rank, {_HARM}",
            "Draw them from a generator with one seed on all ranks",
            [(sampler.site, "divided among the ranks here")],
            reached_by=[sampler.context],
        )


def _with_contents(value: Value) -> list[Value]:
    return [value, *contents_of(value)]


def _own_draws(part: Value) -> set[Site]:
    if not isinstance(part, Instance) or not part.library.endswith(".Subset") or part.built_with is None:
        return set()
    indices = part.built_with.get(1, "indices") or Thing()
    return {mark.site for mark in history([indices]) if mark.trait is Trait.OWN_CHANCE}


def _is_never_seeded(trace: Trace, event: Event) -> bool:
    is_from_start = not any(each.is_entry for each in event.frame.stack())
    return is_from_start and not any(names_seed(uses_in(each)) for each in trace.modules)


def _shuffled_and_cut(trace: Trace, shuffled: Shuffled, divisions: list[Event]) -> Results:
    if _is_own_already(shuffled.data) or (why := _why_different(trace, shuffled)) is None:
        return
    cuts = _cuts_after(shuffled.site) if not shuffled.splits else []
    share = next((index for each in cuts if _takes_share(index := shuffled.site.at(each.index))), None)
    parts = [shuffled.site.node] if shuffled.splits else _kept_apart(shuffled.site, cuts)
    later = (each for each in (*divisions, *trace.events(TrainerBuilt)) if each.serial > shuffled.serial)
    given = (each for each in later if parts and each.process is shuffled.process and feeds(parts, shuffled, each))
    divided = next(given, None)
    if share is None and divided is None:
        return
    if not Ranks(trace).are_several(shuffled) or _may_be_shared(trace, shuffled, divided):
        return
    yield Report(
        WARNING,
        shuffled.site,
        f"{shuffled.site.quote} runs {why}, {_HARM if share is None else _OVERLAP}",
        "Give it a seed or a generator of its own, the same on all ranks",
        [
            (shuffled.seeded.site if shuffled.seeded else None, "seeded here"),
            (divided.site if divided and not share else share, "divided among the ranks here"),
        ],
        reached_by=[shuffled.context],
    )


def _is_own_already(data: Value) -> bool:
    """A rank may split its own share or file as it likes. A test of the rank, as for a progress bar, picks no data."""
    marks = history([data])
    ranks = (mark.site.node for mark in marks if mark.trait is Trait.RANKED)
    is_picked = any(not isinstance(each, nodes.Compare) and not is_main_test(nodes.last_name(each)) for each in ranks)
    return is_picked or any(mark.trait is Trait.OWN_DATA for mark in marks)


def _takes_share(index: Site) -> bool:
    cut = index.node
    return isinstance(cut, nodes.Slice) and cut.has_start and names_rank(uses_of(index.at(cut.bounds[0])))


def _kept_apart(shuffle: Site, cuts: list[nodes.Subscript]) -> list[nodes.Node]:
    """The parts of a split. Slices that are only shown or are joined again are none, and one alone is a sample."""
    found = occurrences_in(shuffle.function_or_module)
    parts: set[nodes.Node] = set()
    for cut in cuts:
        around = list(found.ancestors(cut))
        if not any(map(only_shows, around)):
            joined = (each for each in reversed(around) if _joins(each))
            parts.add(next(joined, cut))
    return list(parts) if len(parts) > 1 else []


def _joins(node: nodes.Node) -> bool:
    is_sum = isinstance(node, nodes.Binary) and node.operator == "+"
    return is_sum or (isinstance(node, nodes.Call) and nodes.last_name(node) in ("concatenate", "cat", "chain"))


def _cuts_after(shuffle: Site) -> list[nodes.Subscript]:
    """The slices that the function goes on to take of the shuffled variable."""
    given = shuffle.node.argument(0, "x") if isinstance(shuffle.node, nodes.Call) else None
    found, name = occurrences_in(shuffle.function_or_module), nodes.dotted(given)
    uses = found.named(nodes.last_name(given)) if name else []
    parents = (found.parents.get(each) for each in uses if nodes.dotted(each) == name)
    parts = (each for each in parents if isinstance(each, nodes.Subscript) and isinstance(each.index, nodes.Slice))
    return [each for each in parts if each.start > shuffle.node.start]


def _why_different(trace: Trace, shuffled: Shuffled) -> str | None:
    if any(each.serial < shuffled.serial for each in trace.events(TrainerBuilt)):
        return None  # it seeds every stream
    if shuffled.seeded is not None:
        is_own = depends_on_rank([shuffled.seeded.detail or Thing()]) and not trace.mentions("set_state", "setstate")
        return "after a seed that differs by rank" if is_own else None
    if shuffled.context.is_assumed:
        return None
    own = {getattr(each, "name", "") for module in trace.modules for each in scope_of(module).definitions}
    harmless = {*randomness.TORCH_SEEDERS, *randomness.SHUFFLES.values()} - {shuffled.seeder}
    calls = {call for module in trace.modules for call in uses_in(module).calls if may_seed(call)} - harmless
    if calls & {shuffled.seeder, *randomness.SEED_ALL_STREAMS} or not own.issuperset(map(last_part, calls)):
        return None
    return f"without `{shuffled.seeder}`"


def _may_be_shared(trace: Trace, shuffled: Shuffled, divided: Event | None) -> bool:
    """One rank's result may reach the others by a collective, or through a file."""
    end = divided.serial if divided else None
    if any(each.frame is shuffled.frame or end is not None for each in exchanges_between(trace, shuffled.serial, end)):
        return True
    calls = (each for each in occurrences_in(shuffled.site.function_or_module).parents if isinstance(each, nodes.Call))
    last = divided.site.node.start if divided and divided.frame is shuffled.frame else None
    after = (each for each in calls if shuffled.site.node.start < each.start < (last or each.end))
    return any(is_writer(nodes.last_name(each)) or nodes.last_name(each) in WRITING_METHODS for each in after)
