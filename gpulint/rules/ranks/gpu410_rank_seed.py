"""The ranks draw different random numbers where they must agree, or the same where they must differ."""

from collections.abc import Iterator

from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.events.data import Constructed
from gpulint.analysis.domain.events.devices import LayerCall
from gpulint.analysis.domain.events.frameworks import ModelSetUp
from gpulint.analysis.domain.events.models import Copied, StateLoaded
from gpulint.analysis.domain.events.ranks import GroupCall
from gpulint.analysis.domain.events.training import Backward, Seeded
from gpulint.analysis.domain.events.wrappers import Wrapped, WrapperCall
from gpulint.analysis.domain.marks import history
from gpulint.analysis.domain.objects import Instance, bare
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Const, Happened, options_of, text_of
from gpulint.analysis.domain.variation import depends_on_rank
from gpulint.analysis.guesses.ranks import names_rank
from gpulint.analysis.guesses.variation import is_seeder, names_seed
from gpulint.analysis.queries.ranks.commands import may_give
from gpulint.analysis.queries.ranks.variation import seed_before, shares_in
from gpulint.analysis.queries.switches import is_dormant
from gpulint.analysis.queries.trace import Trace, between
from gpulint.libraries import fsdp
from gpulint.libraries.torch.data import DISTRIBUTED_SAMPLER
from gpulint.rules.ranks.splits import different_splits, is_job
from gpulint.rules.support.reporting import NOTE, WARNING, Premise, Report, Results, as_note
from gpulint.semantic.local.bindings import values_of
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import name_at, uses_in, uses_of
from gpulint.semantic.uses import Uses
from gpulint.source.launches import plain_word
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

PREMISE = Premise.SEVERAL_RANKS


def check(trace: Trace) -> Results:
    for made in trace.events(Constructed):
        if made.instance.library == DISTRIBUTED_SAMPLER and is_job(made):
            yield from _shuffled_by_rank(made)
    yield from different_splits(trace)
    shardings = (each for each in trace.events(Wrapped) if each.wrap.strategy.holds_shard and is_job(each))
    yield from [report for each in shardings for report in _different_starts(trace, each)][-1:]
    for set_up in trace.events(ModelSetUp):
        if is_job(set_up) and _may_shard_unsynced(set_up.fabric):
            yield from _different_starts_under_fabric(trace, set_up)
    for wrapped in trace.events(Wrapped):
        if wrapped.wrap.strategy.needs_every_gradient and is_job(wrapped):
            yield from _different_teachers(trace, wrapped)
    # The call nearest to the training loop shows best where the noise goes.
    noisy: dict[Site, Report] = {}
    for call in sorted(trace.events(WrapperCall), key=lambda each: (is_dormant(each.context), each.frame.depth)):
        if call.wrap.strategy.syncs_gradients and not call.context.no_grad and is_job(call):
            for report in _same_noise(trace, call):
                noisy.setdefault(report.site, report)
    yield from noisy.values()


def _shuffled_by_rank(sampler: Constructed) -> Results:
    seed, shuffle = sampler.call.get(4, "seed"), sampler.call.get(3, "shuffle")
    if seed is None or not depends_on_rank([seed]) or (isinstance(shuffle, Const) and not shuffle.value):
        return
    if isinstance(sampler.call.get(1, "num_replicas"), Const):
        return
    site = sampler.call.site_of(4, "seed")
    yield Report(
        WARNING,
        site,
        f"{site.quote} differs between ranks, so each shuffles in its own way before it takes its share, and the "
        "shares overlap and miss samples",
        "Give the sampler one seed on all ranks: it picks each rank's share by itself",
        reached_by=[sampler.context],
    )


