"""Puts a value into words."""

from collections.abc import Iterator
from typing import NamedTuple

from gpulint.analysis.domain.events.devices import placements_of
from gpulint.analysis.domain.evidence import is_tensor
from gpulint.analysis.domain.frames import Function
from gpulint.analysis.domain.models import is_module
from gpulint.analysis.domain.objects import ClassValue, Instance, Partial, Tensor, Unwrapped, Weights, Wrapper, bare
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import (
    Certainty,
    Checkpoint,
    Const,
    Count,
    Device,
    Either,
    Entries,
    Items,
    Kind,
    Likely,
    Number,
    Rank,
    RankTest,
    Registry,
    Value,
    options_of,
)
from gpulint.analysis.domain.variation import CAUSES
from gpulint.diagnostics import Related, Span
from gpulint.libraries.names import last_part
from gpulint.libraries.torch.distributed import RankScope
from gpulint.syntax.sites import Site

_KINDS: dict[type, str] = {
    Count: "number of GPUs or processes",
    Number: "number",
    Device: "device",
    Weights: "state dict",
    Checkpoint: "checkpoint",
    Items: "sequence",
    Entries: "dict",
    Function: "function",
    Partial: "function",
    Registry: "registry",
}
_HISTORIES: dict[Trait, str] = {
    **CAUSES,
    Trait.OWN_DATA: "differs between ranks from here",
    Trait.CUT: "gathered without its gradient",
    Trait.OPTION: "an option",
    Trait.BYPASSED: "computed without the wrapper",
    Trait.FORWARDED: "computed through the wrapper",
    Trait.GATHERED: "gathered into one value for each GPU",
}
_EVERYDAY = ("unknown", "constant", "function", "class", "object", "sequence", "dict", "registry")
_FOLLOWERS = {Kind.INPUT: "wherever the argument is", Kind.MODEL: "wherever the weights are"}


class Belief(NamedTuple):
    span: Span
    expression: str
    kind: str
    device: str | None
    wrapper: str | None
    certainty: Certainty
    origins: tuple[Related, ...]

    @property
    def is_telling(self) -> bool:
        """Whether it says more than a type checker would."""
        return bool(self.device or self.wrapper) or not self.kind.startswith(_EVERYDAY)


def belief_about(site: Site, value: Value, place: Device | None) -> Belief:
    """`place` is where a module was at that moment."""
    device = value if isinstance(value, Device) else place or (value.device if is_tensor(value) else None)
    origins = {Related(where.span, label): None for where, label in _origins(value, device) if where and where != site}
    certainty = min(value.certainty, device.certainty) if device is not None else value.certainty
    return Belief(site.span, site.quote, _kind(value), _device(device), _wrapper(value), certainty, tuple(origins))


def ranks_passing(test: RankTest) -> str:
    if test.main is None:
        return "some ranks"
    first = "each machine's first rank" if test.scope is RankScope.LOCAL else "the main process"
    return first if test.main else f"all but {first}"


def _kind(value: Value) -> str:
    value = bare(value)
    if isinstance(value, Either):
        return " or ".join(dict.fromkeys(map(_kind, value.options)))
    if isinstance(value, Const):
        return f"constant {value.value!r}"
    if isinstance(value, Likely):
        return f"{'true' if value.holds else 'false'} on several GPUs"
    if isinstance(value, Rank):
        return f"{value.scope.value} rank" if value.scope in (RankScope.LOCAL, RankScope.GLOBAL) else "rank"
    if isinstance(value, RankTest):
        return f"true on {ranks_passing(value)}"
    if isinstance(value, ClassValue):
        return f"class {value.cls.name}"
    if isinstance(value, Instance):
        return (
            f"{'module' if value.is_module else 'object'} {value.cls.name if value.cls else last_part(value.library)}"
        )
    return "module" if is_module(value) else "tensor" if is_tensor(value) else _KINDS.get(type(value), "unknown")


def _device(device: Device | None) -> str | None:
    if device is None or device.kind is Kind.ELSEWHERE:
        return None
    if device.kind is Kind.CUDA and device.number is None:
        return (
            "the current GPU"
            if device.index is None
            else "the rank's GPU"
            if isinstance(device.index, Rank)
            else "a GPU"
        )
    return _FOLLOWERS.get(device.kind) or str(device)


def _wrapper(value: Value) -> str | None:
    if isinstance(value, Unwrapped):
        return f"taken out of {value.wrap.strategy.name}"
    if not isinstance(value, Wrapper):
        return None
    return value.wrap.strategy.name + (
        " or another" if value.alternatives else " on some paths" if value.only_if else ""
    )


def _origins(value: Value, device: Device | None) -> Iterator[tuple[Site | None, str]]:
    if isinstance(value, (Wrapper, Unwrapped)):
        yield value.wrap.site, "wrapped here"
    for test in value.only_if if isinstance(value, Wrapper) else ():
        yield test, "decides whether it is wrapped"
    for option in options_of(bare(value)):
        made = option.cls.site if isinstance(option, ClassValue) else getattr(option, "site", None)
        yield made, "guessed from this name" if option.is_guessed else "comes from here"
    for placement in placements_of(device):
        yield placement.site, "placed here"
    if isinstance(value, Tensor) and value.stored is not None:
        yield value.stored.site, "kept as a plain attribute"
    for trait, label in _HISTORIES.items():
        yield from ((mark.site, label) for mark in value.marked(trait)[:1])
