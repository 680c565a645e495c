"""Lists, dicts, sets and iterators, and the built-in functions over them."""

from gpulint.libraries.words import words
from gpulint.migrate.tracing.domain.events import Opened
from gpulint.migrate.tracing.domain.flow import Flow, Invocation
from gpulint.migrate.tracing.domain.marks import SetOrder, of_kind, without
from gpulint.migrate.tracing.domain.values import (
    NONE,
    NOTHING,
    REST,
    UNKNOWN,
    Cells,
    Constant,
    Function,
    Kind,
    Object,
    Option,
    Value,
    either,
    marks_in,
    one,
    opaque,
    union,
)
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_LONGEST_UNROLLED = 6
_COLLECTORS = {
    **dict.fromkeys(words("list tuple sorted reversed collections.deque"), Kind.SEQUENCE),
    **dict.fromkeys(words("set frozenset"), Kind.SET),
}
_ITERATORS = words("iter tqdm.tqdm rich.progress.track") | words("cycle islice chain", "itertools.")
_ZIPS = words("zip itertools.izip itertools.zip_longest")
_MAPPINGS = words("dict collections.OrderedDict collections.defaultdict")


def item(container: Object, key: Value) -> Value:
    constant, fields = key.constant, container.fields
    if constant and isinstance(constant.value, int) and constant.value < 0 and REST not in fields:
        return fields.get(len(fields) + constant.value, UNKNOWN)
    if constant and container.kind is Kind.MAPPING:
        found = union([fields.get(constant.value, NOTHING), entry_of_rest(fields, constant.value)])
    elif constant and constant.value in fields:  # a sequence only grows at its end
        found = fields[constant.value]
    elif constant and REST in fields:
        found = fields[REST]
    else:
        found = either(fields.values())
    return found if found.things else UNKNOWN


def part_of(flow: Flow, container: Object, bounds: nodes.Slice, site: Site) -> Value:
    """A slice. Only `[n:]` and `[:n]` are followed exactly."""
    given, fields = bounds.bounds, container.fields
    limit = given[0].value if len(given) == 1 and isinstance(given[0], nodes.Constant) else None
    if not isinstance(limit, int) or container.kind is not Kind.SEQUENCE:
        return flow.bag(container.kind, site, union(fields.values()))
    placed = [value for key, value in fields.items() if key is not REST]
    if REST in fields and limit < 0:
        kept = [] if bounds.has_start else placed
    else:
        kept = placed[limit:] if bounds.has_start else placed[:limit]
    is_open = REST in fields and (bounds.has_start or not 0 <= limit <= len(placed))
    rest: Cells = {REST: fields[REST]} if is_open else {}
    return flow.container(Kind.SEQUENCE, site, {**dict(enumerate(kept)), **rest})


def entry_of_rest(fields: Cells, key: object) -> Value:
    """Options that were copied in all at once keep their names."""
    rest = fields.get(REST, NOTHING)
    named = (
        Option((*each.path, str(key)), each.parsed_at) if isinstance(each, Option) else each for each in rest.things
    )
    return Value(tuple(named), rest.marks)


def rounds_of(iterable: Value) -> list[Value] | None:
    """The elements of a short container that is known in full."""
    (thing, *others) = iterable.things or (None,)
    if (
        others
        or not isinstance(thing, Object)
        or REST in thing.fields
        or not 0 < len(thing.fields) <= _LONGEST_UNROLLED
    ):
        return None
    if thing.kind is Kind.MAPPING:
        return [key_value(key) for key in thing.fields]
    return list(thing.fields.values()) if thing.kind is Kind.SEQUENCE else None


def key_value(key: object) -> Value:
    return one(Constant(key)) if isinstance(key, str | int | float) else UNKNOWN


def lazy_element(flow: Flow, iterable: Value, site: Site) -> Value:
    for loader in iterable.objects(Kind.LOADER):
        flow.emit(Opened, site, loader)
    return flow.element(iterable, site)


def sequence(flow: Flow, site: Site, items: list[Value]) -> Value:
    return flow.container(Kind.SEQUENCE, site, dict(enumerate(items)))


def function(flow: Flow, name: str, call: Invocation) -> Value | None:
    """None if it is no function over containers."""
    site, first = call.site, call.get(0, "iterable")
    sites = [call.site_of(position) or site for position in range(len(call.positional) + 1)]
    if name in _MAPPINGS:
        return _mapping(flow, name, call)
    if name in _COLLECTORS:
        if name in ("list", "tuple") and (not first.things or (first.objects(Kind.SEQUENCE) and rounds_of(first))):
            return sequence(flow, site, rounds_of(first) or [])
        element = flow.draw(first, sites[0]) if first.things else NOTHING
        if name == "sorted" or _COLLECTORS[name] is Kind.SET:
            element = in_order(flow, element)
        return flow.bag(_COLLECTORS[name], site, element)
    if name == "enumerate":
        if (rounds := rounds_of(first)) is not None and len(call.values) == 2:
            pairs = [sequence(flow, site, [one(Constant(index)), each]) for index, each in enumerate(rounds)]
            return sequence(flow, site, pairs)
        return flow.bag(Kind.STREAM, site, sequence(flow, site, [UNKNOWN, lazy_element(flow, first, sites[0])]))
    if name in _ITERATORS | _ZIPS or name in ("map", "filter"):
        return _iterator(flow, name, call, sites)
    if name == "next":
        return union([flow.draw(first, sites[0]), call.get(1)])
    return None


