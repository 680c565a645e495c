"""What happens to models whose weights are divided among the ranks."""

from collections.abc import Iterator
from enum import Enum, auto

from msgspec import field

from gpulint.analysis.domain.events.base import Event
from gpulint.analysis.domain.events.devices import LayerCall
from gpulint.analysis.domain.objects import Instance, Invocation, Tensor, Weights, Wrap, bare
from gpulint.analysis.domain.values import Const, Route, Thing, Value, contents_of, next_serial, options_of

_DEEPEST = 8


class Shards(Weights):
    """A `state_dict()` that holds only this rank's part of each weight."""

    wrap: Wrap
    route: Route
    taken_at: int = field(default_factory=next_serial)


class Block(Enum):
    """What a `with` block does to sharded weights."""

    GATHERS = auto()
    PARTITIONS = auto()
    """ZeRO-3 divides the weights of the modules that are built in it."""
    SETS_STATE_TYPE = auto()


class BlockOpened(Event):
    block: Block
    call: Invocation


class Use(Enum):
    CLIP = auto()
    LOAD = auto()
    SAVE_PRETRAINED = auto()


class ShardsUsed(Event):
    """Code that expects whole weights is given a sharded model."""

    wrap: Wrap
    use: Use
    call: Invocation


class MethodCalled(Event):
    """A method of an FSDP2 model runs without the hooks that gather its weights."""

    wrap: Wrap
    name: str
    layers: list[LayerCall]


class Emptied(Event):
    """`to_empty`"""

    model: Instance
    modules: list[Instance]


def is_same_model(a: Value, b: Value) -> bool:
    """A function's parameter is a copy of its argument, with the same slots."""
    return any(
        isinstance(x, Thing) and isinstance(y, Thing) and (x is y or (x.slots is not None and x.slots is y.slots))
        for x in options_of(bare(a))
        for y in options_of(bare(b))
    )


def holders_of(module: Value) -> Iterator[Value]:
    """A module, its parent, and so on."""
    current: Value | None = bare(module)
    for _ in range(_DEEPEST):
        if current is None:
            break
        yield current
        current = current.parent if isinstance(current, Instance) else None


def is_within(part: Value, model: Value) -> bool:
    return any(is_same_model(each, model) for each in holders_of(part))


def is_optimizer(value: Value) -> bool:
    library = value.library if isinstance(value, Instance) else ""
    return library.startswith("torch.optim.") and ".lr_scheduler." not in library and ".swa_utils." not in library


def owners_of(parameters: Value | None, depth: int = 0) -> list[Thing]:
    """The modules whose `parameters()` are in a list, or in an optimizer's groups."""
    if isinstance(parameters, Tensor):
        return [parameters.parameter_of] if parameters.parameter_of is not None else []
    if parameters is None or depth > 3:
        return []
    parts = [each for each in contents_of(parameters) or options_of(parameters) if each is not parameters]
    return [owner for each in parts for owner in owners_of(each, depth + 1)]


def flag_of(call: Invocation, name: str, default: bool, position: int | None = None) -> bool | None:
    """None if the code does not show it."""
    given = call.get(position, name)
    if given is None:
        return None if call.open else default
    return bool(given.value) if isinstance(given, Const) and given.sure else None
