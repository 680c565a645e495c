"""For GPU107: hooks that bring a layer and its input together before `forward` runs."""

from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.accelerate import OFFLOADERS
from gpulint.libraries.words import words
from gpulint.semantic.everywhere.mentions import references_to
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import scope_of, uses_in, uses_of
from gpulint.semantic.uses import definitions_in
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_HOOK_SETTERS = words("register_forward_pre_hook register_module_forward_pre_hook")
_MOVES = words("to cuda cpu type_as send_to_device")
_RECORDERS = words("append extend add update print __setitem__")


def has_moving_hooks(trace: Trace) -> bool:
    """Such code usually finds its layers in a loop, so it counts for all of them."""
    for module in trace.modules:
        called = uses_in(module).called
        spellings = {each for name in called & OFFLOADERS for each in scope_of(module).spellings_of(name)}
        offloads = (call for name in spellings for call in occurrences_in(module).calls(name))
        if any(_may_run(trace, Site(module, call)) for call in offloads):
            return True
        calls = (call for name in called & _HOOK_SETTERS for call in occurrences_in(module).calls(name))
        if any(_may_move(trace, Site(module, call.argument(0, "hook") or call)) for call in calls):
            return True
    return False


def _may_run(trace: Trace, call: Site) -> bool:
    """Not in a plain function that no code names. A framework may call a method or a decorated function."""
    outermost = call.around[0]
    if not isinstance(outermost, nodes.FunctionDef) or outermost.decorators:
        return True
    return references_to(trace.project, call.at(outermost), is_method=False) != []


def _may_move(trace: Trace, hook: Site) -> bool:
    """A function that cannot be found may, if its module moves anything."""
    code = hook if isinstance(hook.node, nodes.Lambda) else _nested_function(hook) or trace.definition_of(hook)
    if (uses_of(code) if code else uses_in(hook.module)).called.isdisjoint(_MOVES):
        return False
    function = getattr(code.node, "function", code.node) if code else None
    return not isinstance(function, nodes.FunctionDef) or _changes_call(function)


def _nested_function(name: Site) -> Site | None:
    beside = definitions_in(name.function.body) if name.function else []
    return next((name.at(each) for each in beside if each.name == nodes.dotted(name.node)), None)


def _changes_call(hook: nodes.FunctionDef) -> bool:
    """It returns new inputs, moves a module, or writes to what it is given. Any other hook only watches."""
    given = {each.name for each in hook.parameters} - {"self"}
    for each in nodes.statements_in_scope(hook.body):
        if isinstance(each, nodes.Return) and each.value is not None and not isinstance(each.value, nodes.Constant):
            if nodes.last_name(each.value) not in _RECORDERS:
                return True
        elif isinstance(each, nodes.Evaluate) and isinstance(each.value, nodes.Call):
            takes_given = any(nodes.dotted(argument) in given for argument in each.value.arguments)
            if nodes.last_name(each.value) in _MOVES or _root_of(each.value.function) in given:
                return True
            if takes_given and nodes.last_name(each.value) not in _RECORDERS:
                return True
        elif isinstance(each, nodes.Assign):
            parts = (target for target in each.targets if not isinstance(target, nodes.Name))
            if any(_root_of(part) in given or nodes.last_name(part) == "data" for part in parts):
                return True
    return False


def _root_of(node: nodes.Node) -> str | None:
    return _root_of(node.value) if isinstance(node, (nodes.Attribute, nodes.Subscript)) else nodes.dotted(node)
