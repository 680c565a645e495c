"""Accelerate, Lightning and Fabric."""

from msgspec.structs import replace

from gpulint.analysis import devices, modules, wrappers
from gpulint.analysis.containers import LOADER
from gpulint.analysis.effects.processes import check_on_gpu
from gpulint.analysis.effects.registry import ANY_CLASS, function, method
from gpulint.analysis.effects.torch_core import backward
from gpulint.analysis.events import Constructed, Fitted, Process
from gpulint.analysis.flow import Flow
from gpulint.analysis.marks import PER_RANK, history, without
from gpulint.analysis.opaque import escape
from gpulint.analysis.state import Invocation
from gpulint.analysis.traits import Mark, Trait
from gpulint.analysis.values import (
    ELSEWHERE,
    Const,
    Instance,
    Items,
    Thing,
    Unwrapped,
    Value,
    Wrapper,
    bare,
    is_unknown,
    options_of,
    text_of,
)
from gpulint.knowledge import conventions, frameworks
from gpulint.knowledge.distributed import Parallel
from gpulint.knowledge.frameworks import ACCELERATOR, FABRIC, LIGHTNING_MODULE, TRAINER
from gpulint.syntax import nodes


@function(*frameworks.ACCELERATE_STATES, FABRIC, TRAINER)
def _construct(flow: Flow, name: str, call: Invocation) -> Value:
    instance = Instance(site=call.site, library=name if name in (FABRIC, TRAINER) else ACCELERATOR, built_with=call)
    instance.slots = flow.slots()
    flow.record(Process.FRAMEWORK, call.site)
    if instance.library == ACCELERATOR:
        flow.record(Process.GROUP, call.site)
    flow.emit(Constructed, call.site, instance, call)
    return instance


@method(ACCELERATOR, "prepare", "prepare_model", "prepare_data_loader")
def _prepare(flow: Flow, accelerator: Value, name: str, call: Invocation) -> Value:
    flow.record(Process.FRAMEWORK, call.site)
    if call.open:
        return Thing()
    given = call.arguments if name == "prepare" else call.arguments[:1]
    if "evaluation_mode" in call.keywords:
        return call.get(0) or Thing()
    prepared = [_prepared(flow, value, call, position) for position, value in enumerate(given)]
    return prepared[0] if len(prepared) == 1 else Items(prepared)


def _prepared(flow: Flow, value: Value, call: Invocation, position: int) -> Value:
    name = nodes.last_name(call.site_of(position).node)
    if isinstance(value, Wrapper):
        return value
    is_first_unknown = position == 0 and is_unknown(value) and not conventions.NOT_A_MODEL.search(name)
    if devices.is_module(value, name) or is_first_unknown:
        if isinstance(inner := bare(value), Thing):
            flow.store_on(inner, devices.PLACE, ELSEWHERE)
        return replace(wrappers.wrap(flow, Parallel.ACCELERATE, Invocation(call.site, [value])), only_if=(call.site,))
    is_loader = any(isinstance(each, Instance) and each.library == LOADER for each in options_of(value))
    return _prepared_loader(value, call) if is_loader or "loader" in name or name.endswith("dl") else value


def _prepared_loader(loader: Value, call: Invocation) -> Value:
    for each in options_of(loader):
        escape(each)
    return Thing(marks=frozenset({Mark(Trait.OWN_DATA, call.site), Mark(Trait.PREPARED, call.site)}))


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


@method(LIGHTNING_MODULE, "log", "log_dict")
def _log(flow: Flow, receiver: Value, name: str, call: Invocation) -> Value:
    synced = call.keywords.get("sync_dist")
    if isinstance(synced, Const) and synced.value is True and "rank_zero_only" not in call.keywords:
        flow.perform("all_reduce", call.site)
    return Thing()


def _collective_method(flow: Flow, receiver: Value, name: str, call: Invocation) -> Value:
    assert isinstance(receiver, Instance)
    library = receiver.library if receiver.cls is None else LIGHTNING_MODULE
    flow.perform(frameworks.COLLECTIVE_METHODS[library][name], call.site, sure="group" not in call.keywords)
    if library == ACCELERATOR and name in frameworks.TENSOR_GATHERERS and "use_gather_object" not in call.keywords:
        check_on_gpu(flow, call, framework=True)
    return Thing(marks=without(history(call.values), {*PER_RANK, Trait.RANKED}))


for _library, _methods in frameworks.COLLECTIVE_METHODS.items():
    method(_library, *_methods)(_collective_method)


@function(*frameworks.COLLECTIVE_FUNCTIONS)
def _collective_function(flow: Flow, name: str, call: Invocation) -> Value:
    flow.perform(frameworks.COLLECTIVE_FUNCTIONS[name], call.site)
    return Thing()


@function(*frameworks.REMOVED_PLUGINS)
def _plugin(flow: Flow, name: str, call: Invocation) -> Value:
    plugin = Instance(site=call.site, library=name, slots=flow.slots())
    flow.emit(Constructed, call.site, plugin, call)
    return plugin


@method(FABRIC, "launch")
def _launch(flow: Flow, fabric: Value, name: str, call: Invocation) -> Value:
    flow.record(Process.GROUP, call.site)
    return (
        flow.call(call.arguments[0], replace(call, arguments=[fabric, *call.arguments[1:]]))
        if call.arguments
        else Thing()
    )


@method(FABRIC, "setup_dataloaders")
def _setup_loaders(flow: Flow, fabric: Value, name: str, call: Invocation) -> Value:
    loaders = [_prepared_loader(each, call) for each in call.arguments]
    return loaders[0] if len(loaders) == 1 else Items(loaders)


@method(TRAINER, "fit")
def _fit(flow: Flow, trainer: Value, name: str, call: Invocation) -> Value:
    built, model = getattr(trainer, "built_with", None), call.get(0, "model")
    if built is not None and text_of(built.keywords.get("strategy")) == "ddp" and isinstance(model, Instance):
        flow.emit(Fitted, call.site, modules.modules_inside(flow, model))
    return _collective_method(flow, trainer, name, call)
