"""A shuffling `DistributedSampler` is read again and again without being told the epoch."""

from msgspec.structs import replace

from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.events.data import Constructed, EpochSet, Iteration, OwnSamplerMade
from gpulint.analysis.domain.events.training import Backward
from gpulint.analysis.domain.loaders import is_distributed, samplers_of
from gpulint.analysis.domain.objects import Instance
from gpulint.analysis.domain.values import Const, Value, options_of
from gpulint.analysis.guesses.conditions import may_choose_parallelism
from gpulint.analysis.guesses.data import names_epochs, names_evaluation, names_sampler, names_training
from gpulint.analysis.guesses.frameworks import has_loop_owner
from gpulint.analysis.queries.ranks.counting import tells_one_from_several
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries import lightning
from gpulint.libraries.torch.data import DISTRIBUTED_SAMPLER
from gpulint.rules.proposals import Proposal
from gpulint.rules.ranks.data.fixes import tell_epoch
from gpulint.rules.ranks.data.orders import shuffles_by_epoch, switches_of
from gpulint.rules.ranks.data.passes import is_read_once
from gpulint.rules.support.reporting import NOTE, WARNING, Fact, Report, Results, as_note, fix, unproved
from gpulint.semantic.effects import Effect
from gpulint.semantic.local.bindings import is_bound
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import names_bound_in, uses_in, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_SETS_EPOCH = "calls set_epoch"
_TELL = "Call `sampler.set_epoch(epoch)` at the start of each epoch"


def never_reshuffled(trace: Trace, loops: list[Iteration]) -> Results:
    if "set_epoch" in trace.uses.called or (
        trace.events(Constructed) and not trace.uses.packages.isdisjoint(lightning.PACKAGES)
    ):
        yield Fact(_SETS_EPOCH)
    reports: dict[object, Report] = {}
    for made in (*trace.events(Constructed), *trace.events(OwnSamplerMade)):
        if (shuffles := _shuffles(trace, made)) is False or (report := _judge(trace, made, loops)) is None:
            continue
        if shuffles is None:
            report = as_note(report, "a setting may turn the shuffling off")
        # The samplers that one helper chooses between are all told by one call.
        key = made.frame if made.frame.results and not report.related else made.serial
        if (first := reports.setdefault(key, report)).site != report.site:
            reports[key] = replace(first, related=[*first.related, (report.site, "nor is this one")])
    yield from reports.values()


def _shuffles(trace: Trace, made: Constructed) -> bool | None:
    """None if a setting decides."""
    sampler = made.instance
    if made.context.fallback or made.call.open:
        return False
    switches: list[tuple[Value | None, bool]]
    if sampler.cls is None:
        if sampler.library != DISTRIBUTED_SAMPLER:
            return False
        switches = [(made.call.get(3, "shuffle") or Const(True), True)]
    elif shuffles_by_epoch(sampler.cls):
        # The library's constructor stores `shuffle` out of sight.
        inherited = {"shuffle": made.call.keywords.get("shuffle")}
        fields = {**inherited, **trace.built_afresh(sampler).fields}
        switches = [(fields.get(name) if name else None, wanted) for name, wanted in switches_of(sampler.cls)]
    else:
        return False
    outcomes = {bool(value.value) is wanted if isinstance(value, Const) else None for value, wanted in switches}
    return False if False in outcomes else None if None in outcomes else True


def _is_plain_shuffler(made: Constructed) -> bool:
    """Any other is judged only by a training loop in sight."""
    return made.instance.cls is None and isinstance(made.call.get(3, "shuffle") or Const(True), Const)


