"""Narrows a join to what a multi-GPU run is taken to see. It looks at the options as a set, never at their order."""

from collections.abc import Sequence
from functools import partial, reduce

from msgspec.structs import replace

from gpulint.analysis.domain.joins import join, join_locations, join_marks, sorted_sites
from gpulint.analysis.domain.marks import derived, history
from gpulint.analysis.domain.objects import Instance, Tensor, Unwrapped, Wrapper, bare
from gpulint.analysis.domain.traits import NO_MARKS, Mark, Marks, Trait
from gpulint.analysis.domain.values import (
    ELSEWHERE,
    Certainty,
    Const,
    Count,
    Device,
    Either,
    Entries,
    Happened,
    Imported,
    Input,
    Items,
    Kind,
    Library,
    Likely,
    Number,
    Rank,
    RankTest,
    Slots,
    Thing,
    Value,
    is_none,
    is_same_object,
    is_unknown,
    options_of,
    proved_if,
    text_of,
)
from gpulint.libraries.torch.distributed import RankScope
from gpulint.syntax.sites import Site

_MOST_OPTIONS = 4
_MOST_SAMPLES = 8
_DEEPEST = 3
_PLAIN = frozenset({Const, Number, Likely, Count, Thing})
_OVERRIDING = (Unwrapped, Imported, Happened)
"""What holds on one path is what matters: the others are fallbacks."""


def weakened(value: Value) -> Value:
    """The value as known on some paths only."""
    if isinstance(value, (Const, Device, Tensor)):
        return replace(value, certainty=Certainty.DEFAULT) if value.sure else value
    if type(value) is Thing and value.device is not None:
        return replace(value, device=None, handed=None)
    return value


def one_of(a: Value, b: Value, test: Site | None = None, depth: int = 0) -> Value:
    """What a variable holds after two paths meet. `test` is what chose between them."""
    if a is b:
        return a
    if type(a) in _PLAIN and type(b) in _PLAIN and a.device is None and b.device is None:
        kinds = type(a), type(b)
        if Thing in kinds and Count not in kinds:
            return _unknown((a, b))  # by far the commonest case, and what the general way comes to
    joined = join(a, b)
    if type(joined) is not Either:
        return joined
    narrowed = _narrowed(joined.options, test, depth)
    if type(narrowed) is Either:
        for first, second in ((a, b), (b, a)):
            if type(first) is Either and set(options_of(second)) <= set(first.options):
                return first
    return narrowed


def any_of(values: Sequence[Value]) -> Value:
    if not values:
        return Thing()
    return reduce(one_of, values if len(values) <= _MOST_SAMPLES else [values[0], *values[-_MOST_SAMPLES:]])


def prefer(likely: Value, fallback: Value, test: Site | None) -> Value:
    """What a multi-GPU run sees, remembering only what a fix or a wrapper rule must know of the other path."""
    if likely is fallback:
        return likely
    wraps_otherwise = isinstance(fallback, Wrapper) and fallback.wrap.context.fallback
    if isinstance(likely, Wrapper) or (wraps_otherwise and not isinstance(likely, Unwrapped)):
        return one_of(likely, fallback, test)
    if isinstance(likely, Library):
        return _or_else(likely, [fallback])
    if isinstance(likely, Const) and isinstance(likely.value, bool):
        return Likely(likely.value)
    if isinstance(likely, Const) or (
        likely.device is not None and fallback.device is None and not is_unknown(fallback)
    ):
        return weakened(likely)
    return likely


def _narrowed(options: Sequence[Value], test: Site | None, depth: int) -> Value:
    kinds = set(map(type, options))
    if not kinds.isdisjoint(_OVERRIDING):
        kind = next(each for each in _OVERRIDING if each in kinds)
        return next(each for each in options if type(each) is kind)
    if type(options[0]) is Wrapper:
        return _sometimes_wrapped(options[0], options[1:], test)
    chosen = _tensor(options) if Tensor in kinds or Thing in kinds else None
    if chosen is None and (Thing not in kinds and not kinds.isdisjoint((Const, Device, Library))):
        chosen = _gpu(options)
    if chosen is None and not kinds.isdisjoint((Rank, RankTest, Count)):
        chosen = _rank(options)
    if chosen is not None:
        return chosen
    if kinds <= {Const, Number} and all(map(_is_number, options)):
        may_be_none = any(type(each) is Number and not each.sure for each in options)
        return Number(marks=history(options), certainty=proved_if(not may_be_none))
    if kinds <= _PLAIN:
        return _unknown(options)
    if depth > _DEEPEST:
        return derived(options)
    if Items not in kinds and Entries not in kinds:
        return derived(options) if len(options) > _MOST_OPTIONS else Either(tuple(options))
    lists = [each for each in options if type(each) is Items]
    dicts = [each for each in options if type(each) is Entries]
    kept = [each for each in options if not isinstance(each, (Items, Entries))]
    kept += [_merged_items(lists, test, depth + 1)] if len(lists) > 1 else lists
    kept += [_merged_entries(dicts, test, depth + 1)] if len(dicts) > 1 else dicts
    if len(kept) > _MOST_OPTIONS:
        return derived(kept)
    return Either(tuple(kept)) if len(kept) > 1 else kept[0]


def _is_number(value: Value) -> bool:
    return value.sure and type(getattr(value, "value", 0)) in (int, float)


