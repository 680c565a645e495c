"""What running a function may do, itself or through the functions that it calls."""

from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from gpulint.libraries import accelerate, deepspeed, fsdp, transformers
from gpulint.libraries.names import last_part
from gpulint.libraries.python import FILE_WRITERS
from gpulint.libraries.strategies import WRAPPERS
from gpulint.libraries.torch.cuda import DEVICE_SETTERS, MASK_VARIABLE, MESH_MAKERS
from gpulint.libraries.torch.distributed import COLLECTIVES, DIFFERENTIABLE_COLLECTIVES
from gpulint.libraries.torch.tensors import FACTORIES, LEGACY_DTYPES
from gpulint.semantic.hierarchy import Class, Hierarchy
from gpulint.semantic.remembering import remembered
from gpulint.semantic.scopes import uses_of
from gpulint.semantic.uses import Uses
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


class Effect(Enum):
    WRAPS = auto()
    JOINS_GROUP = auto()
    SETS_MASK = auto()
    COMMUNICATES = auto()
    SELECTS_DEVICE = auto()
    PLACES = auto()
    """Makes a tensor, or names a GPU."""
    RUNS_BACKWARD = auto()
    STEPS = auto()
    SAVES = auto()

    __hash__ = object.__hash__


Effects = frozenset[Effect]
STARTS_RUN: Effects = frozenset({Effect.WRAPS, Effect.JOINS_GROUP, Effect.SETS_MASK})

_TORCH_COLLECTIVES = {*COLLECTIVES, "new_group", "consolidate_state_dict"} - {"gather", "scatter", "reduce"}
_BY_LAST_NAME = {
    **dict.fromkeys([*map(last_part, WRAPPERS), *accelerate.PREPARERS], Effect.WRAPS),
    **dict.fromkeys(["init_process_group", *map(last_part, deepspeed.GROUP_STARTERS)], Effect.JOINS_GROUP),
    **dict.fromkeys(
        [*_TORCH_COLLECTIVES, *accelerate.ACCELERATOR_COLLECTIVES.keys() - {"gather"}], Effect.COMMUNICATES
    ),
    **dict.fromkeys(map(last_part, DEVICE_SETTERS | accelerate.STATES), Effect.SELECTS_DEVICE),
    **dict.fromkeys(("full_tensor", fsdp.GATHERER, last_part(deepspeed.GATHERER)), Effect.COMMUNICATES),
    **dict.fromkeys(("Trainer", "Fabric"), Effect.SELECTS_DEVICE),
    **dict.fromkeys(("backward", "manual_backward"), Effect.RUNS_BACKWARD),
    "step": Effect.STEPS,
    transformers.SAVER: Effect.SAVES,
}
_BY_FULL_NAME = {
    **dict.fromkeys([f"torch.distributed.{name}" for name in COLLECTIVES], Effect.COMMUNICATES),
    **dict.fromkeys([f"torch.distributed.nn.{name}" for name in DIFFERENTIABLE_COLLECTIVES], Effect.COMMUNICATES),
    **dict.fromkeys(accelerate.COLLECTIVE_FUNCTIONS, Effect.COMMUNICATES),
    **dict.fromkeys([f"torch.{name}" for name in (*FACTORIES, *LEGACY_DTYPES, "Tensor", "from_numpy")], Effect.PLACES),
    **dict.fromkeys(FILE_WRITERS, Effect.SAVES),
    **dict.fromkeys([*fsdp.IN_PLACE, deepspeed.INITIALIZE], Effect.WRAPS),
    **dict.fromkeys([*fsdp.CHECKPOINTERS, *fsdp.STATE_GETTERS, *fsdp.STATE_SETTERS], Effect.COMMUNICATES),
    **dict.fromkeys(MESH_MAKERS, Effect.JOINS_GROUP),
    "torch.cuda.device": Effect.SELECTS_DEVICE,
}


