"""Each of several ranks spreads its model over all GPUs, or loads it onto the same one."""

from gpulint.analysis.domain.events.base import Event, Milestone
from gpulint.analysis.domain.events.frameworks import DeviceMapGiven, Prepared, TrainerBuilt
from gpulint.analysis.domain.events.training import Backward
from gpulint.analysis.domain.events.wrappers import Fitted, Wrapped
from gpulint.analysis.domain.objects import Instance, keyword_of
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Const, Entries, Value, gpu_number_of, is_none, text_of
from gpulint.analysis.guesses import names
from gpulint.analysis.guesses.conditions import may_choose_parallelism
from gpulint.analysis.queries.ranks.processes import has_own_mask
from gpulint.analysis.queries.ranks.subcommands import is_in_other_subcommand
from gpulint.analysis.queries.trace import Trace
from gpulint.edits import expressions, imports
from gpulint.libraries import accelerate, transformers
from gpulint.rules.outcome import EACH_CALLER
from gpulint.rules.proposals import Proposal
from gpulint.rules.support.reporting import ERROR, WARNING, Premise, Report, Results, as_note, fix, unproved
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import name_at, qualified_name, uses_in, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

PREMISE = Premise.SEVERAL_RANKS
SPECIFICITY = 7
_Training = TrainerBuilt | Prepared | Wrapped
_TRAINS: tuple[type[Event], ...] = (Backward, TrainerBuilt, Fitted)
_SIGNS_OF_RANKS = {*accelerate.MAIN_TESTS, *accelerate.RANKS, *accelerate.ACCELERATOR_COLLECTIVES} - {
    "gather",
    "reduce",
}


def check(trace: Trace) -> Results:
    for load in trace.events(DeviceMapGiven):
        given = load.call.keywords["device_map"]
        if is_in_other_subcommand(trace, load):
            continue
        if _meets_zero_3(trace, load, given):
            yield _refused(load)
            continue
        spreads, gpu = text_of(given) in transformers.SPREADING_MAPS, _fixed_gpu(given)
        if not (spreads or gpu is not None) or not given.sure or _may_be_meant(trace, load, given):
            continue
        training = _training(trace, load)
        launched = trace.launched
        if not launched.on_several_ranks and (launched.on_one_rank or not _shows_ranks(trace, load, training)):
            continue
        passed = load.call.site_of(None, "device_map")
        site = _where_written(given) or passed
        is_chosen = site != passed and any(isinstance(each, nodes.If) for each in site.around)
        if spreads:
            harm = "training it fails" if training else "they compete for the same memory"
            message = f"{site.quote} makes every rank spread its own copy of the model over all GPUs, so {harm}"
        else:
            message = (
                f"{site.quote} makes every rank load its copy of the model onto GPU {gpu}, which can run out of memory"
            )
        report = Report(
            ERROR if spreads and training and launched.on_several_ranks and not is_chosen else WARNING,
            site,
            message,
            'Give each rank its own GPU, with `device_map={"": local_rank}`; if the model does not fit, shard it',
            [
                (load.site, "loaded here" if site == passed else EACH_CALLER),
                (training.site if training else None, "trained on several ranks"),
            ],
            _use_own_gpu(passed),
            explains=[passed],
            reached_by=[load.context],
        )
        trains = training is not None or any(map(trace.events, _TRAINS))
        may_fit = spreads and not trains and not trace.project.is_snippet
        if may_fit:
            report = as_note(report, "the program is not seen to train, and the copies may fit")
        elif spreads and training is None and load.context.is_optional and not trace.project.is_snippet:
            report = as_note(report, "this model is not seen to be trained, and its branch may be for one process")
        yield report


def _meets_zero_3(trace: Trace, load: DeviceMapGiven, given: Value) -> bool:
    """`TrainingArguments` turn it on as they are made. A map that a test chooses may be for another launch."""
    if 3 not in trace.launched.sharding.zero_stages or load.context.is_optional or load.context.fallback:
        return False
    is_written_out = isinstance(load.call.site_of(None, "device_map").node, (nodes.Constant, nodes.DictDisplay))
    if not is_written_out or is_none(given) or not qualified_name(load.site).startswith("transformers."):
        return False
    if not trace.events(TrainerBuilt) or _may_have_left_zero_3(trace, load):
        return False
    return any(
        isinstance(node, nodes.Call) and name_at(site.at(node)) in transformers.ARGUMENT_MAKERS
        for site in load.way_there
        for node in occurrences_in(site.function_or_module).parents
        if node.end <= site.node.start
    )