def _sometimes_wrapped(wrapper: Wrapper, others: Sequence[Value], test: Site | None) -> Value:
    others = [each for each in others if not is_none(each)]
    if not others:
        return wrapper
    if test is None:
        return replace(wrapper, only_if=wrapper.only_if or (wrapper.wrap.site,), alternatives=True)
    # What unseen code made of the model may be a wrapper of another strategy, and so may an object that holds it.
    models = options_of(bare(wrapper))
    is_replaced = any(is_unknown(each) and not any(is_same_object(each, model) for model in models) for each in others)
    is_replaced |= any(isinstance(each, Instance) and each not in models for each in others)
    only_if = sorted_sites(*wrapper.only_if, test)
    return replace(wrapper, only_if=only_if, alternatives=wrapper.alternatives or is_replaced)


def _gpu(options: Sequence[Value]) -> Value | None:
    """A GPU, where the other paths fall back on the CPU."""
    rest = [each for each in options if not _means_cpu(each)]
    if rest and all(isinstance(each, Device) for each in rest):
        if len(rest) == 1:
            return weakened(rest[0])
        own = [each for each in rest if isinstance(each, Device) and isinstance(each.index, Rank)]
        return own[0] if len(own) == 1 else Device(Kind.ELSEWHERE)
    if len(rest) == 1 and (text_of(rest[0]) or "").startswith("cuda"):
        return weakened(rest[0])
    if all(isinstance(each, Library) for each in options):
        chosen = next((each for each in options if isinstance(each, Library) and "torch.cuda." in each.name), None)
        return _or_else(chosen, options) if chosen else None
    return None


def _or_else(chosen: Library, options: Sequence[Value]) -> Library:
    named = (name for each in options for name in ((each.name, *each.others) if isinstance(each, Library) else "?"))
    return replace(chosen, others=chosen.others.union(named) - {chosen.name})


def _means_cpu(value: Value) -> bool:
    return is_none(value) or text_of(value) in ("cpu", "mps") or (isinstance(value, Device) and value.kind is Kind.CPU)


def _rank(options: Sequence[Value]) -> Value | None:
    """A rank, a count or a rank test, where the other paths give what a single process would have."""
    rest = [each for each in options if not isinstance(each, (Const, Number, Likely)) and not is_unknown(each)]
    if len(rest) != 1:
        return None
    found, is_known = rest[0], all(each in rest or isinstance(each, (Const, Likely)) for each in options)
    if isinstance(found, Rank):
        return found if is_known else replace(found, scope=RankScope.UNKNOWN)
    if isinstance(found, RankTest):
        return replace(found, always_splits=found.always_splits and is_known and found.cause is None)
    return found if isinstance(found, Count) else None


def _tensor(options: Sequence[Value]) -> Value | None:
    placed = [each for each in options if each.device is not None]
    if not placed or any(isinstance(each, (Instance, Items, Entries)) for each in options):
        return None
    others = [each for each in options if each.device is None and not is_none(each)]
    tensor = next((each for each in placed if isinstance(each, Tensor)), None)
    marks = reduce(join_marks, [each.marks for each in (*placed, *others)]) | _placeholders(others)
    device = reduce(join_locations, [each.device for each in placed if each.device is not None])
    if others:
        if tensor is None:
            return None
        return Tensor(
            marks=marks, device=device if device.kind is Kind.MODEL else ELSEWHERE, certainty=Certainty.DEFAULT
        )
    result = placed[0] if len(placed) == 1 else Thing(marks=marks, device=device, handed=Input(""))
    handed = placed[-1]
    if len(placed) == 2 and tensor is not None and tensor.sure and isinstance(handed, Thing):
        # An argument that one path computes with is a tensor on both paths if it is one at all.
        is_computed_from = tensor.device and handed.device and tensor.device.source is handed.device.source
        result = Thing(handed.slots, handed.handed if is_computed_from else Input(""), marks=marks, device=device)
    return result if len(placed) == len(options) else weakened(result)


def _unknown(options: Sequence[Value]) -> Thing:
    unknown = [each for each in options if isinstance(each, Thing)]
    slots = unknown[0].slots if len(unknown) == len(options) else None
    return Thing(
        slots if all(each.slots is slots for each in unknown) else None,
        from_outside=bool(unknown) and all(each.from_outside for each in unknown),
        marks=history(options) | (_placeholders(options) if any(each.marks for each in unknown) else NO_MARKS),
    )


def _placeholders(options: Sequence[Value]) -> Marks:
    return frozenset(Mark(Trait.PLACEHOLDER, each.site) for each in options if isinstance(each, Const) and each.site)


def _merged_items(lists: list[Items], test: Site | None, depth: int) -> Items:
    if all(each.exact and len(each.items) == len(lists[0].items) for each in lists):
        columns = zip(*(each.items for each in lists), strict=True)
        return Items(
            [reduce(partial(one_of, test=test, depth=depth), column) for column in columns], site=lists[0].site
        )
    return Items([item for each in lists for item in each.items][:_MOST_SAMPLES], exact=False, site=lists[0].site)


def _merged_entries(dicts: list[Entries], test: Site | None, depth: int) -> Entries:
    slots = Slots[str].made_at()
    for entries in dicts:
        slots.update({key: one_of(slots.get(key, item), item, test, depth) for key, item in entries.slots.items()})
    return Entries(slots, [item for each in dicts for item in each.others][:_MOST_SAMPLES], dicts[0].site)
