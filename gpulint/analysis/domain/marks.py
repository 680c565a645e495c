"""Carries a value's history through the operations that compute with it."""

from collections.abc import Collection, Iterable

from msgspec.structs import replace

from gpulint.analysis.domain.objects import Instance, Tensor
from gpulint.analysis.domain.traits import NO_MARKS, Mark, Marks, Trait
from gpulint.analysis.domain.values import (
    Const,
    Device,
    Either,
    Entries,
    Items,
    Number,
    Rank,
    RankTest,
    Slots,
    Thing,
    Value,
    contents_of,
    options_of,
)

SHAPE = frozenset(
    {
        Trait.GATHERED,
        Trait.SCATTERED,
        Trait.PADDED,
        Trait.SQUEEZED,
        Trait.RNN_STATE,
        Trait.BATCH,
        Trait.UNPACKED,
        Trait.OWN_MASK,
        Trait.UNEVEN,
        Trait.EMPTY_ELSEWHERE,
        Trait.SHARES_SHUFFLE,
        Trait.OPTION_TEXT,
        Trait.PLACEHOLDER,
    }
)
GRAPH = frozenset({Trait.BYPASSED, Trait.FORWARDED, Trait.CUT})
PER_RANK = frozenset({Trait.OWN_DATA, Trait.CLOCK, Trait.OWN_CHANCE, Trait.ONE_SIDED})
"""What makes a value differ between ranks, until a collective makes it equal again."""

_MOST_MARKS = 24
_DEEPEST = 3
_WITHOUT_PARTS = frozenset({Thing, Const, Number, Tensor, Instance})
"""Most values are of these types, and testing each for parts would dominate `history`."""


def without(marks: Marks, traits: Collection[Trait]) -> Marks:
    return frozenset(mark for mark in marks if mark.trait not in traits) if marks else marks


def as_text(marks: Marks, layout: str | None = None) -> Marks:
    return (
        frozenset(Mark(Trait.TIMESTAMP, mark.site, layout) if mark.trait is Trait.CLOCK else mark for mark in marks)
        if marks
        else marks
    )


def history(values: Iterable[Value], depth: int = 0) -> Marks:
    """The marks of anything computed from `values` in an unknown way."""
    marks = NO_MARKS
    for value in values:
        if value.marks and len(marks) < _MOST_MARKS:
            marks |= value.marks
        if type(value) in _WITHOUT_PARTS:
            continue
        if type(value) is Device and value.index is not None:
            value = value.index
            marks |= value.marks
        if isinstance(value, (Rank, RankTest)):
            marks |= {Mark(Trait.RANKED, value.site)}
        elif depth < _DEEPEST and (inner := contents_of(value) or options_of(value)) != (value,):
            marks |= history(inner, depth + 1)
    return without(marks, SHAPE) if marks else marks


def derived(values: Iterable[Value]) -> Thing:
    return Thing(marks=history(values))


def remarked(value: Value, add: Marks = NO_MARKS, drop: Collection[Trait] = (), depth: int = 0) -> Value:
    """A copy of a value with other marks. A container's contents are marked instead of itself."""
    if type(value) is Instance or depth > _DEEPEST:
        return value
    if type(value) is Items:
        items = [remarked(item, add, drop, depth + 1) for item in value.items]
        return replace(value, items=items) if items != value.items else value
    if type(value) is Entries:
        slots = Slots[str].made_at(value.slots.born)
        slots.update({key: remarked(item, add, drop, depth + 1) for key, item in value.slots.items()})
        others = [remarked(item, add, drop, depth + 1) for item in value.others]
        return replace(value, slots=slots, others=others) if (slots, others) != (value.slots, value.others) else value
    if type(value) is Either:
        value = replace(value, options=tuple(remarked(each, add, drop, depth + 1) for each in value.options))
    marks = without(value.marks, drop) | add
    return value if marks == value.marks else replace(value, marks=marks)