def _different_starts(trace: Trace, wrapped: Wrapped) -> Results:
    """Unlike DDP, FSDP does not hand rank 0's weights to the others unless it is asked to."""
    wrap = wrapped.wrap
    if trace.mentions("sync_module_states") or wrap.strategy.by_framework:
        return
    models = [each for each in options_of(wrap.inner) if isinstance(each, Instance) and _starts_at_random(each)]
    if not models or any(
        bare(each.target) in models and not each.context.is_optional for each in trace.events(StateLoaded)
    ):
        return
    if wrap.strategy.hooks_model and trace.mentions("to_empty"):
        return  # the weights are drawn afterwards, as DTensors, which have a random stream of their own
    function = wrapped.frame.function
    is_built_late = "meta" in (function.uses if function else uses_in(wrap.site.module)).strings
    seeded = seed_before(trace, wrapped.serial if is_built_late else models[0].made_at, wrapped)
    if seeded is None or not depends_on_rank([seeded.seed]):
        return
    if any(each.operation == "broadcast" for each in between(trace.events(GroupCall), seeded.serial, wrapped.serial)):
        return
    has_replicas = trace.mentions(*fsdp.REPLICATING)
    outcome = "the replicas start from different weights" if has_replicas else "the start depends on the number of GPUs"
    report = Report(
        WARNING if has_replicas else NOTE,
        wrap.site,
        f"{wrap.site.quote} takes each rank's weights as they are, but they are drawn after a seed that differs by "
        f"rank, so {outcome}",
        "Build the model under one seed" + ("" if wrap.strategy.hooks_model else ", or pass `sync_module_states=True`"),
        [
            (seeded.site, "seeded here"),
            *((each, "reached through this call") for each in seeded.frame.calls[:1]),
        ],
        reached_by=[wrapped.context],
    )
    loads = (each for each in between(trace.events(StateLoaded), -1, wrapped.serial) if bare(each.target) in models)
    is_loaded = has_replicas and any(_is_always_asked_for(trace, each) for each in loads)
    yield as_note(report, "each launch loads a checkpoint over the weights") if is_loaded else report


def _is_always_asked_for(trace: Trace, load: StateLoaded) -> bool:
    tests = [each for each in load.context.conditions() if each.holds and not each.left_behind]
    launches = trace.launched.settings
    return bool(launches) and all(any(may_give(each, test.site, True) for test in tests) for each in launches)


def _may_shard_unsynced(fabric: Instance) -> bool:
    built = fabric.built_with
    if built is None or "strategy" not in built.keywords:
        return False
    given = built.site_of(None, "strategy")
    written = values_of(given) if isinstance(given.node, nodes.Name) else [given.node]
    calls = [each for each in written if isinstance(each, nodes.Call) and given.at(each).function is given.function]
    return text_of(built.keywords["strategy"]) == "fsdp" or any(
        name_at(given.at(each)) == "FSDPStrategy" and not each.keyword("sync_module_states") for each in calls
    )


def _different_starts_under_fabric(trace: Trace, set_up: ModelSetUp) -> Results:
    model = set_up.model
    seeded = seed_before(trace, model.made_at, set_up)
    if seeded is None or not depends_on_rank([seeded.seed]) or not _starts_at_random(model):
        return
    loads = [each for each in trace.events(StateLoaded) if bare(each.target) is model]
    if any(getattr(each.call.get(1, "strict"), "value", True) for each in loads) or trace.mentions("load_raw"):
        return
    if any(each.operation == "broadcast" for each in between(trace.events(GroupCall), seeded.serial, set_up.serial)):
        return
    yield Report(
        NOTE,
        seeded.site,
        f"{seeded.site.quote} differs by rank and comes before the model is built, so under FSDP the weights that no "
        "checkpoint replaces depend on the number of GPUs",
        "Build the model under one seed, and add the rank to the seed afterwards",
        [(model.site, "built here"), (set_up.site, "sharded here")],
        reached_by=[set_up.context],
    )


def _different_teachers(trace: Trace, wrapped: Wrapped) -> Results:
    """DDP makes the original equal, but not a copy. One that is only saved by rank 0 does no harm."""
    for copied in between(trace.events(Copied), -1, wrapped.serial):
        model, copy = copied.original, copied.copy
        seeded = seed_before(trace, model.made_at, wrapped)
        if model is not wrapped.wrap.inner or seeded is None or not depends_on_rank([seeded.seed]):
            continue
        if not _starts_at_random(model) or _may_be_made_equal(trace, copied):
            continue
        calls = (each for each in between(trace.events(LayerCall), wrapped.serial) if each.layer is copy)
        call = next((each for each in calls if each.context.guard is None and _is_in_training(trace, each)), None)
        if call is not None:
            yield Report(
                WARNING,
                copied.site,
                f"{copied.site.quote} copies weights that differ by rank before DDP makes them equal, so each rank "
                "trains against another teacher",
                "Copy the model after wrapping it, or build it under one seed",
                [(seeded.site, "seeded here"), (wrapped.site, "wrapped here"), (call.site, "used in training here")],
                reached_by=[copied.context, call.context],
            )