@remembered(8192)
def own_effects(uses: Uses) -> Effects:
    """Those of the library calls that the code makes itself."""
    found = {_BY_LAST_NAME[name] for name in uses.called & _BY_LAST_NAME.keys()}
    found.update(_BY_FULL_NAME[name] for name in uses.calls & _BY_FULL_NAME.keys())
    if MASK_VARIABLE in uses.strings or MASK_VARIABLE in uses.words:
        found.add(Effect.SETS_MASK)
    if not uses.calls.isdisjoint(MESH_MAKERS) and ("cuda" in uses.strings or "cpu" not in uses.strings):
        found.add(Effect.SELECTS_DEVICE)
    if deepspeed.INITIALIZE in uses.calls:
        found.update((Effect.JOINS_GROUP, Effect.SELECTS_DEVICE))
    if uses.names_cuda:
        found.add(Effect.PLACES)
    return frozenset(found)


class Callee(NamedTuple):
    site: Site
    cls: Class | None = None
    """The class of `self`, which decides what `self.method()` means."""


class CallGraph:
    def __init__(self, hierarchy: Hierarchy) -> None:
        self._hierarchy = hierarchy
        self._direct: dict[Callee, tuple[Effects, list[Callee]]] = {}
        self._effects: dict[Callee, Effects] = {}

    def effects(self, function: Callee) -> Effects:
        """Whatever the depth of the calls, and whether or not they recurse."""
        if function not in self._effects:
            callers: dict[Callee, list[Callee]] = {function: []}
            found: dict[Callee, Effects] = {}
            pending = [function]
            while pending:
                current = pending.pop()
                known = self._effects.get(current)
                found[current], callees = self._step(current) if known is None else (known, [])
                for callee in callees:
                    pending += [callee] if callee not in callers else []
                    callers.setdefault(callee, []).append(current)
            self._effects.update(_spread(found, callers))
        return self._effects[function]

    def callees(self, function: Callee) -> list[Callee]:
        return self._step(function)[1]

    def _step(self, function: Callee) -> tuple[Effects, list[Callee]]:
        if function not in self._direct:
            uses = uses_of(function.site)
            effects, callees = set(own_effects(uses)), []
            for call in uses.spelled_calls:
                for found in self._targets(function, call):
                    if isinstance(found, Effect):
                        effects.add(found)
                    else:
                        callees.append(found)
            self._direct[function] = frozenset(effects), callees
        return self._direct[function]

    def _targets(self, caller: Callee, call: str) -> Iterator[Callee | Effect]:
        head, _, rest = call.partition(".")
        if last_part(call) in self._hierarchy.wrapper_classes:
            yield Effect.WRAPS
        elif head in ("self", "cls", "super"):
            yield from _methods(caller, rest or "forward", skips_own=head == "super")
        elif head != "?":
            found = self._hierarchy.names.resolve(caller.site.module, call)
            if isinstance(found, str):  # perhaps one that a module of the project passes on under another name
                yield from filter(None, [_BY_FULL_NAME.get(found) or _BY_LAST_NAME.get(last_part(found))])
            elif found is not None and isinstance(found.node, nodes.FunctionDef):
                yield Callee(found)
            elif found is not None and isinstance(found.node, nodes.ClassDef):
                cls = self._hierarchy.class_at(found)
                if cls.strategy is not None:
                    yield Effect.WRAPS
                elif not cls.is_module and (initializer := cls.method("__init__")):
                    yield Callee(initializer, cls)


def _methods(caller: Callee, name: str, skips_own: bool) -> Iterator[Callee]:
    cls = caller.cls
    if cls is not None:
        owner = next((each for each in cls.ancestry if each.site.holds(caller.site)), None) if skips_own else None
        if (method := cls.method(name, after=owner)) is not None:
            yield Callee(method, cls)


def _spread(found: dict[Callee, Effects], callers: dict[Callee, list[Callee]]) -> dict[Callee, Effects]:
    """Passes effects up to callers until nothing changes."""
    pending = [function for function, effects in found.items() if effects]
    while pending:
        function = pending.pop()
        for caller in callers[function]:
            if not found[function] <= found[caller]:
                found[caller] |= found[function]
                pending.append(caller)
    return found