def _judge(trace: Trace, made: Constructed, loops: list[Iteration]) -> Report | None:
    own = [each for each in loops if isinstance(each.loader, Instance) and made.instance in samplers_of(each.loader)]
    restarts = [each for each in own if _restarts_for_ever(each)]
    training = next((each for each in own if _trains(each) and (each.context.loops or restarts or _cycles(each))), None)
    if _may_be_new_each_epoch(trace, made) or (told := _calls_on(trace, made)) is None:
        return None
    if _is_reseeded_by_hand(trace, made) or is_read_once(trace, made):
        return None
    if told:
        return _told_in_vain(made, told, training) if training else None
    report = Report(
        WARNING,
        made.site,
        f"{made.site.quote} is not told each epoch, so {_consequence(made)}",
        "Replace `itertools.cycle`, which replays its first pass, with a loop that calls `sampler.set_epoch(epoch)`"
        if training and _cycles(training)
        else _TELL,
        reached_by=[made.context],
        fails_on_one_rank=not any(tells_one_from_several(trace, each.site) for each in made.context.conditions()),
    )
    if training is not None:
        proposal = None if restarts else _set_epoch(made, training)
        return replace(report, related=[(training.site, "iterated here")], fix=proposal)
    if len(own) > len(restarts) or not _is_plain_shuffler(made) or not _may_feed_training(trace, made):
        return None
    tests = (uses_of(each.site) for each in made.context.conditions() if not each.left_behind)
    is_shown = Milestone.TRAINED in made.process and (
        bool(restarts) or _is_kept_for_training(made) or all(map(may_choose_parallelism, tests))
    )
    return replace(
        report,
        severity=NOTE if made.context.is_optional and not is_shown else WARNING,
        unless=(_SETS_EPOCH,) if made.frame.function is not None else (),
    )


def _consequence(made: Constructed) -> str:
    count = made.call.get(1, "num_replicas") if made.instance.cls is None else None
    is_whole = isinstance(count, Const) and count.sure and count.value == 1
    return "every epoch repeats the same order" + ("" if is_whole else " and the same shards")


def _trains(loop: Iteration) -> bool:
    """A library's loss scaler may run the backward pass, and so may a model whose class is not known."""
    if loop.trains or "zero_grad" in uses_of(loop.site).called:
        return True
    assert isinstance(loop.site.node, nodes.Loop)
    is_named_so = names_training(uses_of(loop.site.at(loop.site.node.subject)))
    return is_named_so and not loop.context.no_grad and _runs_for_epochs(loop)


def _restarts_for_ever(loop: Iteration) -> bool:
    """A generator hands the batches on, from inside a `while`."""
    outer = (each for each in loop.site.around[:-1] if isinstance(each, nodes.Loop))
    is_repeated = bool(loop.frame.yields) and any(each.target is None for each in outer)
    return is_repeated and any(isinstance(each, nodes.Yield) for each in nodes.walk(loop.site.node))


def _cycles(loop: Iteration) -> bool:
    assert isinstance(loop.site.node, nodes.Loop)
    return "itertools.cycle" in uses_of(loop.site.at(loop.site.node.subject)).calls


def _may_be_new_each_epoch(trace: Trace, made: Constructed) -> bool:
    """A loop that makes the sampler may give it another seed, or another data set, each time."""
    if not made.context.loops:
        return False
    name = nodes.dotted(made.call.site_of(0, "dataset").node)
    around = [each for each in made.site.around if isinstance(each, nodes.Loop)]
    passes = [each for each in trace.events(Backward) if each.process is made.process]
    if passes and len(around) == made.context.loops:
        places = (place for each in passes for place in each.way_there)
        if not any(map(made.site.at(around[0]).holds, places)):
            return False  # that loop only sets things up
    return "seed" in made.call.keywords or any(name in names_bound_in(each.body) for each in around)


def _is_reseeded_by_hand(trace: Trace, made: Constructed) -> bool:
    """The order follows from `seed + epoch`, and `set_epoch` does no more than store the latter."""
    holders = {nodes.last_name(each) for each in getattr(made.site.statement, "targets", ())}
    for module in trace.modules:
        for field in uses_in(module).words & {"epoch", "seed"}:
            found = occurrences_in(module)
            for store in (each for each in found.attributes(field) if is_bound(found, each)):
                owner, site = nodes.last_name(store.value), Site(module, store)
                may_repeat = site.function is not None or any(isinstance(each, nodes.Loop) for each in site.around)
                if may_repeat and (owner in holders or names_sampler(owner)):
                    return True
    return False