def _may_be_made_equal(trace: Trace, copied: Copied) -> bool:
    models = (copied.original, copied.copy)
    is_loaded = any(bare(each.target) in models and not each.context.is_optional for each in trace.events(StateLoaded))
    is_wrapped = any(each.wrap.inner is copied.copy for each in trace.events(Wrapped))
    is_sent = any(each.operation == "broadcast" for each in between(trace.events(GroupCall), copied.serial))
    # A moving average is often started by one update that keeps nothing of the old weights.
    is_reset = any(
        each.name in ("decay", "momentum") and getattr(each.value, "value", None) == 0
        for each in occurrences_in(copied.site.function_or_module).parents
        if isinstance(each, nodes.Keyword)
    )
    copies = (each.argument(0, "src") for each in occurrences_in(copied.site.function_or_module).calls("copy_"))
    is_reset |= any(map(nodes.dotted, copies))
    return is_loaded or is_wrapped or is_sent or is_reset or copied.copy.escaped


def _is_in_training(trace: Trace, call: LayerCall) -> bool:
    passes = between(trace.events(Backward), call.serial)[:1]
    return any(each.process is call.process and each.context.loops == call.context.loops for each in passes)


def _starts_at_random(model: Instance) -> bool:
    return not model.generic and not (model.cls is not None and model.cls.calls(["from_pretrained", "load_state_dict"]))


def _same_noise(trace: Trace, call: WrapperCall) -> Iterator[Report]:
    marks = history(call.call.values)
    depths = {each.function_or_module: each.depth for each in call.frame.stack()}
    noise = sorted(
        (each for each in marks if each.trait is Trait.SHARED_NOISE),
        # A helper's own draw is often only the default for noise that its caller hands in.
        key=lambda each: (depths.get(each.site.function_or_module, call.frame.depth + 1), each.site.order),
    )
    if not noise or not shares_in(trace, marks) or not call.context.loops or Milestone.TRAINED not in call.process:
        return
    seeded = noise[0].about
    if not isinstance(seeded, Happened) or Milestone.SEEDED_BY_RANK in call.process or trace.once(_may_seed_by_rank):
        return
    event = next(
        (each for each in trace.events(Seeded) if each.site == seeded.site and each.process is call.process), None
    )
    if event is None or not (isinstance(event.seed, Const) or event.seed.marked(Trait.OPTION)):
        return
    by_helper = event.frame.calls[:1] if is_seeder(event.frame.name) else []
    site = by_helper[0] if by_helper else event.site
    report = Report(
        WARNING,
        site,
        f"{site.quote} gives every rank the same random stream, so all draw the same noise and more GPUs do not "
        "give more of it",
        "Add the rank to the seed once the model is built",
        [(event.site, "seeds here"), (noise[0].site, "the same on every rank"), (call.site, "given to the model here")],
        reached_by=[call.context],
    )
    is_unset = seeded.route.is_optional and _is_left_blank(trace)
    yield as_note(report, "the project's configuration files leave the seed blank") if is_unset else report


def _is_left_blank(trace: Trace) -> bool:
    is_given = any(name == "seed" for settings in trace.launched.settings for name, _ in settings)
    values = set(map(plain_word, trace.project.configured_values("seed")))
    return bool(values) and values <= {"", "none", "null"} and not is_given


def _may_seed_by_rank(trace: Trace) -> bool:
    """In code that the trace did not run."""
    modules = (each for each in trace.modules if _names_seed_and_rank(uses_in(each)))
    for module in modules:
        simple = (
            each
            for top in module.body
            for each in nodes.walk(top)
            if isinstance(each, (nodes.Assign, nodes.Update, nodes.Evaluate))
        )
        if any(_adds_rank_to_seed(Site(module, each)) for each in simple):
            return True
    return False


def _adds_rank_to_seed(statement: Site) -> bool:
    uses = uses_of(statement)
    computes = any(isinstance(each, (nodes.Binary, nodes.Update)) for each in nodes.walk(statement.node))
    return (computes or any(map(is_seeder, uses.called))) and _names_seed_and_rank(uses)


def _names_seed_and_rank(uses: Uses) -> bool:
    return names_seed(uses) and (names_rank(uses) or "process_index" in uses.words)
