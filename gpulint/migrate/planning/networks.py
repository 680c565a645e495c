"""Wraps each trained network, or averages its gradients directly where a wrapper could not follow its use."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from gpulint.migrate.planning import wrapping
from gpulint.migrate.planning.draft import Draft, by_site, is_whole_statement, statement_at, takes_neighbours
from gpulint.migrate.planning.training import Training
from gpulint.migrate.tracing.domain.events import (
    Backward,
    Changed,
    Moment,
    Normalised,
    NormTested,
    OptimizerMade,
    Probe,
    Run,
    Step,
    Trace,
    Used,
)
from gpulint.migrate.tracing.domain.marks import Weights, has
from gpulint.migrate.tracing.domain.values import (
    Cells,
    Constant,
    Kind,
    Object,
    Part,
    Value,
    contents,
    marks_in,
    modules_in,
    things_in,
    tree_of,
)
from gpulint.migrate.tracing.library.dispatch import DATA_PARALLEL
from gpulint.migrate.tracing.library.networks import may_normalise
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

Retrace = Callable[[Sequence[Probe]], Trace]
_MOST_TRIES, _LONGEST_PATH = 3, 3


class _Spot(NamedTuple):
    """Where a network is ready for training, and how it can be named there."""

    step: Step
    paths: list[tuple[str, ...]]


def plan(draft: Draft, training: Training, retrace: Retrace) -> None:
    trace = draft.trace
    trained = list(dict.fromkeys(run.module for each in training.backwards for run in wrapping.runs_in(each)))
    held = {each: _networks_of(each.weights, trained) for each in trace.of(OptimizerMade)}
    plain = {each for each in trained if wrapping.is_plain(trace, each)}
    candidates = [each for networks in held.values() if networks and plain >= set(networks) for each in networks]
    wrapped = _wrap(draft, list(dict.fromkeys(candidates)), retrace)
    ready = list(wrapped.values())
    averaged = [each for each, networks in held.items() if not networks or not wrapped.keys() >= set(networks)]
    for site in by_site(averaged):
        _replicate(draft, site)
    for site in list(by_site(averaged))[:1]:
        message = "DDP's wrapper cannot follow how these weights are used, so their gradients are averaged directly"
        draft.note(site, message, "That trains the same, but waits for the other ranks after each backward pass.")
    traced = {each.site for each in held if _owners(each.weights) or has(marks_in(each.weights), Weights)}
    for site in by_site(each for each in averaged if each.site not in traced):
        message = "gpulint cannot tell which network this optimizer trains, so any BatchNorm in it is not synchronised"
        draft.note(site, message, "If it has any, convert it with `nn.SyncBatchNorm.convert_sync_batchnorm`.")
    if averaged:
        _average_after_backward(draft)
        inside = {member for each in wrapped for member in tree_of(each)}
        owners = [owner for each in averaged for owner in _owners(each.weights) if owner not in inside]
        ready += _synchronise_norms(draft, training, owners, retrace)
    draft.meetings += [each.moment for each in (*trace.of(Backward), *trace.of(Normalised))]
    draft.meetings += [each.moment for each in trace.of(Run) if each.module in wrapped]
    _widen_norm_tests(draft, ready)


def _owners(weights: Value) -> list[Object]:
    things = things_in(weights)
    return [*(each.owner for each in things if isinstance(each, Part)), *modules_in(Value(tuple(things)))]


def _networks_of(weights: Value, trained: list[Object]) -> list[Object]:
    """Those that hold an optimizer's weights. Empty if some weight may lie outside them."""
    given = [weights]
    for group in (each for value in contents(weights) for each in value.objects(Kind.MAPPING)):
        given = [*(given if given != [weights] else []), group.fields.get("params", Value())]
    loose = [each for each in things_in(*given) if not isinstance(each, Part | Object | Constant)]
    owners = [*_owners(weights), *(each for each in things_in(*given) if getattr(each, "kind", None) is Kind.WEIGHT)]
    found = [next((each for each in trained if owner in tree_of(each)), None) for owner in owners]
    return [] if loose or None in found else [each for each in found if each]


def _spot(draft: Draft, network: Object, start: Moment) -> _Spot | None:
    """After the last change to it, in the innermost block that goes on to train it."""
    tree = set(tree_of(network))
    holders = {
        each.module for each in draft.trace.of(Changed) if not each.moment.loops or each.moment.time < start.time
    }
    tree |= {each for each in holders if each.kind is Kind.MODULE and each.cls and network in tree_of(each)}
    changes = [each.moment for each in draft.trace.of(Changed) if each.module in tree]
    changes += [each.moment for each in draft.trace.of(Used) if each.module in tree and each.member in ("", "apply")]
    last = max((each for each in changes if each.time < start.time), key=lambda each: each.time, default=None)
    parting = (
        next((n for n, pair in enumerate(zip(last.steps, start.steps, strict=False)) if pair[0] != pair[1]), None)
        if last
        else None
    )
    if last is None or parting is None or not takes_neighbours(step := last.steps[parting]):
        return None
    network = _last_remake(draft.trace, network, start)
    paths = sorted(_paths_to(network, step.frame.names, ()), key=len, reverse=True)
    outer = step.frame.outer
    while outer is not None and not paths:
        paths, outer = sorted(_paths_to(network, outer.names, ()), key=len), outer.outer
    is_returning = isinstance(step.site.node, nodes.Return)
    return None if is_returning or not paths else _Spot(step, paths)


