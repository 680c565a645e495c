"""Merges what two paths know about one variable."""

from collections.abc import Sequence

from msgspec.structs import replace

from gpulint.analysis.events import Placement
from gpulint.analysis.marks import SHAPE, derived, without
from gpulint.analysis.sites import Site
from gpulint.analysis.traits import Marks
from gpulint.analysis.values import (
    ELSEWHERE,
    Const,
    Count,
    Device,
    Either,
    Entries,
    Happened,
    Imported,
    Input,
    Instance,
    Items,
    Kind,
    Library,
    Likely,
    Number,
    Rank,
    RankTest,
    Tensor,
    Thing,
    Unwrapped,
    Value,
    Wrapper,
    is_none,
    is_unknown,
    new_slots,
    options_of,
    text_of,
)
from gpulint.knowledge.distributed import Parallel, Scope

_MOST_OPTIONS = 4
_MOST_SAMPLES = 8
_DEEPEST = 3


def weakened(value: Value) -> Value:
    """The value as known on some paths only."""
    if isinstance(value, (Const, Device, Tensor)):
        return replace(value, sure=False) if value.sure else value
    if type(value) is Thing and value.device is not None:
        return replace(value, device=None, handed=None)
    return value


def join_all(values: Sequence[Value]) -> Value:
    if not values:
        return Thing()
    result = values[0]
    for value in values[1:_MOST_SAMPLES] if len(values) <= _MOST_SAMPLES else values[-_MOST_SAMPLES:]:
        result = join(result, value)
    return result


def prefer(likely: Value, fallback: Value, test: Site | None) -> Value:
    """What a multi-GPU run sees, remembering only what a fix or a wrapper rule must know of the other path."""
    if likely is fallback:
        return likely
    wraps_otherwise = isinstance(fallback, Wrapper) and fallback.wrap.context.fallback
    if isinstance(likely, Wrapper) or (wraps_otherwise and not isinstance(likely, Unwrapped)):
        return join(likely, fallback, test)
    if isinstance(likely, Const) and isinstance(likely.value, bool):
        return Likely(likely.value)
    if isinstance(likely, Const) or (
        likely.device is not None and fallback.device is None and not is_unknown(fallback)
    ):
        return weakened(likely)
    return likely


def join(a: Value, b: Value, test: Site | None = None, depth: int = 0) -> Value:
    if a is b:
        return a
    if isinstance(a, (Wrapper, Unwrapped)) or isinstance(b, (Wrapper, Unwrapped)):
        return _join_wrapped(a, b, test)
    if type(a) is type(b) and (same := _join_alike(a, b, test, depth)) is not None:
        return same
    for first, second in ((a, b), (b, a)):
        if (unlike := _join_unlike(first, second)) is not None:
            return unlike
    if all(isinstance(value, (Const, Number, Likely, Count)) or is_unknown(value) for value in (a, b)):
        return derived((a, b))
    options = tuple(dict.fromkeys((*options_of(a), *options_of(b))))
    present_if = next((value.present_if for value in (a, b) if isinstance(value, Either)), None)
    return Either(options, present_if) if len(options) <= _MOST_OPTIONS else derived(options)


def _join_wrapped(a: Value, b: Value, test: Site | None) -> Value:
    for first in (a, b):
        if isinstance(first, Unwrapped):
            return first
    if isinstance(a, Wrapper) and isinstance(b, Wrapper):
        kept = b if a.wrap.kind is Parallel.DATA else a
        only_if = tuple(dict.fromkeys((*a.only_if, *b.only_if)))
        return Wrapper(kept.wrap, only_if, a.alternatives or b.alternatives or a.wrap.site != b.wrap.site)
    wrapper, other = (a, b) if isinstance(a, Wrapper) else (b, a)
    assert isinstance(wrapper, Wrapper)
    if is_none(other):
        return wrapper
    if test is None:
        return replace(wrapper, only_if=wrapper.only_if or (wrapper.wrap.site,), alternatives=True)
    return replace(wrapper, only_if=(*wrapper.only_if, test))


