"""Accelerate: what `prepare` makes of each kind of object, and the accelerator's collectives."""

from msgspec.structs import replace

from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.events.frameworks import FrameworkStarted, Prepared
from gpulint.analysis.domain.events.ranks import FrameworkGather, Split
from gpulint.analysis.domain.marks import PER_RANK, history, remarked, without
from gpulint.analysis.domain.models import is_module, may_be_frozen
from gpulint.analysis.domain.objects import Instance, Invocation, Unwrapped, Wrapper, bare, keyword_of
from gpulint.analysis.domain.traits import Mark, Marks, Trait
from gpulint.analysis.domain.values import (
    ELSEWHERE,
    Certainty,
    Const,
    Items,
    RankTest,
    Status,
    Thing,
    Value,
    is_none,
    options_of,
)
from gpulint.analysis.guesses import names
from gpulint.analysis.guesses.frameworks import plugin_switched_off, switches_plugin_on
from gpulint.analysis.interpreter.access.opaque import escape, opaque_call
from gpulint.analysis.interpreter.apis.frameworks.plugins import perform_if_sharded
from gpulint.analysis.interpreter.apis.table import ANY_CLASS, function, method
from gpulint.analysis.interpreter.apis.torch.data import note_resharding
from gpulint.analysis.interpreter.apis.torch.processes import check_on_gpu
from gpulint.analysis.interpreter.apis.torch.tensors import backward
from gpulint.analysis.interpreter.lookup.instances import library_object
from gpulint.analysis.interpreter.pytorch import shuffles, trainable, wrappers
from gpulint.analysis.interpreter.pytorch.gathering import as_copies
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries.accelerate import (
    ACCELERATOR,
    ACCELERATOR_COLLECTIVES,
    COLLECTIVE_FUNCTIONS,
    COLLECTIVE_IF_SHARDED,
    DEEPSPEED_STAND_INS,
    GOES_FIRST,
    PREPARED_DDP,
    PREPARED_PERHAPS_DDP,
    PREPARED_SHARDS,
    PREPARERS,
    SHARDING_PLUGINS,
    STATES,
    TENSOR_GATHERERS,
)
from gpulint.libraries.lightning import FABRIC, LIGHTNING_MODULE
from gpulint.libraries.pretrained import ADDS_ADAPTER, MODEL_FACTORIES
from gpulint.libraries.strategy import Strategy
from gpulint.libraries.torch.data import LOADER
from gpulint.libraries.torch.distributed import RankScope
from gpulint.libraries.transformers import ARGUMENTS
from gpulint.semantic.local.bindings import values_of
from gpulint.semantic.scopes import uses_in, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_MOVES_AND_CASTS = ("to", "cuda", "float", "half", "bfloat16")


@function(*STATES)
def _construct(flow: Flow, name: str, call: Invocation) -> Value:
    flow.record(Milestone.FRAMEWORK, call.site)
    flow.record(Milestone.GROUP, call.site)
    flow.emit(FrameworkStarted, call.site)
    return library_object(flow, ACCELERATOR, call)


function(*DEEPSPEED_STAND_INS)(library_object)


@method(ACCELERATOR, *PREPARERS)
def _prepare(flow: Flow, accelerator: Value, name: str, call: Invocation) -> Value:
    assert isinstance(accelerator, Instance)
    flow.record(Milestone.FRAMEWORK, call.site)
    if call.open:
        for each in call.arguments:
            escape(each)
        return Thing()
    if "evaluation_mode" in call.keywords:
        return call.first
    given = call.arguments if name == "prepare" else call.arguments[:1]
    prepared = [_prepared(flow, accelerator, value, call, position) for position, value in enumerate(given)]
    for position, (value, result) in enumerate(zip(given, prepared, strict=True)):
        flow.emit(Prepared, call.site, accelerator, value, call.site_of(position), result)
    return prepared[0] if len(prepared) == 1 else Items(prepared)


def _prepared(flow: Flow, accelerator: Instance, value: Value, call: Invocation, position: int) -> Value:
    name = nodes.last_name(call.site_of(position).node)
    if isinstance(value, Wrapper):
        return value
    if is_module(value):
        return _prepared_model(flow, accelerator, value, call, accelerator.certainty)
    if any(isinstance(each, Instance) and each.library == LOADER for each in options_of(value)):
        note_resharding(flow, value, call)
        return remarked(prepared_loader(value, call), add=shuffles.marks_when_prepared(flow, value, call.site))
    if isinstance(value, Instance) and ".lr_scheduler." in value.library:
        return replace(value)  # another object, which steps differently
    if type(value) is not Thing:
        return value
    if names.is_loader(name):
        return prepared_loader(value, call)
    is_named_so = names.is_model(name) or (position == 0 and names.may_be_model(name))
    given = call.site_of(position)
    is_trained = not may_be_frozen(value) and _comes_with_optimizer(value, call) and _is_used_as_module(given)
    if is_named_so and (value.from_outside or _is_from_factory(given) or is_trained):
        return _prepared_model(flow, accelerator, value, call, Certainty.GUESSED)
    return Thing(marks=value.marks)


