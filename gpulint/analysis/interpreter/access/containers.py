"""Lists, tuples and dicts: reading, changing and iterating over them."""

from msgspec.structs import replace

from gpulint.analysis.domain.evidence import item_of
from gpulint.analysis.domain.marks import derived, history, remarked, without
from gpulint.analysis.domain.objects import Instance, Invocation, Tensor, Wrapper, bare
from gpulint.analysis.domain.preference import any_of, one_of
from gpulint.analysis.domain.traits import Mark, Trait
from gpulint.analysis.domain.values import (
    Const,
    Either,
    Entries,
    Items,
    Number,
    Slots,
    Status,
    Thing,
    Value,
    contents_of,
    integer_of,
    is_unknown,
    options_of,
    text_of,
)
from gpulint.analysis.interpreter.pytorch.operations import like
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries.torch.data import LOADER
from gpulint.semantic.scopes import uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_MOST_SAMPLES = 16
_MOST_UNROLLED = 4


def key_of(value: Value) -> str | None:
    return str(value.value) if type(value) is Const and value.sure else None


def element_of(value: Value) -> Value:
    """What a loop over the value gets."""
    if type(value) is Items:
        return sample(value.items)
    if type(value) is Entries:
        return Thing()
    if type(value) is Tensor:
        return like(value, None)
    if type(value) is Either:
        elements = [element_of(option) for option in value.options]
        batches = frozenset(mark for element in elements for mark in element.marked(Trait.BATCH))
        return remarked(any_of(elements), add=batches)
    if type(value) is Instance:
        if value.library == LOADER and value.site is not None:
            return Thing(marks=value.marks | {Mark(Trait.BATCH, value.site, value)})
        return sample(value.children)
    return item_of(value, history([value]))


def sample(values: list[Value]) -> Value:
    """Any one of the values."""
    if len(values) > 1 and all(type(value) is Const and type(value.value) in (int, float) for value in values):
        return Number(marks=history(values))
    kinds = {(value.cls, value.library) if type(value) is Instance else value: value for value in values}
    if len(kinds) < len(values) and any(type(v) is Instance and v.status(Status.PLACE) for v in values):
        return Thing()  # alike layers on different GPUs: none can stand for the rest
    return any_of(list(kinds.values()))


def unpack(value: Value, count: int, starred: bool) -> list[Value]:
    if isinstance(value, Items) and value.exact and len(value.items) == count and not starred:
        return value.items
    if isinstance(value, Either):
        return [any_of(each) for each in zip(*(unpack(o, count, starred) for o in value.options), strict=True)]
    if type(value) is Thing:
        marks = value.marks | {Mark(Trait.UNPACKED, mark.site) for mark in value.marked(Trait.BATCH)}
        parts = [remarked(element_of(value), add=marks) for _ in range(count)]
        return [replace(each, from_outside=True) for each in parts] if value.from_outside else parts
    if isinstance(value, Items) and (value.exact or len(value.items) > 1):
        return [derived([value]) for _ in range(count)]
    return [element_of(value) for _ in range(count)]


def get_item(container: Items | Entries, index: Value) -> Value:
    if isinstance(container, Entries):
        key = key_of(index)
        if key is None:
            return sample(contents_of(container))
        return container.slots.get(key) or Thing(from_outside=True, marks=history(container.others))
    position = integer_of(index) if key_of(index) else None
    if container.exact and position is not None and -len(container.items) <= position < len(container.items):
        return container.items[position]
    return sample(container.items)


def set_item(flow: Flow, container: Items | Entries, index: Value, value: Value) -> None:
    if key_of(index) is None and value.marked(Trait.PREPARED):
        for held in contents_of(container):  # as in a loop that prepares each loader
            if type(held) is Instance and held.library == LOADER:
                held.escaped = True
    _note_who_fills(flow, container)
    if type(container) is Items:
        _add(flow, container, [value], exact=False)
    elif (key := key_of(index)) is not None:
        container.removed.pop(key, None)
        flow.journal.store(container.slots, key, value)
    else:
        for key, held in list(container.slots.items()) if value.device is not None else ():
            if held.device is not None:  # as in a loop that moves each entry
                flow.journal.store(container.slots, key, one_of(held, value))
        put_back_wrapped(flow, container.slots, value)
        if len(container.others) < _MOST_SAMPLES:
            container.others.append(value)


def _note_who_fills(flow: Flow, container: Items | Entries) -> None:
    guard = flow.context.guard
    if guard is not None and not contents_of(container) and not container.marked(Trait.EMPTY_ELSEWHERE):
        container.marks |= {Mark(Trait.EMPTY_ELSEWHERE, guard.site)}
    elif container.marks and (guard is None or not contents_of(container)):  # then all ranks do, or the other arm's
        container.marks = without(container.marks, (Trait.EMPTY_ELSEWHERE,))


def remove_item(flow: Flow, container: Entries, index: Value, written: Site) -> None:
    key = key_of(index)
    _remove(flow, container, [key] if key is not None else listed_names(flow, written) or [])


