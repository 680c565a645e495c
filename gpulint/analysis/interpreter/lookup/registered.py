"""Looks classes and functions up in registries."""

from gpulint.analysis.domain.objects import Invocation
from gpulint.analysis.domain.preference import any_of
from gpulint.analysis.domain.values import Entries, Registry, Thing, Value, text_of
from gpulint.analysis.interpreter.lookup.symbols import global_value
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.semantic.registries import is_filed_in, registered_in
from gpulint.semantic.resolution import Global
from gpulint.syntax import nodes

_MOST_CANDIDATES = 4
"""With more, only an option's default is known to be among the choices."""


def as_registry(flow: Flow, statement: nodes.Assign) -> Registry | None:
    target = statement.targets[0]
    if flow.frame.function is not None or not isinstance(target, nodes.Name):
        return None
    place = Global(flow.module, target.id)
    entries = registered_in(flow.program.names, place, statement.value)
    return Registry(place, entries) if entries else None


def entry_of(flow: Flow, registry: Registry, key: Value | None) -> Value:
    text = text_of(key)
    is_open = key is None or text is None or not key.sure
    named = [each for each in registry.entries if each.key == text]
    entries = registry.entries if is_open and len(registry.entries) <= _MOST_CANDIDATES else named
    found: list[Value] = [Thing()] if is_open and entries is named else []
    for entry in entries[:_MOST_CANDIDATES]:
        namespace = flow.program.namespace_at(entry.path)
        if namespace is not None and is_filed_in(flow.program.names, entry, registry.target):
            found.append(global_value(flow, namespace, entry.name) or Thing())
    return any_of(found)


def overwrite(registry: Registry, key: Value) -> None:
    if key.sure and (text := text_of(key)) is not None:
        registry.entries = [each for each in registry.entries if each.key != text]


def registry_method(flow: Flow, registry: Registry, name: str, call: Invocation) -> Value:
    given = call.get(0)
    if name == "get":
        return entry_of(flow, registry, given)
    if name == "build" and isinstance(given, Entries) and "type" in given.slots:
        settings = {key: value for key, value in given.slots.items() if key != "type"}
        return flow.call(entry_of(flow, registry, given.slots["type"]), Invocation(call.site, [], settings, open=True))
    return Thing()