def _is_from_factory(given: Site) -> bool:
    assigned = values_of(given) if isinstance(given.node, nodes.Name) else []
    return any(map(_calls_factory, assigned))


def _calls_factory(value: nodes.Node | None) -> bool:
    """Its result may be moved or cast on the spot."""
    if not isinstance(value, nodes.Call):
        return False
    if isinstance(value.function, nodes.Attribute) and value.function.name in _MOVES_AND_CASTS:
        return _calls_factory(value.function.value)
    return nodes.last_name(value) in MODEL_FACTORIES


def _is_used_as_module(given: Site) -> bool:
    """A record of several networks is often called `model` too, but is neither called nor asked for its weights."""
    name, function = nodes.dotted(given.node), given.function
    calls = (uses_of(given.at(function)) if function else uses_in(given.module)).calls
    return name is not None and not calls.isdisjoint((name, f"{name}.parameters", f"{name}.named_parameters"))


@method(ANY_CLASS, *ADDS_ADAPTER)
def _add_adapter(flow: Flow, model: Value, name: str, call: Invocation) -> None:
    if isinstance(model, Thing):
        flow.journal.set_status(model, Status.FROZEN, Const(False))


def _prepared_model(flow: Flow, accelerator: Instance, model: Value, call: Invocation, certainty: Certainty) -> Value:
    site = call.site
    options = [each for each in options_of(bare(model)) if isinstance(each, Thing)]
    for each in options:
        flow.journal.set_status(each, Status.PLACE, ELSEWHERE)
    is_trained = _comes_with_optimizer(model, call)
    thawed = [trainable.thawing_tests(flow, each) for each in options if not is_trained and may_be_frozen(each)]
    weighted = (trainable.has_weights(flow, each) or (is_trained and _has_unknown_part(each)) for each in options)
    if None in thawed or not all(weighted):
        return model  # with nothing to train, it is only moved
    only_if = (site, *(test for each in thawed for test in each or ()))
    if flow.context.guard is not None:  # elsewhere it would make the loaders returned with it look agreed on
        flow.perform("broadcast", site, reportable=certainty is not Certainty.GUESSED)
    has_stand_in = any(isinstance(each, Instance) and each.library in DEEPSPEED_STAND_INS for each in call.arguments)
    strategy = PREPARED_SHARDS if has_stand_in or _may_shard(flow, accelerator) else _replicating_strategy(flow)
    if strategy is not PREPARED_SHARDS and any(not is_none(keyword_of(accelerator, each)) for each in SHARDING_PLUGINS):
        certainty = Certainty.GUESSED  # only a switch's name says that the plugin is off
    return replace(wrappers.wrap(flow, strategy, Invocation(site, [model])), only_if=only_if, certainty=certainty)


def _has_unknown_part(model: Thing) -> bool:
    """What a library's call has returned may be a network, whatever the field is called."""
    fields = model.fields.values() if isinstance(model, Instance) else ()
    return any(type(each) is Thing and not each.marked(Trait.OPTION) for each in fields)


def _comes_with_optimizer(model: Value, call: Invocation) -> bool:
    """The only model beside an optimizer is trained, be it through adapters that unseen code has added."""
    given = [(each, nodes.last_name(call.site_of(position).node)) for position, each in enumerate(call.arguments)]
    given = [(each, name) for each, name in given if not (is_none(each) or trainable.trains_only_others(each, model))]
    is_known = any(isinstance(each, Instance) and each.library.startswith("torch.optim.") for each, _ in given)
    models = sum(is_module(each) or (type(each) is Thing and names.may_be_model(name)) for each, name in given)
    return models == 1 and (is_known or any(names.is_optimizer(name) for _, name in given))


def _replicating_strategy(flow: Flow) -> Strategy:
    project = flow.program.project
    launched = project.launched(flow.program.root.path)
    is_ddp = launched.on_several_ranks or not (
        launched.on_one_rank or any(each.fsdp for _, each in project.offered.unclaimed)
    )
    return PREPARED_DDP if is_ddp else PREPARED_PERHAPS_DDP


def _may_shard(flow: Flow, accelerator: Instance) -> bool:
    built = accelerator.built_with
    plugins = {name: keyword_of(accelerator, name) for name in SHARDING_PLUGINS}
    has_plugin = any(not is_none(each) and not _is_left_out(flow, name, each) for name, each in plugins.items())
    has_keyword = built is not None and not SHARDING_PLUGINS.isdisjoint(built.keywords)
    asks_for_plugin = not uses_in(flow.module).words.isdisjoint(SHARDING_PLUGINS) and not has_keyword
    if has_plugin or asks_for_plugin or Milestone.SHARDING_CHOSEN in flow.process:
        return True
    is_switched_on = any(map(switches_plugin_on, flow.context.conditions()))
    return is_switched_on or flow.program.project.launched(flow.program.root.path).sharded


