"""Lightning's `Trainer`, `Fabric` and modules."""

from msgspec.structs import replace

from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.events.data import Constructed, LoaderSetUp
from gpulint.analysis.domain.events.frameworks import ModelSetUp
from gpulint.analysis.domain.events.ranks import FrameworkGather
from gpulint.analysis.domain.events.wrappers import Fitted
from gpulint.analysis.domain.models import is_module
from gpulint.analysis.domain.objects import Instance, Invocation
from gpulint.analysis.domain.values import (
    ELSEWHERE,
    Const,
    Items,
    Status,
    Thing,
    Value,
    integer_of,
    is_none,
    options_of,
    text_of,
)
from gpulint.analysis.interpreter.apis.frameworks.accelerate import agreed, prepared_loader
from gpulint.analysis.interpreter.apis.table import function, method
from gpulint.analysis.interpreter.lookup.instances import library_object
from gpulint.analysis.interpreter.pytorch import modules, wrappers
from gpulint.analysis.interpreter.pytorch.gathering import as_copies
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries.fsdp import WRAP_POLICY
from gpulint.libraries.lightning import (
    FABRIC,
    FABRIC_DDP,
    FSDP_STRATEGY,
    LIGHTNING_COLLECTIVES,
    LIGHTNING_MODULE,
    PLAIN_DDP,
    REMOVED_PLUGINS,
    TRAINER,
)
from gpulint.semantic.local.bindings import values_of
from gpulint.semantic.scopes import name_at
from gpulint.syntax import nodes


@function(FABRIC, TRAINER, *REMOVED_PLUGINS)
def _construct(flow: Flow, name: str, call: Invocation) -> Value:
    instance = library_object(flow, name, call)
    if name not in REMOVED_PLUGINS:
        flow.record(Milestone.FRAMEWORK, call.site)
    flow.emit(Constructed, call.site, instance, call)
    return instance


def has_one_process(owner: Value) -> bool:
    built = owner.built_with if isinstance(owner, Instance) and owner.cls is None else None
    if built is None:
        return False
    given, machines = built.keywords.get("devices") or built.keywords.get("gpus"), built.keywords.get("num_nodes")
    strategy = built.site_of(None, "strategy")
    if name_at(strategy) == "SingleDeviceStrategy" or (
        given is None and text_of(built.keywords.get("accelerator")) == "cpu"
    ):
        return machines is None
    if given is None or not given.sure or not (machines is None or integer_of(machines) == 1):
        return False
    return (
        integer_of(given) == 1
        or text_of(given) == "1"
        or (isinstance(given, Items) and given.exact and len(given.items) == 1)
    )


@method(LIGHTNING_MODULE, "log", "log_dict")
def _log(flow: Flow, receiver: Value, name: str, call: Invocation) -> Value:
    synced = call.keywords.get("sync_dist")
    if isinstance(synced, Const) and synced.value is True and "rank_zero_only" not in call.keywords:
        flow.perform("all_reduce", call.site)
    return Thing()


def _collective_method(flow: Flow, receiver: Value, name: str, call: Invocation) -> Value:
    assert isinstance(receiver, Instance)
    if not has_one_process(receiver):
        library = receiver.library if receiver.cls is None else LIGHTNING_MODULE
        flow.perform(LIGHTNING_COLLECTIVES[library][name], call.site, reportable="group" not in call.keywords)
        if name == "all_gather" and "group" not in call.keywords:
            flow.emit(FrameworkGather, call.site, call.first)
        if name == "all_gather" and is_none(call.get(2, "sync_grads")) and "group" not in call.keywords:
            return as_copies(flow, agreed(call), call.first, call.site)
    return agreed(call)


for _library, _methods in LIGHTNING_COLLECTIVES.items():
    method(_library, *_methods)(_collective_method)


@method(FABRIC, "launch")
def _launch(flow: Flow, fabric: Value, name: str, call: Invocation) -> Value:
    if not has_one_process(fabric):
        flow.record(Milestone.GROUP, call.site)
    return flow.call(call.first, replace(call, arguments=[fabric, *call.arguments[1:]])) if call.arguments else Thing()


@method(FABRIC, "setup", "setup_module")
def _setup(flow: Flow, fabric: Value, name: str, call: Invocation) -> Value | None:
    model = call.first
    if isinstance(fabric, Instance) and isinstance(model, Instance) and not has_one_process(fabric):
        flow.emit(ModelSetUp, call.site, fabric, model)
    if _may_shard_layers(fabric):
        for each in options_of(model):
            if isinstance(each, Thing):
                flow.journal.set_status(each, Status.LAYERS_SHARDED, Const(True))
    if (
        not _runs_plain_ddp(fabric)
        or call.open
        or call.keywords
        or not isinstance(model, Thing)
        or not is_module(model)
    ):
        return None
    flow.journal.set_status(model, Status.PLACE, ELSEWHERE)
    if flow.context.guard is not None:
        flow.perform("broadcast", call.site)
    wrapper = wrappers.wrap(flow, FABRIC_DDP, Invocation(call.site, [model]))
    return Items([wrapper, *call.arguments[1:]]) if name == "setup" and call.arguments[1:] else wrapper


def _may_shard_layers(fabric: Value) -> bool:
    built = fabric.built_with if isinstance(fabric, Instance) else None
    if built is None or "strategy" not in built.keywords or has_one_process(fabric):
        return False
    given = built.site_of(None, "strategy")
    made = values_of(given) if isinstance(given.node, nodes.Name) else [given.node]
    calls = (each for each in made if isinstance(each, nodes.Call) and name_at(given.at(each)) == FSDP_STRATEGY)
    return any(each.name == WRAP_POLICY for call in calls for each in call.keywords)


def _runs_plain_ddp(fabric: Value) -> bool:
    built = fabric.built_with if isinstance(fabric, Instance) else None
    if built is None or built.open or built.arguments or has_one_process(fabric):
        return False
    strategy = built.keywords.get("strategy")
    return strategy is None or text_of(strategy) in PLAIN_DDP


@method(FABRIC, "setup_dataloaders")
def _setup_loaders(flow: Flow, fabric: Value, name: str, call: Invocation) -> Value:
    for loader in call.arguments if not call.keywords and not has_one_process(fabric) else ():
        if isinstance(loader, Instance):
            flow.emit(LoaderSetUp, call.site, loader)
    loaders = [prepared_loader(each, call) for each in call.arguments]
    return loaders[0] if len(loaders) == 1 else Items(loaders)


@method(TRAINER, "fit")
def _fit(flow: Flow, trainer: Value, name: str, call: Invocation) -> Value:
    built, model = getattr(trainer, "built_with", None), call.get(0, "model")
    is_ddp = built is not None and text_of(built.keywords.get("strategy")) == "ddp" and not has_one_process(trainer)
    if is_ddp and isinstance(model, Instance):
        flow.emit(Fitted, call.site, modules.modules_inside(flow, model))
    return _collective_method(flow, trainer, name, call)
