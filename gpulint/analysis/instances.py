"""Makes instances of the project's classes."""

from msgspec.structs import replace

from gpulint.analysis.classes import Class
from gpulint.analysis.flow import Flow
from gpulint.analysis.state import Invocation
from gpulint.analysis.values import Const, Device, Function, Instance, Rank, Unwrapped, Value, Wrapper, text_of
from gpulint.syntax import nodes


def is_telling(value: Value) -> bool:
    """Whether code that receives this value may do something that the rules care about with it."""
    if isinstance(value, Const):
        return (text_of(value) or "").startswith("cuda")
    if isinstance(value, Device):
        return not value.borrowed
    if isinstance(value, (Rank, Wrapper, Unwrapped)):
        return True
    return value.device is not None and bool(value.device.placements)


def instantiate(flow: Flow, cls: Class, call: Invocation, generic: bool = False) -> Instance:
    instance = Instance(
        site=call.site, cls=cls, is_module=cls.is_module, built_with=call, unbuilt=flow.context, generic=generic
    )
    instance.slots, instance.maker = flow.slots(), flow.frame.nearest_receiver
    instance.guard = flow.context.guard
    is_layer = instance.is_module and flow.frame.builds_module
    if (flow.follows_all and not is_layer and not generic) or any(map(is_telling, call.values)):
        instance.unbuilt = None
        _initialize(flow, instance)
    return instance


def build(flow: Flow, instance: Instance) -> None:
    """Runs `__init__` if that was put off."""
    if instance.unbuilt is not None:
        context, instance.unbuilt = instance.unbuilt, None
        with flow.out_of_order(replace(flow.frame, in_model=False, caller=None), context):
            _initialize(flow, instance)


def _initialize(flow: Flow, instance: Instance) -> None:
    assert instance.cls is not None and instance.built_with is not None and instance.slots is not None
    initializer = instance.cls.member("__init__")
    if isinstance(initializer, Function):
        flow.call(replace(initializer, receiver=instance), instance.built_with)
    elif any(nodes.last_name(each) == "dataclass" for each in instance.cls.node.decorators):
        instance.slots.update(instance.built_with.keywords)
        if isinstance(finisher := instance.cls.member("__post_init__"), Function):
            flow.call(replace(finisher, receiver=instance), Invocation(instance.built_with.site))
