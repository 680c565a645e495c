"""Shapes that are built from the configured batch size, where a rank now has only its part of the batch."""

from gpulint.migrate.planning.draft import Draft, in_order
from gpulint.migrate.planning.training import Training
from gpulint.migrate.tracing.domain.events import Drawn, LoaderMade, Reshaped
from gpulint.migrate.tracing.domain.marks import BatchSize, Marks, Sized, of_kind
from gpulint.migrate.tracing.domain.values import Constant, Frame, Object, Thing
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def plan(draft: Draft, training: Training, sizes: set[Thing]) -> None:
    reshaped = [each.marks for each in draft.trace.of(Reshaped) if training.is_sharded(each.marks)]
    marks: Marks = frozenset().union(*reshaped, *(each.marks for each in training.backwards))
    trails = {each.trail for each in of_kind(marks, Sized)}
    of_loaders = {
        site
        for loader in training.loaders
        if "batch_size" in loader.arguments
        for each in of_kind(loader.arguments["batch_size"].marks, BatchSize)
        for site in each.trail
    }
    chosen: set[Site] = set()
    for trail in sorted(trails, key=lambda trail: [site.order for site in trail]):
        site = next((each for each in reversed(trail) if _is_always_the_size(draft, each, sizes)), None)
        if site is not None and site not in of_loaders:
            chosen.add(site)
        else:
            message = f"{trail[-1].quote} is the batch size on some paths only, and each rank will get a part of it"
            draft.refuse(trail[-1], message, "Take the size from the batch itself, as in `x.size(0)`.")
    # A size that is divided early on its way must not be divided again.
    later = {site for trail in trails for site in [each for each in trail if each in chosen][1:]}
    for site in in_order(chosen - later):
        draft.script.apply("per_rank", site)
        _match_other_loaders(draft, training, site, sizes)


def _is_always_the_size(draft: Draft, site: Site, sizes: set[Thing]) -> bool:
    statement = site.statement
    is_target = isinstance(statement, nodes.Update) and statement.target is site.node
    is_typed_again = isinstance(site.node, nodes.Constant)
    return is_typed_again or (not is_target and all(each in sizes for each in draft.trace.things[site.node]))


def _match_other_loaders(draft: Draft, training: Training, site: Site, sizes: set[Thing]) -> None:
    """Code that validation shares with training now expects the smaller batches from both."""
    trace = draft.trace
    loops = {loop for moment in trace.visits[site.statement] for loop in moment.loops[-3:]}
    is_before_loop = not loops & training.batch_loops
    frames = {moment.steps[-1].frame for moment in trace.visits[site.statement]} if is_before_loop else set()
    others = {
        each.loader
        for each in trace.of(Drawn)
        if (each.loader, each.site) not in training.draws
        and ((each.is_by_loop and each.moment.loops[-1] in loops) or _is_in(each, frames, site))
    }
    for loader in sorted(others, key=lambda each: each.site.order):
        given = _size_argument(draft, training, loader)
        values = {each.value for each in sizes if isinstance(each, Constant)}
        things = trace.things[given.node] if given else ()
        if given and all(each in sizes or (isinstance(each, Constant) and each.value in values) for each in things):
            draft.script.apply("per_rank", given)
        else:
            message = f"{site.quote} shapes a tensor both for training batches, which get smaller, and for others"
            draft.refuse(site, message, "Take the size from the batch itself, as in `x.size(0)`.")


def _is_in(drawn: Drawn, frames: set[Frame], site: Site) -> bool:
    """Whether a function that has set the size up goes on to loop over this loader."""
    return site.function is not None and drawn.moment.steps[-1].frame in frames and drawn.site.function is site.function


def _size_argument(draft: Draft, training: Training, loader: Object) -> Site | None:
    made_there = [each.loader for each in draft.trace.of(LoaderMade) if each.site == loader.site]
    call = loader.site.node
    if not isinstance(call, nodes.Call) or any(each in training.loaders for each in made_there):
        return None
    given = call.argument(1, "batch_size")
    return loader.site.at(given) if given else None