def _runs_for_epochs(training: Iteration) -> bool:
    """Other loops around it, over trials or settings, may be meant to see one order."""
    if _restarts_for_ever(training) or _cycles(training):
        return True
    for site in training.way_there:
        for loop in (each for each in site.around if isinstance(each, nodes.Loop) and each is not training.site.node):
            if loop.target is None:
                return True
            is_named = any(names_epochs(uses_of(site.at(each))) for each in (loop.target, loop.subject))
            if is_named and not _is_one_pass(loop.subject):
                return True
    return False


def _is_one_pass(subject: nodes.Expr) -> bool:
    if not isinstance(subject, nodes.Call) or nodes.last_name(subject) != "range":
        return False
    return [getattr(each, "value", None) for each in subject.arguments] in ([1], [0, 1])


def _calls_on(trace: Trace, made: Constructed) -> list[EpochSet] | None:
    """Those of `set_epoch` whose number may change. None if they cannot be listed."""
    calls = trace.events(EpochSet)
    if sum(map(_mentions_of_set_epoch, trace.modules)) > len({each.site for each in calls}):
        return None
    if calls and made.instance.cls is not None:
        return None  # a `set_epoch` of its own is followed like any method, and leaves no event
    told = [(call, each) for call in calls if not call.is_constant for each in options_of(call.receiver)]
    if not all(is_distributed(each) for _, each in told):
        return None
    own = [call for call, each in told if each is made.instance]
    twins = {id(each.instance): each for each in trace.events(Constructed) if each.site == made.site}
    if not own and any(id(each) in twins and _is_made_alike(made, twins[id(each)], call) for call, each in told):
        return None
    return own


def _is_made_alike(made: Constructed, twin: Constructed, call: EpochSet) -> bool:
    """Another run of one function, with other arguments, gets its sampler by the same calls and tells that one."""
    running = list(call.frame.stack())
    depth = sum(each not in running for each in twin.frame.stack())
    return made.frame.calls[:depth] == twin.frame.calls[:depth]


def _mentions_of_set_epoch(module: nodes.Module) -> int:
    uses = uses_in(module)
    attributes = occurrences_in(module).attributes("set_epoch") if "set_epoch" in uses.words else []
    return len(attributes) + ("set_epoch" in uses.strings)


def _told_in_vain(made: Constructed, told: list[EpochSet], training: Iteration) -> Report | None:
    # Only the functions that are still running are known not to be called again.
    if not all(each.frame in training.frame.stack() and each.serial < training.serial for each in told):
        return None
    site = told[0].site
    if not any(each.context.loops for each in told) and not training.context.is_assumed and _runs_for_epochs(training):
        message = f"runs only before the first epoch, so {_consequence(made)}"
        help = _TELL
    elif training.context.guard is None and all(each.context.guard and each.context.guard.main for each in told):
        message = "runs on the main process only, so the ranks shuffle differently and their shards overlap"
        help = "Call it on every rank"
    else:
        return None
    related = [(made.site, "the sampler"), (training.site, "iterated here")]
    return Report(WARNING, site, f"{site.quote} {message}", help, related, reached_by=[told[0].context])


def _may_feed_training(trace: Trace, made: Constructed) -> bool:
    """For a sampler whose loop is out of sight."""
    statement = uses_of(made.site.at(made.site.statement))
    if names_evaluation(statement, made.frame.name) or _is_kept_for_training(made) is False:
        return False
    if Milestone.FRAMEWORK in made.process or has_loop_owner(uses_in(made.site.module)):
        return False
    return trace.may(Effect.RUNS_BACKWARD) or names_training(statement)


def _is_kept_for_training(made: Constructed) -> bool | None:
    """By the nearest variable that takes it, or the loader around it, and whose name tells."""
    for site in made.way_there:
        targets = [uses_of(site.at(each)) for each in getattr(site.statement, "targets", ())]
        if any(map(names_training, targets)):
            return True
        if any(names_evaluation(each, "") for each in targets):
            return False
    return None


def _set_epoch(made: Constructed, loop: Iteration) -> Proposal | None:
    assert isinstance(loop.loader, Instance)
    if loop.site.module is not made.site.module or loop.loader.fields.get("sampler") is not made.instance:
        return None
    return fix("tell the sampler the epoch", tell_epoch(loop), needs=unproved("the order of the batches may change"))
