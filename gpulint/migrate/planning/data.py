"""Divides the batches of the training loaders, and leaves all others whole."""

from typing import NamedTuple

from gpulint.libraries.torch.data import ITERABLE_DATASET
from gpulint.migrate.planning.draft import Draft, by_site, in_order, parts_of, statement_at
from gpulint.migrate.planning.training import Training
from gpulint.migrate.tracing.domain.events import Assigned, Drawn, LoaderMade, Opened
from gpulint.migrate.tracing.domain.values import UNKNOWN, Constant, Object, Option, Thing, Value
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def plan(draft: Draft, training: Training) -> None:
    for loader in training.loaders:
        _examine(draft, loader)
    left = set(training.loaders)
    places = [*_assignments(draft, training), *_expressions(draft, training)]
    for _, site, key, loaders in sorted(places, key=lambda place: place.order):
        if left & loaders:
            left -= loaders
            _shard(draft, site, key, loaders)
    for site in in_order(each.site for each in left):
        message = "This makes loaders for training and for other uses, and gpulint finds no place that tells them apart"
        draft.refuse(site, message, "Give the training loader a variable of its own.")
    _keep_whole(draft, training)


def _examine(draft: Draft, loader: Object) -> None:
    size = loader.arguments.get("batch_size")
    datasets = loader.arguments.get("dataset", Value()).all_of(Object)
    bases = [base for each in datasets if each.cls for base in each.cls.library_bases]
    if any(base.endswith(ITERABLE_DATASET.rpartition(".")[2]) for base in bases):
        message = "No sampler can divide this loader's `IterableDataset`"
        draft.refuse(loader.site, message, "Index the data with `__getitem__`, or divide the stream by hand.")
    elif loader.cls and any("__iter__" in each.members for each in loader.cls.ancestry):
        message = "This loader has its own `__iter__`, so gpulint cannot divide its batches"
        draft.refuse(loader.site, message, "Use a plain `DataLoader`.")
    elif "batch_sampler" not in loader.arguments and (
        size is None or (size.constant and size.constant.value in (1, None))
    ):
        message = "This loader gives one item at a time, which the ranks cannot share"
        draft.refuse(loader.site, message, "Give it a `batch_size` that is a multiple of the number of GPUs.")
    for option in size.all_of(Option) if size else ():
        default = draft.trace.defaults.get(option.path[-1] if option.path else "", Value()).constant
        if default and isinstance(default.value, int) and default.value % 2:
            message = f"The default batch size is {default.value}, which two ranks cannot share"
            draft.note(loader.site, message, "Start the program with a multiple of the number of GPUs.")


class _Place(NamedTuple):
    """Where some training loaders can be divided."""

    order: tuple[int, int]
    site: Site
    key: str | None
    """What follows an assignment's target, such as `["train"]` or nothing. None for an expression."""
    loaders: set[Object]


def _only_training(things: list[Thing], training: Training) -> set[Object]:
    loaders = {each for each in things if isinstance(each, Object) and each in training.loaders}
    return loaders if len(loaders) == len(set(things)) else set()


def _is_early(draft: Draft, loaders: set[Object], time: dict[Object, int]) -> bool:
    """An iterator that exists already would go on giving whole batches."""
    return all(each.moment.time > time[each.loader] for each in draft.trace.of(Opened) if each.loader in loaders)


def _assignments(draft: Draft, training: Training) -> list[_Place]:
    """Variables, and entries of a dict in one, that never hold any other loader."""
    places = []
    for site, events in by_site(draft.trace.of(Assigned)).items():
        if not isinstance(site.statement, nodes.Assign) or not _can_be_read_again(site.node):
            continue
        for key in [None, *(key for key in events[0].entries if isinstance(key, str))]:
            held = [(each.moment.time, each.entries.get(key, UNKNOWN if key else each.value).things) for each in events]
            loaders = _only_training([thing for _, things in held for thing in things], training)
            times = {thing: time for time, things in reversed(held) for thing in things if isinstance(thing, Object)}
            if loaders and _is_early(draft, loaders, times):
                places.append(_Place((0, events[0].moment.time), site, "" if key is None else _key(site, key), loaders))
    return places


def _can_be_read_again(target: nodes.Node) -> bool:
    if isinstance(target, nodes.Subscript):
        return isinstance(target.index, nodes.Constant | nodes.Name) and _can_be_read_again(target.value)
    return nodes.dotted(target) not in (None, "_")


def _key(site: Site, key: object) -> str:
    text = site.module.text
    return f"[{key!r}]".replace("'", '"') if text.count('"') > text.count("'") else f"[{key!r}]"


def _expressions(draft: Draft, training: Training) -> list[_Place]:
    """Failing that, the call that makes the loader, or what is iterated."""
    trace = draft.trace
    made = [(1, each.site) for each in trace.of(LoaderMade)]
    uses = [each.site for each in (*trace.of(Opened), *trace.of(Drawn))]
    candidates = [*made, *((2, part) for site in in_order(uses) for part in parts_of(site))]
    found = ((rank, site, _only_training(list(trace.things.get(site.node, ())), training)) for rank, site in candidates)
    return [_Place((rank, 0), site, None, loaders) for rank, site, loaders in found if loaders]


def _shard(draft: Draft, site: Site, key: str | None, loaders: set[Object]) -> None:
    function = "shard_examples" if any("torchtext" in each.name for each in loaders) else "shard"
    if key is None:
        draft.script.apply(function, site)
    else:
        draft.script.after(statement_at(site), f"{site.code}{key} = @{function}({site.code}{key})", site.node.start)


def _keep_whole(draft: Draft, training: Training) -> None:
    """A pass over the training data that does not train, such as one that takes its mean, must see all of it."""
    drawn = [each for each in draft.trace.of(Drawn) if each.loader in training.loaders]
    draft.meetings += [each.moment for each in drawn]
    for site, draws in by_site(each for each in drawn if (each.loader, each.site) not in training.draws).items():
        loader = draws[0].loader
        part = next((each for each in parts_of(site) if _is_loader(draft, each, loader)), None)
        if part is not None and "torchtext" not in loader.name:
            draft.script.apply("whole", part)
        else:
            training.draws.update((each.loader, site) for each in draws)
            message = "Each rank gets only its part of the training batches here"
            draft.note(site, message, "Use a second loader if this needs all of them.")


def _is_loader(draft: Draft, site: Site, loader: Object) -> bool:
    things = draft.trace.things.get(site.node, {})
    return loader in things and all(isinstance(each, Object | Constant) for each in things)