def _may_have_left_zero_3(trace: Trace, load: DeviceMapGiven) -> bool:
    """The program turns it off, and is not seen to do so only after the load."""
    if not trace.mentions(transformers.FORGET_DEEPSPEED):
        return False
    are_earlier = [
        call.start < site.node.start
        for site in load.way_there
        for call in occurrences_in(site.function_or_module).parents
        if isinstance(call, nodes.Call) and name_at(site.at(call)) == transformers.FORGET_DEEPSPEED
    ]
    return any(are_earlier) or not are_earlier


def _refused(load: DeviceMapGiven) -> Report:
    site = load.call.site_of(None, "device_map")
    return Report(
        WARNING,
        site,
        f"{site.quote} is a `device_map`, which transformers refuses when the program is launched with ZeRO-3",
        "Pass `device_map=None` if `is_deepspeed_zero3_enabled()`",
        [(load.site, "loaded here")],
        reached_by=[load.context],
    )


def _where_written(given: Value) -> Site | None:
    """One map, such as a parameter's default, may serve many loads."""
    return given.site if isinstance(given, (Const, Entries)) else None


def _fixed_gpu(given: Value) -> int | None:
    if isinstance(given, Entries):
        return _fixed_gpu(given.slots[""]) if list(given.slots) == [""] and not given.others else None
    kind, _, index = (text_of(given) or "").partition(":")
    number = int(index) if kind == "cuda" and index.isdecimal() else gpu_number_of(given)
    return number if given.sure else None


def _may_be_meant(trace: Trace, load: DeviceMapGiven, given: Value) -> bool:
    """One rank loads it, each has GPUs of its own, or a test chooses it or keeps it for runs of one process."""
    if load.context.fallback or load.context.guard or has_own_mask(load) or Milestone.ALONE in load.process:
        return True
    if trace.launched.has_one_gpu_each:
        return True
    memory = load.call.keywords.get("max_memory")
    if not is_none(memory) and not (isinstance(memory, Entries) and not memory.others):
        return True
    tests = [each.site for each in load.context.conditions() if not each.by_raising]
    if isinstance(given, (Const, Entries)) and given.site is not None:
        around = occurrences_in(given.site.function_or_module).ancestors(given.site.node)
        if any(isinstance(each, nodes.Conditional) for each in around):
            return True
        tests += [given.site.at(each.test) for each in given.site.around if isinstance(each, nodes.If)]
    is_chosen = any(may_choose_parallelism(uses_of(each)) for each in tests)
    return is_chosen or trace.mentions(accelerate.BYPASS_DEVICE_MAP)


def _training(trace: Trace, load: DeviceMapGiven) -> _Training | None:
    models: list[tuple[_Training, Value | None]] = [
        *((each, each.model) for each in trace.events(TrainerBuilt) if _may_train(trace, each)),
        *((each, each.given) for each in trace.events(Prepared) if _may_be_model(each)),
        *((each, each.wrap.inner) for each in trace.events(Wrapped) if each.wrap.strategy.syncs_gradients),
    ]
    for event, model in models:
        is_reached = event.process is load.process and not event.context.fallback
        if is_reached and model is not None and any(mark.site == load.site for mark in model.marked(Trait.MAPPED)):
            return event
    return None


def _may_train(trace: Trace, built: TrainerBuilt) -> bool:
    """A script that only evaluates or predicts often keeps the arguments of the one that trains."""
    if Milestone.TRAINED in built.process or built.context.is_assumed:
        return True
    return any(not uses_in(each).called.isdisjoint(transformers.STARTS_TRAINING) for each in trace.modules)


def _may_be_model(prepared: Prepared) -> bool:
    """An optimizer or a loader may also have been made from the model."""
    return not isinstance(prepared.given, Instance) and names.may_be_model(nodes.last_name(prepared.given_at.node))


def _shows_ranks(trace: Trace, load: DeviceMapGiven, training: _Training | None) -> bool:
    """Where no launch tells. A `Trainer` or an accelerator alone does not: with one process, `"auto"` is right."""
    if Milestone.GROUP_REQUIRED in load.process or Milestone.SPAWNED in load.process:
        return True
    if isinstance(training, TrainerBuilt):
        stated = (keyword_of(training.arguments, name) for name in transformers.FOR_SEVERAL_RANKS)
        return any(isinstance(each, Const) and each.sure and each.value not in (None, "") for each in stated)
    if isinstance(training, Wrapped) and not training.wrap.strategy.by_framework:
        return not training.context.is_optional
    return training is not None and not trace.uses.words.isdisjoint(_SIGNS_OF_RANKS)


def _use_own_gpu(site: Site) -> Proposal | None:
    if not isinstance(site.node, (nodes.Constant, nodes.DictDisplay)):
        return None
    environment = imports.spell(site, "os", "environ")
    return fix(
        "load the model onto the rank's own GPU",
        *environment.edits,
        expressions.replace_with(*site, f'{{"": int({environment.code}.get("LOCAL_RANK", 0))}}'),
        needs=unproved("the model fits on one GPU"),
    )