def _join_alike(a: Value, b: Value, test: Site | None, depth: int) -> Value | None:
    if isinstance(a, Const) and isinstance(b, Const):
        return _join_constants(a, b)
    if isinstance(a, Device) and isinstance(b, Device):
        return _join_named_devices(a, b)
    if isinstance(a, Rank) and isinstance(b, Rank):
        return a if a.scope is b.scope else Rank(Scope.UNKNOWN, a.site)
    if isinstance(a, RankTest) and isinstance(b, RankTest):
        scope = a.scope if a.scope is b.scope else Scope.UNKNOWN
        return replace(a, scope=scope, main=a.main if a.main == b.main else None, sure=a.sure and b.sure)
    if isinstance(a, Library) and isinstance(b, Library):
        if a.name == b.name or a.name.startswith("torch.cuda."):
            return a
        return b if b.name.startswith("torch.cuda.") else None
    if isinstance(a, (Imported, Happened, Number, Count)):
        return a
    if isinstance(a, Likely) and isinstance(b, Likely) and a.holds == b.holds:
        return a
    if depth > _DEEPEST:
        return derived((a, b))
    if isinstance(a, Items) and isinstance(b, Items):
        if a.exact and b.exact and len(a.items) == len(b.items):
            return Items([join(x, y, test, depth + 1) for x, y in zip(a.items, b.items, strict=True)], site=a.site)
        return Items([*a.items, *b.items][:_MOST_SAMPLES], exact=False, site=a.site)
    if isinstance(a, Entries) and isinstance(b, Entries):
        slots = new_slots()
        slots.update(a.slots)
        slots.update({key: join(a.slots.get(key, y), y, test, depth + 1) for key, y in b.slots.items()})
        return Entries(slots, [*a.others, *b.others][:_MOST_SAMPLES], a.site)
    return None


def _join_constants(a: Const, b: Const) -> Value | None:
    if a.value == b.value and type(a.value) is type(b.value):
        return a if b.sure else b
    for first, second in ((a, b), (b, a)):
        if (text_of(first) or "").startswith("cuda") and second.value in ("cpu", "mps", None):
            return weakened(first)
    return None


def _join_named_devices(a: Device, b: Device) -> Value:
    if Kind.CPU in (a.kind, b.kind) and a.kind is not b.kind:
        return weakened(b if a.kind is Kind.CPU else a)
    if a.kind is b.kind and (a.index is b.index or (a.number is not None and a.number == b.number)):
        return a if b.sure else b
    for first, second in ((a, b), (b, a)):
        if isinstance(first.index, Rank) and not isinstance(second.index, Rank):
            return first
    return Device(Kind.ELSEWHERE)


def _join_unlike(a: Value, b: Value) -> Value | None:
    if isinstance(a, (Rank, Count)) and (isinstance(b, (Const, Number)) or is_unknown(b)):
        return Rank(Scope.UNKNOWN, a.site) if isinstance(a, Rank) and not isinstance(b, Const) else a
    if isinstance(a, RankTest) and (isinstance(b, (Const, Likely)) or is_unknown(b)):
        return replace(a, sure=a.sure and isinstance(b, (Const, Likely)) and a.cause is None)
    if isinstance(a, Imported) or (isinstance(a, Device) and (is_none(b) or text_of(b) in ("cpu", "mps"))):
        return weakened(a)
    if a.device is None or isinstance(b, (Instance, Items, Entries)):
        return None
    marks = _join_marks(a.marks, b.marks)
    if b.device is None:
        if is_none(b) or (is_unknown(a) and is_unknown(b)):
            return weakened(a) if is_none(b) else derived((a, b))
        if not isinstance(a, Tensor):
            return None
        return Tensor(marks=marks, device=a.device if a.device.kind is Kind.MODEL else ELSEWHERE, sure=False)
    device = _join_locations(a.device, b.device)
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        scalar = a.scalar if a.scalar == b.scalar else None
        stored = a.stored if a.stored == b.stored else None
        return Tensor(scalar, a.sure and b.sure, stored=stored, marks=marks, device=device)
    # An argument that one path computes with is a tensor on both paths if it is one at all.
    handed, other = (a, b) if is_unknown(a) else (b, a)
    if isinstance(handed, Thing) and isinstance(other, Tensor) and other.sure and other.device:
        evidence = handed.handed if handed.device and other.device.source is handed.device.source else Input("")
        return Thing(handed.slots, evidence, marks=marks, device=device)
    return Thing(marks=marks, device=device, handed=Input(""))


def _join_locations(a: Device, b: Device) -> Device:
    if a is b:
        return a
    if a.kind is b.kind and a.number == b.number:
        return replace(a, placements=merged_placements(a, b), source=a.source or b.source)
    if {a.kind, b.kind} == {Kind.INPUT, Kind.MODEL}:
        return a if a.kind is Kind.INPUT else b
    return Device(Kind.ELSEWHERE, placements=merged_placements(a, b), source=a.source or b.source)


def merged_placements(*devices: Device) -> tuple[Placement, ...]:
    return tuple(dict.fromkeys(placement for device in devices for placement in device.placements))[:_MOST_SAMPLES]


def _join_marks(a: Marks, b: Marks) -> Marks:
    """A history holds if either path has it; a shape only if both do."""
    return without(a | b, SHAPE) | (a & b) if a or b else a
