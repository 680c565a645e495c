"""What the values of modules tell: their parts, their weights and where they are."""

from collections.abc import Iterator

from gpulint.analysis.domain.objects import Instance, bare
from gpulint.analysis.domain.values import ELSEWHERE, Const, Device, Status, Thing, Value, is_surely_true, options_of
from gpulint.libraries.torch import layers

_DEEPEST = 8


def parts_of(module: Instance) -> Iterator[Instance]:
    """The modules registered directly on a module."""
    for value in [*module.fields.values(), *module.children]:
        yield from (each for each in options_of(value) if isinstance(each, Instance) and each.is_module)


def adopt(parent: Instance, value: Value) -> None:
    for child in options_of(bare(value)):
        if type(child) is Instance and child.is_module and child.parent is None and child is not parent:
            child.parent = parent


def _inherited(module: Value | None, which: Status) -> Value | None:
    for _ in range(_DEEPEST):
        if not isinstance(module, Thing):
            break
        if (found := module.status(which)) is not None:
            return found
        module = module.parent if type(module) is Instance else None
    return None


def place_of(module: Value | None) -> Device | None:
    """Where a module was last put, itself or as a part of another. None if it never was."""
    found = _inherited(module, Status.PLACE)
    return found if found is None or isinstance(found, Device) else ELSEWHERE


def may_be_frozen(module: Value) -> bool:
    flag = _inherited(module, Status.FROZEN)
    return flag is not None and not (isinstance(flag, Const) and flag.value is False)


def is_module(value: Value | None) -> bool:
    """Whether the code shows it to be a torch module."""
    inner = bare(value) if value is not None else None
    if inner is not value:
        return True
    options = options_of(inner) if inner is not None else ()
    return any(
        each.is_module if isinstance(each, Instance) else each.status(Status.IS_MODULE) is not None
        for each in options
        if isinstance(each, Thing)
    )


def is_switched_on(layer: Instance, position: int | None, name: str) -> bool:
    """Whether a flag of the layer's constructor is sure to have kept its default, True."""
    built = layer.built_with
    flag = built.get(position, name) if built else None
    return not (built and built.open) if flag is None else is_surely_true(flag)


def has_own_weights(layer: Instance) -> bool:
    switch = layers.WEIGHT_SWITCHES.get(layer.layer)
    return layer.layer in layers.TRAINABLE and (switch is None or is_switched_on(layer, *switch))


def keeps_statistics(layer: Instance) -> bool:
    return layer.layer in layers.RUNNING_STATISTICS and is_switched_on(layer, *layers.STATISTICS_SWITCH)


def holds_tensors(layer: Instance) -> bool:
    """A layer with neither weights nor buffers works on any device."""
    return has_own_weights(layer) or keeps_statistics(layer)


def is_stateless(layer: Value) -> bool:
    """Whatever the values of its constructor's arguments."""
    if not isinstance(layer, Instance) or layer.cls is not None or (built := layer.built_with) is None:
        return False
    may_weigh = built.open or bool(built.arguments) or any(each.endswith("weight") for each in built.keywords)
    return layer.layer in layers.STATELESS or (layer.layer in layers.WEIGHTED_LOSSES and not may_weigh)