def _remove(flow: Flow, container: Entries, keys: list[str]) -> None:
    for key in keys:
        if key in container.slots and not flow.context.fallback:
            container.removals += 1
            container.removed[key] = Thing(from_outside=True)
            flow.journal.store(container.slots, key, container.removed[key])


def listed_names(flow: Flow, variable: Site) -> list[str] | None:
    """The strings that a loop's variable goes through, if all of them are known."""
    around = variable.around
    loop = next((each for each in reversed(around) if isinstance(each, nodes.Loop)), None)
    if loop is None or not isinstance(variable.node, nodes.Name) or nodes.dotted(loop.target) != variable.node.id:
        return None
    listed = None if uses_of(variable.at(loop.subject)).calls else flow.evaluate(loop.subject)
    if not isinstance(listed, Items) or not listed.exact:
        return None
    found = [text for each in listed.items if each.sure and (text := text_of(each))]
    return found if len(found) == len(listed.items) else None


def spread_into(call: Invocation, entries: Entries) -> None:
    """For `**entries`. A key that only some paths have removed leaves the call open."""
    for key, value in entries.slots.items():
        if key not in entries.removed or not any(map(is_unknown, options_of(value))):
            call.keywords[key] = value
        elif value is not entries.removed[key]:
            call.open = True


def copy_into(target: Entries, source: Entries) -> None:
    kept = {key: each for key, each in source.slots.items() if each is not source.removed.get(key)}
    target.slots.update(kept)
    target.others += source.others
    target.removed = {key: each for key, each in target.removed.items() if key not in kept}
    target.removed |= {key: each for key, each in source.removed.items() if key in kept}


def put_back_wrapped(flow: Flow, slots: Slots[str], value: Value) -> None:
    """A wrapper that is stored under an unknown key may take its own model's place, as in a loop over the keys."""
    models = options_of(bare(value)) if type(value) is Wrapper else ()
    for key, held in list(slots.items()) if models else ():
        if any(each in models for each in options_of(held)):
            flow.journal.store(slots, key, one_of(held, value))


def _add(flow: Flow, container: Items, values: list[Value], exact: bool) -> None:
    flow.journal.grown.setdefault(container, len(container.items))
    container.exact = container.exact and exact and len(container.items) + len(values) <= _MOST_SAMPLES
    container.items += values[: max(_MOST_SAMPLES - len(container.items), 0)]


def extend(flow: Flow, container: Items, more: Value) -> None:
    is_certain = flow.context.loops == 0 and flow.context.condition is None
    if isinstance(more, Items):
        _add(flow, container, list(more.items), is_certain and more.exact)
    else:
        _add(flow, container, [element_of(more)], exact=False)


def _default_for_absent(keywords: Entries, call: Invocation) -> Value | None:
    """The flag or number in `kwargs.get("name", default)`, where the caller has not passed that name."""
    key, default = key_of(call.first), call.get(1) or Const(None, call.site)
    is_absent = keywords.is_complete and not keywords.others and key is not None and key not in keywords.slots
    return default if is_absent and type(default) is Const and text_of(default) is None else None


def container_method(flow: Flow, container: Items | Entries, name: str, call: Invocation) -> Value:
    first = call.get(0)
    if name == "copy":
        if isinstance(container, Items):
            return container
        twin = replace(container, slots=flow.journal.new_slots(), others=[], removed={})
        copy_into(twin, container)
        return twin
    if isinstance(container, Items):
        if name in ("append", "add", "insert", "extend") and call.arguments:
            extend(flow, container, call.arguments[-1] if name == "extend" else Items([call.arguments[-1]]))
        elif name in ("pop", "remove", "clear", "sort", "reverse"):
            container.exact = False
        return sample(container.items) if name == "pop" else Thing()
    if name in ("get", "pop") and first is not None:
        default = None if flow.frame.in_model else _default_for_absent(container, call)  # a model has other callers
        found = default or get_item(container, first)
        if name == "pop":
            remove_item(flow, container, first, call.site_of(0))
        return found
    if name == "clear":
        _remove(flow, container, list(container.slots))
    if name in ("update", "setdefault"):
        container.is_complete = False
    if name == "setdefault":
        container.removed.pop(key_of(call.first) or "", None)
    if name == "items" and not container.others and 0 < len(container.slots) <= _MOST_UNROLLED:
        return Items([Items([Const(key), value]) for key, value in container.slots.items()])
    if name in ("values", "items"):
        value = sample(contents_of(container))
        return Items([value if name == "values" else Items([Thing(), value])], exact=False)
    if name == "update":
        if first is None or isinstance(first, Entries):
            _note_who_fills(flow, container)
        if first is not None and not isinstance(first, Entries):
            set_item(flow, container, Thing(), derived([first]))
        for value in first.others if isinstance(first, Entries) else ():
            put_back_wrapped(flow, container.slots, value)
        for key, value in {**(first.slots if isinstance(first, Entries) else {}), **call.keywords}.items():
            container.removed.pop(key, None)
            flow.journal.store(container.slots, key, value)
    return Thing()