def _iterator(flow: Flow, name: str, call: Invocation, sites: list[Site]) -> Value:
    given = list(zip(call.positional or [call.get(None, "iterable")], sites, strict=False))
    given = given[1:] if name in ("map", "filter") else given if name in _ZIPS or "chain" in name else given[:1]
    elements = [lazy_element(flow, each, site) for each, site in given if each.things]
    others = flow.element(call.others, call.site) if call.others.things else NOTHING
    if name in _ZIPS:
        rest = {REST: others} if others.things else {}
        element = flow.container(Kind.SEQUENCE, call.site, {**dict(enumerate(elements)), **rest})
    elif name == "map":
        element = flow.call(call.get(0), call.with_arguments(*elements))
    else:
        element = union([*elements, others])
    return flow.bag(Kind.STREAM, call.site, element)


def in_order(flow: Flow, value: Value) -> Value:
    flow.trace.sorted_sets.update(each.site for each in of_kind(marks_in(value), SetOrder))
    return Value(value.things, without(value.marks, SetOrder))


def _mapping(flow: Flow, name: str, call: Invocation) -> Value:
    made = Object(Kind.MAPPING, call.site)
    if name.endswith("defaultdict"):
        made.fields[REST] = flow.call(call.get(0), call.with_arguments()) if call.positional else NOTHING
    else:
        update(flow, made, call)
    return one(made)


def as_setting(value: Value) -> Value:
    if not value.all_of(Constant):
        return value
    things = (Constant(each.value, each.site, True) if isinstance(each, Constant) else each for each in value.things)
    return Value(tuple(things), value.marks)


def entries_of(flow: Flow, value: Value, site: Site) -> Cells:
    """What `**value` or `dict(value)` gives."""
    entries: Cells = {}
    for thing in value.things:
        if isinstance(thing, Object) and thing.kind is Kind.MAPPING:
            found = thing.fields
        elif isinstance(thing, Object) and thing.kind in (Kind.SEQUENCE, Kind.STREAM):
            pairs = flow.element(one(thing), site)
            found = {REST: union([item(each, key_value(1)) for each in pairs.objects(Kind.SEQUENCE)] or [pairs])}
        else:
            found = {REST: one(thing, value.marks) if isinstance(thing, Option) else opaque(value.marks)}
        for key, each in found.items():
            entries[key] = union([entries.get(key, NOTHING), each])
    return entries


def update(flow: Flow, mapping: Object, call: Invocation) -> None:
    for given in (call.get(0), call.others):
        for key, value in entries_of(flow, given, call.site).items():
            flow.add(mapping.fields, key, value)
    for key, value in call.named.items():
        flow.add(mapping.fields, key, as_setting(value))


def method(flow: Flow, container: Object, name: str, call: Invocation) -> Value:
    site, fields, itself = call.site, container.fields, one(container)
    if name in ("append", "add", "insert", "appendleft", "setdefault") and call.positional:
        flow.add(fields, REST, call.positional[-1])
        return item(container, call.get(0)) if name == "setdefault" else NONE
    if name == "update" and container.kind is Kind.MAPPING:
        update(flow, container, call)
    elif name in ("extend", "update") and container.kind is not Kind.STREAM:
        flow.add(fields, REST, flow.draw(call.get(0), call.site_of(0) or site))
    elif name in ("items", "values", "keys"):
        return _view(flow, container, name, site)
    elif name in ("get", "pop", "popleft"):
        found = item(container, call.get(0))
        if name != "get" and container.kind is Kind.SEQUENCE:
            flow.add(fields, REST, either(fields.values()))
        return union([found, call.get(1), as_setting(NONE) if name == "get" else NOTHING])
    elif name in ("next", "__next__"):
        return flow.draw(itself, site.at(site.receiver or site.node))
    elif name == "sort":
        in_order(flow, itself)
    elif name in ("copy", "union", "difference", "intersection", "__iter__"):
        return flow.container(container.kind, site, dict(fields))
    return opaque(marks_in(itself, *call.values) if container.kind is not Kind.STREAM else ())


def _view(flow: Flow, mapping: Object, name: str, site: Site) -> Value:
    def entry(key: object, value: Value) -> Value:
        pair = [key_value(key), value]
        return sequence(flow, site, pair) if name == "items" else pair[name == "values"]

    entries = [entry(key, value) for key, value in mapping.fields.items()]
    return flow.bag(Kind.SEQUENCE, site, union(entries)) if REST in mapping.fields else sequence(flow, site, entries)


def partial(call: Invocation) -> Value:
    """Other callables lose the arguments, which the trace treats as unknown anyway."""
    given, named = tuple(call.positional[1:]), tuple(call.named.items())
    things = (
        Function(each.site, each.closure, each.owner, each.receiver, each.given + given, each.given_by_name + named)
        if isinstance(each, Function)
        else each
        for each in call.get(0).things
    )
    return Value(tuple(things))
