"""For GPU305: whether what a program saves is on the CPU."""

from collections.abc import Sequence

from gpulint.analysis.domain.events.files import Saved
from gpulint.analysis.domain.models import is_module, place_of
from gpulint.analysis.domain.objects import Instance, Weights, bare
from gpulint.analysis.domain.values import Entries, Kind, Value, contents_of
from gpulint.analysis.guesses import names
from gpulint.analysis.queries.trace import Trace
from gpulint.semantic.local.bindings import values_of
from gpulint.semantic.local.reaching import assigned_value, binding_of
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import scope_around, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_DEEPEST = 4
_Entry = tuple[str, nodes.Node]
"""A key, which is empty unless it is a constant, and what is written under it."""


def saves_cpu_copy(trace: Trace, saved: Saved) -> bool:
    written = saved.site.node.argument(0, "obj") if isinstance(saved.site.node, nodes.Call) else None
    return written is not None and _is_copied(trace, saved, written, saved.content)


def is_on_cpu(model: Value) -> bool:
    place = place_of(bare(model))
    if place is not None:
        return place.kind is Kind.CPU
    return isinstance(model, Instance) and model.is_module and not (model.generic or model.escaped or model.parent)


def is_model_on_gpu(value: Value) -> bool:
    place = place_of(bare(value)) if is_module(bare(value)) else None
    return place is not None and place.kind is Kind.CUDA


def _is_copied(
    trace: Trace, saved: Saved, written: nodes.Node, value: Value | None, added: Sequence[_Entry] = (), depth: int = 0
) -> bool:
    """As in `to_host(state)` and `tree_map(lambda t: t.cpu(), state)`, or a dict whose states all go that way."""
    if depth > _DEEPEST:
        return False
    if isinstance(written, nodes.Name):
        given, added = _held_by(saved, written), [*_added_to(saved, written), *added]
        return bool(given) and all(_is_copied(trace, saved, each, value, added, depth + 1) for each in given)
    slots: dict[str, Value] = dict(value.slots) if isinstance(value, Entries) else {}
    shown: list[_Entry] = []
    if isinstance(written, nodes.DictDisplay):
        shown = [(_key_of(key), each) for key, each in zip(written.keys, written.values, strict=True)]
    entries = [*shown, *added]
    rest = [(key, each) for key, each in entries if not _is_copied(trace, saved, each, slots.get(key), (), depth + 1)]
    copied = {key for key, each in entries if (key, each) not in rest}
    if shown:
        is_copy, others = bool(copied), [each for key, each in slots.items() if key not in copied]
    else:
        is_copy, others = _calls_copier(trace, saved.site.at(written)), [slots[key] for key, _ in rest if key in slots]
    # The trace may have lost a state on its way into the dict.
    for entry in rest if is_copy else ():
        for site in map(saved.site.at, _held_by(saved, entry[1])):
            if "state_dict" in uses_of(site).called and (entry in shown or _names_tensor_owner(site)):
                return False
    return is_copy and not any(_stays_on_gpu(part) for each in others for part in (each, *contents_of(each)))


def _stays_on_gpu(value: Value) -> bool:
    if not isinstance(value, Weights):
        return is_model_on_gpu(value)
    return (is_module(bare(value.owner)) or _names_tensor_owner(value.site)) and not is_on_cpu(value.owner)


def _names_tensor_owner(call: Site) -> bool:
    """The state of a scheduler or a sampler holds only numbers."""
    name = nodes.last_name(call.receiver)
    return names.is_model(name) or names.is_optimizer(name)


def _key_of(key: nodes.Node | None) -> str:
    return str(key.value) if isinstance(key, nodes.Constant) else ""


def _held_by(saved: Saved, written: nodes.Node) -> list[nodes.Node]:
    """A variable's values, or the last of them where it is made from the earlier ones."""
    if not isinstance(written, nodes.Name):
        return [written]
    binding = binding_of(saved.site.at(written))
    last = assigned_value(binding, written.id) if isinstance(binding, nodes.Assign) else None
    return [last] if last is not None else [each or written for each in values_of(saved.site.at(written))]


def _added_to(saved: Saved, variable: nodes.Name) -> list[_Entry]:
    """Each `state[key] = ...` between the variable's binding and this use."""
    site = saved.site.at(variable)
    found, since = occurrences_in(scope_around(site)), getattr(binding_of(site), "end", 0)
    items = (found.parents[each] for each in found.names(variable.id) if since <= each.start < variable.start)
    return [
        (_key_of(each.index), store.value)
        for each in items
        if isinstance(each, nodes.Subscript) and (store := found.assignment_to(each))
    ]


def _calls_copier(trace: Trace, written: Site) -> bool:
    call = written.node
    if not isinstance(call, nodes.Call):
        return False
    functions = [call.function] if len(call.arguments) == 1 else call.arguments
    return any(_copies_to_cpu(trace, written.at(each)) for each in functions)


def _copies_to_cpu(trace: Trace, function: Site) -> bool:
    code = function if isinstance(function.node, nodes.Lambda) else trace.definition_of(function)
    if code is None or not isinstance(code.node, (nodes.FunctionDef, nodes.Lambda)):
        return False
    uses = uses_of(code)
    moves = "cpu" in uses.called or ("to" in uses.called and "cpu" in uses.strings)
    return moves and "state_dict" not in uses.called  # one that collects the states may leave some where they are
