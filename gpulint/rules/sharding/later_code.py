"""All the code that may run after an event, found by name and so rather too much than too little."""

from gpulint.analysis.domain.events.base import Event
from gpulint.analysis.queries.trace import Trace
from gpulint.semantic.scopes import uses_of
from gpulint.semantic.uses import definitions_in
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def code_after(trace: Trace, event: Event) -> list[Site] | None:
    """Statements and functions. None if a caller is unknown, who may do anything next."""
    frames = list(event.frame.stack())
    if any(each.is_entry for each in frames) or frames[-1].function is not None:
        return None
    places = [event.site, *(each.call_site for each in frames if each.call_site is not None)]
    found = [statement for place in places for statement in _statements_from(place)]
    functions = _functions_by_name(trace)
    for code in found:
        for word in sorted((uses_of(code).words | looked_up_in(code)) & functions.keys()):
            found += functions.pop(word)
    return found


def looked_up_in(code: Site) -> frozenset[str]:
    """The strings by which it may reach a method."""
    uses = uses_of(code)
    return uses.strings if uses.called & {"getattr", "methodcaller"} else frozenset()


def _statements_from(place: Site) -> list[Site]:
    """Those of its function that do not end before it. Its own statement counts only if it does more than call."""
    inside, own = nodes.statements_in_scope(place.function_or_module.body), place.statement
    is_bare_call = getattr(own, "value", None) is place.node
    later = [each for each in inside if each.start > own.start or (each is own and not is_bare_call)]
    return [place.at(each) for each in later if not isinstance(each, (nodes.FunctionDef, nodes.ClassDef))]


def _functions_by_name(trace: Trace) -> dict[str, list[Site]]:
    """A class's name stands for its constructor, unless that only builds a new module."""
    found: dict[str, list[Site]] = {}
    for module in trace.modules:
        for node in definitions_in(module.body):
            site = Site(module, node)
            if isinstance(node, nodes.FunctionDef):
                found.setdefault(node.name, []).append(site)
                continue
            for member in definitions_in(node.body):
                if member.name not in ("__init__", "__call__"):
                    found.setdefault(member.name, []).append(site.at(member))
                elif not trace.class_at(site).is_module:
                    found.setdefault(node.name, []).append(site.at(member))
    return found