def _last_remake(trace: Trace, network: Object, start: Moment) -> Object:
    """A loop over folds makes and trains a network in each round, and a frame keeps only the last one's names."""
    births = {each.module: each.moment for each in reversed(trace.of(Changed)) if each.module.site == network.site}
    born = births.get(network)
    if born is None or not born.loops or not set(born.loops) <= set(start.loops):
        return network

    def origin(module: Object) -> object:
        return module.cls, module.name, [step.site for step in births[module].steps]

    return next(each for each in births if origin(each) == origin(network))


def _paths_to(network: Object, cells: Cells, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    for name, value in cells.items():
        if isinstance(name, str) and name.isidentifier() and not name.startswith("__"):
            if network in value.things and len(modules_in(value)) == len(value.things):
                yield (*path, name)
            elif len(path) + 1 < _LONGEST_PATH:
                holders = value.objects(Kind.INSTANCE, Kind.MODULE, Kind.MAPPING)
                for holder in (each for each in holders if each.cls or each.name == "record"):
                    yield from _paths_to(network, holder.fields, (*path, name))


def _wrap(draft: Draft, networks: list[Object], retrace: Retrace) -> dict[Object, Site]:
    """Tries each name for a network in a trace of its own, since other names keep the bare network."""
    trace, groups = draft.trace, dict[tuple[Site, tuple[tuple[str, ...], ...]], list[Object]]()
    for network in networks:
        start = min((each.moment for each in wrapping.training_runs(trace, network)), key=lambda each: each.time)
        if spot := _spot(draft, network, start):
            groups.setdefault((spot.step.site, tuple(spot.paths)), []).append(network)
    wrapped: dict[Object, Site] = {}
    for attempt in range(_MOST_TRIES):
        probes = {Probe(key[0].node, key[1][attempt], True): key for key in groups if attempt < len(key[1])}
        trial = retrace(list(probes)) if probes else trace
        for probe, key in probes.items():
            things = [thing for value in trial.probed[probe] for thing in value.things]
            uses = [wrapping.bare_uses(trial, each) if isinstance(each, Object) else None for each in things]
            if uses and None not in uses:
                for site in (site for each in uses for site in each or ()):
                    draft.script.apply("unwrap", site)
                is_whole = all(wrapping.uses_every_layer(trace, each) for each in groups[key])
                name, flag = ".".join(probe.path), "" if is_whole else ", find_unused_parameters=True"
                function = "rewrap" if trace.calls(DATA_PARALLEL) else "wrap"
                draft.meet_after(key[0], f"{name} = @{function}({name}{flag})", order=len(wrapped))
                wrapped |= dict.fromkeys(groups.pop(key), key[0])
    return wrapped


def _replicate(draft: Draft, call: Site) -> None:
    statement = call.statement
    is_plain = isinstance(statement, nodes.Assign) and statement.value is call.node
    name = nodes.dotted(statement.targets[0]) if isinstance(statement, nodes.Assign) and is_plain else None
    if name:
        draft.meet_after(statement_at(call), f"@replicate({name})")
    else:
        draft.exchange("replicate", call)


def _average_after_backward(draft: Draft) -> None:
    for site, events in by_site(draft.trace.of(Backward)).items():
        if is_whole_statement(site) and takes_neighbours(events[0].moment.steps[-1]):
            draft.script.after(statement_at(site), "@average_gradients()")
        else:
            message = "The gradients must be averaged straight after this `backward`"
            draft.refuse(site, message, "Make it a statement of its own.")


def _synchronise_norms(draft: Draft, training: Training, owners: list[Object], retrace: Retrace) -> list[Site]:
    trace = draft.trace
    called = list(dict.fromkeys(each.module for each in trace.of(Run)))
    networks = [next((each for each in called if owner in tree_of(each)), owner) for owner in owners]
    trains = {loop for each in training.backwards for loop in each.moment.loops}
    spots: dict[Object, _Spot | None] = {}
    for network in dict.fromkeys(networks):
        tree = tree_of(network)
        runs = (each.moment for each in trace.of(Run) if each.module in tree and each.has_gradients)
        start = next((each for each in runs if trains & set(each.loops)), training.backwards[-1].moment)
        if any(map(may_normalise, tree)):
            spots[network] = _spot(draft, network, _before_loop(start, network, trace))
    probes = {Probe(spot.step.site.node, path, False) for spot in spots.values() if spot for path in spot.paths}
    probed, ready = retrace(list(probes)).probed if probes else {}, []
    for network, spot in spots.items():
        for path in sorted(spot.paths, key=len) if spot else ():
            values = probed.get(Probe(spot.step.site.node, path, False)) if spot else None
            if spot and values and all(0 < len(modules_in(each)) == len(each.things) for each in values):
                draft.script.after(spot.step.site, f"@sync_batch_norm({'.'.join(path)})")
                ready.append(spot.step.site)
                break
        else:
            message = "gpulint finds no variable that holds this network once it is built, to synchronise its BatchNorm"
            draft.refuse(network.site, message, "Keep it in a variable or an attribute.")
    return ready


def _before_loop(start: Moment, network: Object, trace: Trace) -> Moment:
    """The start of the outermost loop that trains the network but does not make it."""
    made = next((each.moment for each in trace.of(Changed) if each.module is network), start)
    return next((loop.moment for loop in start.loops if loop not in made.loops), start)


def _widen_norm_tests(draft: Draft, ready: list[Site]) -> None:
    """Code that freezes BatchNorm finds it by its class, which `SyncBatchNorm` does not extend."""
    visits = (moment for site in ready for moment in draft.trace.visits[site.node])
    start = min((each.time for each in visits), default=None)
    tests = (each for each in draft.trace.of(NormTested) if start and each.moment.time > start)
    for site in by_site(each for each in tests if not all(each.moment.is_within(one.node) for one in ready)):
        draft.script.surround(site, "(", ", @SyncBatchNorm)")
