"""Data is divided between the ranks, but twice, without an offset, or in a way that the loader rejects."""

from gpulint.analysis.domain.events.data import Constructed, LoaderSharded, ShareTaken
from gpulint.analysis.domain.loaders import is_distributed, samplers_of
from gpulint.analysis.domain.objects import Instance
from gpulint.analysis.domain.values import Const, Count, Likely, Rank, Value, integer_of, options_of
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.torch.data import LOADER
from gpulint.rules.ranks.data import streams
from gpulint.rules.ranks.data.fixes import drop_shuffle
from gpulint.rules.support.reporting import ERROR, NOTE, WARNING, Report, Results
from gpulint.semantic.local.bindings import values_of
from gpulint.semantic.scopes import qualified_name
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_LOST = "so every rank gets the same part of the data and the rest is never used"


def misdivided(trace: Trace) -> Results:
    for made in trace.events(Constructed):
        if made.instance.library == LOADER and not made.context.fallback:
            yield from _shuffled_too(made)
            yield from _cut_without_rank(made)
    for again in trace.events(LoaderSharded):
        yield from _sharded_twice(trace, again)
    for share in trace.events(ShareTaken):
        if not _has_known_order(share.site):
            continue
        if isinstance(share.count, Rank) and isinstance(share.index, Count) and not share.context.fallback:
            message = f"{share.site.quote} gets the rank and the number of ranks in each other's place, so it fails"
            yield Report(WARNING, share.site, message, "Pass both by keyword", reached_by=[share.context])
        is_fixed = integer_of(share.index) is not None and share.index.sure
        if is_fixed and isinstance(share.count, Count) and share.context.guard is None and not share.context.fallback:
            message = f"{share.site.quote} does not depend on the rank, {_LOST}"
            yield Report(WARNING, share.site, message, "Pass the rank of the process", reached_by=[share.context])


def _has_known_order(site: Site) -> bool:
    """Many libraries have a `shard`, and some take the index first."""
    call = site.node
    if not isinstance(call, nodes.Call) or nodes.last_name(call) != "shard" or call.keyword("num_shards"):
        return True
    return bool(call.keyword("index")) or _comes_from_datasets(site.at(call.function), set())


def _comes_from_datasets(site: Site, seen: set[str]) -> bool:
    """Whether a chain of methods and subscripts starts at a call into Hugging Face's `datasets`."""
    root = site.node
    while isinstance(root, (nodes.Call, nodes.Attribute, nodes.Subscript)):
        if isinstance(root, nodes.Call) and qualified_name(site.at(root)).startswith("datasets."):
            return True
        root = root.function if isinstance(root, nodes.Call) else root.value
    if not isinstance(root, nodes.Name) or root.id in seen:
        return False
    seen.add(root.id)
    return any(_comes_from_datasets(site.at(each), seen) for each in values_of(site.at(root)) if each is not None)


def _shuffled_too(made: Constructed) -> Results:
    shuffle, given = made.call.get(2, "shuffle"), made.call.get(3, "sampler")
    if given is None or not (isinstance(shuffle, Const) and shuffle.sure and shuffle.value is True):
        return
    sampler = next((each for each in options_of(given) if is_distributed(each)), None)
    # The test that chose the sampler may also keep it from this loader.
    if isinstance(sampler, Instance) and (sampler is given or not _is_under_own_test(made)):
        yield Report(
            ERROR if sampler is given else WARNING,
            made.site,
            f"{made.site.quote} gets both `shuffle=True` and a distributed sampler, so it raises ValueError",
            "Shuffle only where there is no sampler: the sampler shuffles by itself",
            [(sampler.site, "the sampler")],
            drop_shuffle(made),
            reached_by=[made.context],
        )


def _is_under_own_test(made: Constructed) -> bool:
    return any(each.frame is made.frame and not each.by_raising for each in made.context.conditions())


def _sharded_twice(trace: Trace, again: LoaderSharded) -> Results:
    samplers = samplers_of(again.loader)
    if again.context.fallback or len(samplers) != 1:
        return
    if not is_distributed(sampler := samplers[0]):
        yield from _own_share_sharded(sampler, again)
        return
    assert isinstance(sampler, Instance) and sampler.built_with is not None
    made = next((each for each in trace.events(Constructed) if each.instance is sampler), None)
    if made is None or _may_exclude(made, again):
        return
    count = sampler.built_with.get(1, "num_replicas")
    if sampler.cls is None and not sampler.built_with.open and (count is None or isinstance(count, Count)):
        yield Report(
            WARNING,
            sampler.built_with.site,
            f"{sampler.built_with.site.quote} divides the data and `prepare` divides it again, so each epoch skips "
            "most of it",
            "Leave the sampler out and shuffle in the loader, or do not prepare this loader",
            [(again.site, "divided again here")],
            reached_by=[again.context],
        )


def _own_share_sharded(sampler: Value, again: LoaderSharded) -> Results:
    """A note, since it is not known what the sampler does with the rank, and an endless one loses no data."""
    built = sampler.built_with if isinstance(sampler, Instance) and sampler.cls else None
    if built is not None and all(any(isinstance(each, kind) for each in built.values) for kind in (Rank, Count)):
        yield Report(
            NOTE,
            again.site,
            f"{built.site.quote} is told the rank, and `prepare` divides its batches again, so each rank may see only "
            "a part of its share",
            "Do not prepare this loader, or let the sampler cover all the data",
            [(built.site, "divides the data first")],
        )


def _may_exclude(made: Constructed, again: LoaderSharded) -> bool:
    """A script that offers both ways picks the sampler by one option and Accelerate by another."""
    shared = {each.site for each in again.context.conditions()}
    own = [each.value for each in made.context.conditions() if each.site not in shared and not each.by_raising]
    return bool(own) and (again.context.is_optional or not all(isinstance(each, Likely) and each.sure for each in own))


def _cut_without_rank(made: Constructed) -> Results:
    loader = made.instance
    for source in (*samplers_of(loader), *options_of(loader.fields.get("dataset", Const(None)))):
        if isinstance(source, Instance) and source.cls and (cut := streams.cut_without_rank(source.cls)):
            yield Report(
                WARNING,
                cut,
                f"{cut.quote} does not start at the rank, {_LOST}",
                "Start at the rank, as in `items[rank::world_size]`",
                [(loader.site, "loaded here")],
                reached_by=[made.context],
            )
