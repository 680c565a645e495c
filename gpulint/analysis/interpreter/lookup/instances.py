"""Makes instances of the project's classes."""

from msgspec.structs import replace

from gpulint.analysis.domain.events.data import OwnSamplerMade
from gpulint.analysis.domain.objects import Instance, Invocation, Unwrapped, Wrapper
from gpulint.analysis.domain.values import Const, Device, Kind, Rank, Value, text_of
from gpulint.analysis.interpreter.lookup.members import method_of
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries.torch.data import DISTRIBUTED_SAMPLER
from gpulint.libraries.transformers import TRAINER, TRAINERS
from gpulint.semantic.hierarchy import Class
from gpulint.semantic.scopes import name_at

_DEEPEST_BUILD = 12
"""Below this depth of calls, `__init__` waits until something looks into the object."""


def is_telling(value: Value) -> bool:
    """Whether code that receives this value may do something that the rules care about with it."""
    if type(value) is Const:
        return (text_of(value) or "").startswith("cuda")
    if type(value) is Device:
        return not value.borrowed
    if isinstance(value, (Rank, Wrapper, Unwrapped)):
        return True
    return value.device is not None and bool(value.device.placements)


def may_need_anchor(flow: Flow, call: Invocation) -> bool:
    """Whether a function that names a GPU hands its input on: a fix must know if the callee moves it."""
    if not any(each.device is not None and each.device.kind is Kind.INPUT for each in call.arguments):
        return False
    return any(each.function is not None and "cuda" in each.function.uses.words for each in flow.frame.stack())


def instantiate(flow: Flow, cls: Class, call: Invocation, generic: bool = False) -> Instance:
    instance = Instance(
        site=call.site, cls=cls, is_module=cls.is_module, built_with=call, unbuilt=flow.context, generic=generic
    )
    instance.slots, instance.maker = flow.journal.new_slots(), flow.frame.nearest_receiver
    instance.guard, instance.made_in = flow.context.guard, flow.context
    if not TRAINERS.isdisjoint(cls.library_bases):
        instance.library = TRAINER
    is_layer = instance.is_module and flow.frame.builds_module
    is_put_off = is_layer or generic or flow.frame.depth > _DEEPEST_BUILD
    if ((flow.budget.follows_all or instance.library) and not is_put_off) or any(map(is_telling, call.values)):
        instance.unbuilt = None
        _initialize(flow, instance)
    if not cls.is_module and (DISTRIBUTED_SAMPLER in cls.library_bases or cls.defines("set_epoch")):
        flow.emit(OwnSamplerMade, call.site, instance, call)
    return instance


def build(flow: Flow, instance: Instance) -> None:
    """Runs `__init__` if that was put off."""
    if instance.unbuilt is not None:
        context, instance.unbuilt = instance.unbuilt, None
        with flow.out_of_order(
            replace(flow.frame, in_model=False, caller=None, depth=min(flow.frame.depth, _DEEPEST_BUILD)), context
        ):
            _initialize(flow, instance)


def _initialize(flow: Flow, instance: Instance) -> None:
    assert instance.cls is not None and instance.built_with is not None and instance.slots is not None
    if (initializer := method_of(flow, instance, "__init__")) is not None:
        flow.call(initializer, instance.built_with)
    elif instance.library == TRAINER:
        flow.call_method(instance, "__init__", instance.built_with)
    elif any(name_at(instance.cls.site.at(each)) == "dataclass" for each in instance.cls.node.decorators):
        instance.slots.update(instance.built_with.keywords)
        if (finisher := method_of(flow, instance, "__post_init__")) is not None:
            flow.call(finisher, Invocation(instance.built_with.site))


def library_object(flow: Flow, name: str, call: Invocation, is_module: bool = False) -> Instance:
    return Instance(flow.journal.new_slots(), site=call.site, library=name, is_module=is_module, built_with=call)