def _is_left_out(flow: Flow, keyword: str, plugin: Value | None) -> bool:
    """The plugin may be None, and this path is the one for running without it."""
    may_be_none = plugin is not None and any(map(is_none, options_of(plugin)))
    return may_be_none and keyword in map(plugin_switched_off, flow.context.conditions())


def length_marks(loader: Value) -> Marks:
    """For `len(loader)`."""
    return frozenset(mark._replace(trait=Trait.SHARD_LENGTH) for mark in loader.marked(Trait.PREPARED))


def prepared_loader(loader: Value, call: Invocation) -> Value:
    for each in options_of(loader):
        escape(each)
    return Thing(marks=frozenset({Mark(Trait.OWN_DATA, call.site), Mark(Trait.PREPARED, call.site)}))


@method(ACCELERATOR, "skip_first_batches")
def _skip_batches(flow: Flow, accelerator: Value, name: str, call: Invocation) -> Value:
    """The result is sharded only if the loader is."""
    return call.get(0, "dataloader") or Thing()


@method(ANY_CLASS, "unwrap_model", "extract_model_from_parallel")
def _unwrap(flow: Flow, receiver: Value, name: str, call: Invocation) -> Value:
    model = call.get(0, "model") or Thing()
    return Unwrapped(model.wrap, call.site) if isinstance(model, Wrapper) else model


@method(ACCELERATOR, "backward")
@method(FABRIC, "backward")
@method(LIGHTNING_MODULE, "manual_backward")
def _backward(flow: Flow, receiver: Value, name: str, call: Invocation) -> Value:
    flow.perform("backward", call.site)
    return backward(flow, call.get(0, "loss") or Thing(), Invocation(call.site))


@method(ACCELERATOR, *ACCELERATOR_COLLECTIVES)
def _collective_method(flow: Flow, receiver: Value, name: str, call: Invocation) -> Value:
    flow.perform(ACCELERATOR_COLLECTIVES[name], call.site)
    if name in TENSOR_GATHERERS and "use_gather_object" not in call.keywords:
        check_on_gpu(flow, call, framework=True)
        if name.startswith("gather"):
            flow.emit(FrameworkGather, call.site, call.first)
    return as_copies(flow, agreed(call), call.first, call.site) if name == "gather" else agreed(call)


@method(ACCELERATOR, *COLLECTIVE_IF_SHARDED)
def _collective_if_sharded(flow: Flow, accelerator: Value, name: str, call: Invocation) -> Value:
    assert isinstance(accelerator, Instance)
    numbers_saves = keyword_of(keyword_of(accelerator, "project_config"), "automatic_checkpoint_naming")
    if name == "save_state" and isinstance(numbers_saves, Const) and numbers_saves.value is True:
        flow.perform("barrier", call.site)
    elif name not in ("get_state_dict", "save_model") or _may_be_prepared(flow, call.get(0, "model") or Thing()):
        perform_if_sharded(flow, accelerator, COLLECTIVE_IF_SHARDED[name], call)
    return opaque_call(flow, name, accelerator, call)


def _may_be_prepared(flow: Flow, model: Value) -> bool:
    """A copy that was kept aside, such as an average, is whole on every rank."""
    if isinstance(model, (Wrapper, Unwrapped)):
        return True
    return type(model) is Thing and (model.from_outside or any(each.result is model for each in flow.events[Prepared]))


@method(ANY_CLASS, *GOES_FIRST)
def _goes_first(flow: Flow, receiver: Value, name: str, call: Invocation) -> Value:
    is_known = isinstance(receiver, Instance) and receiver.library in (ACCELERATOR, ARGUMENTS)
    flow.perform("barrier", call.site, reportable=is_known)
    return Thing()


def leave_block(flow: Flow, block: nodes.With, first_collective: int) -> None:
    """In `main_process_first`, the other ranks wait at a barrier, which only another barrier can answer."""
    inside = [each for each in flow.control.collectives[first_collective:] if each.operation != "barrier"]
    for context in block.contexts if inside else ():
        if isinstance(context, nodes.Call) and nodes.last_name(context) in GOES_FIRST:
            site = flow.site(context)
            is_known = any(each.site == site and each.reportable for each in flow.control.collectives)
            certainty = Certainty.PROVED if is_known else Certainty.GUESSED
            flow.emit(Split, site, RankTest(site, RankScope.UNKNOWN, main=True, certainty=certainty), inside, [])


@method(ACCELERATOR, "split_between_processes")
def _split(flow: Flow, accelerator: Value, name: str, call: Invocation) -> Value:
    return Thing(marks=history(call.values) | {Mark(Trait.OWN_DATA, call.site), Mark(Trait.RANKED, call.site)})


def agreed(call: Invocation) -> Value:
    """The result of a collective, which is the same on all ranks."""
    return Thing(marks=without(history(call.values), {*PER_RANK, Trait.RANKED}))


@function(*COLLECTIVE_FUNCTIONS)
def _collective_function(flow: Flow, name: str, call: Invocation) -> Value:
    flow.perform(COLLECTIVE_FUNCTIONS[name], call.site)
    return Thing()
