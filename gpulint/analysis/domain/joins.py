"""The least value that covers two others. It is commutative, associative and idempotent, and prefers nothing.

Values of one family merge into one. Others stand side by side in an `Either`, which `preference` then narrows.
"""

from msgspec.structs import replace

from gpulint.analysis.domain.frames import Function
from gpulint.analysis.domain.marks import SHAPE, without
from gpulint.analysis.domain.objects import ClassValue, Instance, Tensor, Unwrapped, Wrapper
from gpulint.analysis.domain.traits import Marks, Trait
from gpulint.analysis.domain.values import (
    ELSEWHERE,
    Const,
    Count,
    Device,
    Either,
    Entries,
    Input,
    Items,
    Kind,
    Library,
    Likely,
    Number,
    Occurrence,
    Rank,
    RankTest,
    Thing,
    Value,
    options_of,
)
from gpulint.libraries.torch.distributed import RankScope
from gpulint.syntax.sites import Site

_MOST_PLACEMENTS = 8
_SOME_GPU = Thing()
_NEED_BOTH_PATHS = SHAPE - {Trait.PLACEHOLDER}
_ORDER = (Wrapper, Unwrapped, Instance, ClassValue, Function, Library, Tensor, Items, Entries, Thing)
_POSITIONS: dict[type, int] = {kind: position for position, kind in enumerate(_ORDER)}


def join(a: Value, b: Value) -> Value:
    if a is b:
        return a
    if type(a) is not Either and type(b) is not Either:
        if type(a) is type(b) and _family(a) == _family(b):
            return _join_alike(a, b)
        return Either((a, b) if position_of(a) <= position_of(b) else (b, a))
    families: dict[object, Value] = {}
    for option in (*options_of(a), *options_of(b)):
        family = _family(option)
        known = families.get(family)
        families[family] = option if known is None or known is option else _join_alike(known, option)
    if len(families) == 1:
        return next(iter(families.values()))
    return Either(tuple(sorted(families.values(), key=position_of)))


def position_of(value: Value) -> tuple[object, ...]:
    """Sorts by kind and then by place in the code, so that the order of two branches decides nothing."""
    site = value.wrap.site if type(value) is Wrapper else getattr(value, "site", None)
    site = value.cls.site if type(value) is ClassValue else site
    return _POSITIONS.get(type(value), len(_ORDER)), site.order if site else (), getattr(value, "name", "")


def _family(value: Value) -> object:
    if type(value) is Const:
        return Const, type(value.value), value.value
    if type(value) is Likely:
        return Likely, value.holds
    if type(value) is Library:
        return Library, value.name, value.others
    if type(value) is Device:
        return Device, value.kind, value.index if value.number is None else value.number
    return type(value) if isinstance(value, (Tensor, Rank, RankTest, Number, Count, Wrapper)) else value


def _join_alike(a: Value, b: Value) -> Value:
    marks, certainty = join_marks(a.marks, b.marks), min(a.certainty, b.certainty)
    if type(a) is Tensor and type(b) is Tensor:
        return Tensor(
            a.scalar if a.scalar == b.scalar else None,
            a.registered and b.registered,
            a.trainable and b.trainable,
            a.stored if a.stored == b.stored else None,
            a.is_buffer and b.is_buffer,
            a.parameter_of if a.parameter_of is b.parameter_of else None,
            marks=marks,
            device=join_locations(a.device or ELSEWHERE, b.device or ELSEWHERE),
            certainty=certainty,
        )
    if type(a) is Wrapper and type(b) is Wrapper:
        wrap = min(
            a.wrap,
            b.wrap,
            key=lambda each: (each.strategy.splits_batch, each.strategy.hooks_model, each.site.order, each.serial),
        )
        alternatives = (
            a.alternatives or b.alternatives or (a.wrap.site, a.wrap.strategy) != (b.wrap.site, b.wrap.strategy)
        )
        return Wrapper(wrap, sorted_sites(*a.only_if, *b.only_if), alternatives, marks=marks, certainty=certainty)
    if type(a) is Device and type(b) is Device:
        return _join_same_device(a, b)
    kept = min(a, b, key=position_of)
    if isinstance(a, (Rank, RankTest)) and isinstance(b, (Rank, RankTest)) and a.scope is not b.scope:
        kept = replace(kept, scope=RankScope.UNKNOWN)
    if type(a) is Rank and type(b) is Rank and a.modulus != b.modulus:
        kept = replace(kept, modulus=None)
    if type(a) is Count and type(b) is Count:
        kept = Count(a.of_gpus and b.of_gpus)
    if type(a) is RankTest and type(b) is RankTest:
        cause = min(
            filter(None, (a.cause, b.cause)), key=lambda mark: (mark.site.order, mark.trait.value), default=None
        )
        main = a.main if a.main == b.main else None
        kept = replace(kept, main=main, always_splits=a.always_splits and b.always_splits, cause=cause)
        kept = replace(kept, main_may_follow=a.main_may_follow or b.main_may_follow)
        kept = replace(kept, passed_by=a.passed_by if a.passed_by == b.passed_by else None)
    return replace(kept, marks=marks, certainty=certainty)


def sorted_sites(*sites: Site) -> tuple[Site, ...]:
    return tuple(sorted(set(sites), key=lambda site: site.order))


def join_locations(a: Device, b: Device) -> Device:
    """Where a tensor is, if it is on one of two devices."""
    if a is b:
        return a
    follow_model = {a.kind, b.kind} == {Kind.INPUT, Kind.MODEL}
    if (a.kind is not b.kind and not follow_model) or a.number != b.number or a.kind is Kind.ELSEWHERE:
        return Device(Kind.ELSEWHERE, placements=merged_placements(a, b), source=_first_input(a.source, b.source))
    joined = _join_same_device(a, b)
    return joined if a.index is b.index or a.number is not None else replace(joined, index=_SOME_GPU)


def _join_same_device(a: Device, b: Device) -> Device:
    kept = min(a, b, key=lambda each: (each.kind is not Kind.INPUT, each.site.order if each.site else ()))
    return replace(
        kept,
        site=min(a, b, key=lambda each: each.site.order if each.site else ()).site,
        placements=merged_placements(a, b),
        source=_first_input(a.source, b.source),
        part=_first_input(a.part, b.part),
        is_source=a.is_source and b.is_source and a.source is b.source,
        borrowed=a.borrowed and b.borrowed,
        marks=a.marks | b.marks,
        certainty=min(a.certainty, b.certainty),
    )


def _first_input(a: Input | None, b: Input | None) -> Input | None:
    return b if a is None or (b is not None and b.serial < a.serial) else a


def merged_placements(*devices: Device) -> tuple[Occurrence, ...]:
    found = {placement for device in devices for placement in device.placements}
    return tuple(sorted(found, key=lambda placement: placement.serial)[:_MOST_PLACEMENTS]) if found else ()


def join_marks(a: Marks, b: Marks) -> Marks:
    """A history holds if either path has it; a shape only if both do."""
    return without(a | b, _NEED_BOTH_PATHS) | (a & b) if a or b else a
