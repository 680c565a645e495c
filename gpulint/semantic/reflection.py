"""What the project may do to models without naming their parts, which no trace follows."""

from collections.abc import Callable, Iterable
from functools import lru_cache

from gpulint.libraries.torch import layers, tensors
from gpulint.libraries.words import words
from gpulint.semantic.mentions import modules_mentioning
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.project import Project
from gpulint.semantic.scopes import qualified_name, scope_of, uses_in, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

LISTS_PARTS = words(
    "apply modules named_modules children named_children parameters named_parameters buffers named_buffers state_dict"
)
_FINDS_BY_NAME = words("named_children named_modules get_submodule _modules set_submodule")
_SETS_BY_NAME = words("setattr add_module register_module _modules set_submodule")
_SAME_ANYWHERE = words("requires_grad_ zero_ fill_ zeros_ ones_ constant_ copy_")
_DRAWS_WEIGHTS = tensors.RANDOM_FILLS | tensors.INITIALISERS | {"rand_like", "randn_like"}


def may_rework_layers(project: Project) -> bool:
    """Whether layers that other code has made may be replaced, or lose their `weight`."""
    return _anywhere(project, _FINDS_BY_NAME | layers.REPARAMETRIZERS | {"register_parameter"}, _reworks_layers)


def may_set_weights(project: Project) -> bool:
    """Whether layers that other code has made may get random weights, or have them computed by a constructor."""
    return (
        may_rework_layers(project)
        or _anywhere(project, _DRAWS_WEIGHTS, _draws_weights)
        or _anywhere(project, ("modules", "children", "parameters", "named_parameters"), _sets_weights_in_loop)
    )


def may_build_unnamed(project: Project) -> bool:
    """Whether a class may be called through a name that is computed, or through one of its instances."""
    return _anywhere(project, ("__class__", "type", "getattr", "globals", "__dict__", "eval"), _builds_unnamed)


def may_list_attributes(project: Project) -> bool:
    """Whether code may go through all that a model holds."""
    return _anywhere(project, ("vars", "__dict__"), _lists_attributes)


def _anywhere(project: Project, signs: Iterable[str], holds: Callable[[nodes.Module], bool]) -> bool:
    found = (modules_mentioning(project, each) for each in sorted(signs))
    return any(modules is None or any(map(holds, modules)) for modules in found)


@lru_cache(256)
def _reworks_layers(module: nodes.Module) -> bool:
    used, found = uses_in(module).words, occurrences_in(module)
    if used & _FINDS_BY_NAME and used & _SETS_BY_NAME:
        return True
    deletes = any(isinstance(found.parents[each], nodes.Delete) for each in found.attributes("weight"))
    if "register_parameter" in used and (deletes or not used.isdisjoint(("_parameters", "delattr"))):
        return True
    for name in used & layers.REPARAMETRIZERS:
        for use in (*found.names(name), *found.attributes(name)):
            call = found.call_of(use) or found.call_of(found.parents[use])
            is_handed_on = call is None and qualified_name(Site(module, use)).startswith("torch.")
            if is_handed_on or (call is not None and call.arguments and not isinstance(call.arguments[0], nodes.Call)):
                return True
    return False


@lru_cache(256)
def _draws_weights(module: nodes.Module) -> bool:
    """A class's draws for `self.name` are its own affair."""
    found, lists_parts = occurrences_in(module), not uses_in(module).called.isdisjoint(LISTS_PARTS)
    for call in (each for name in uses_in(module).called & _DRAWS_WEIGHTS for each in found.calls(name)):
        site = Site(module, call)
        called = qualified_name(site)
        drawn = call.arguments[0] if called.startswith("torch.") and call.arguments else site.receiver
        path = nodes.callee_name(drawn).split(".") if drawn is not None else ["?"]
        if path[0] == "self" or called.startswith(("numpy.", "random.")):
            continue
        is_weight = called.startswith("torch.nn.init.") or not {"weight", "bias"}.isdisjoint(path)
        if (
            is_weight
            or nodes.last_name(call) == "reset_parameters"
            or (lists_parts and _is_in_loop_over(site, path[0]))
        ):
            return True
    return False


@lru_cache(256)
def _sets_weights_in_loop(module: nodes.Module) -> bool:
    for loop in (each for each in occurrences_in(module).parents if isinstance(each, nodes.Loop)):
        if uses_of(Site(module, loop.subject)).called.isdisjoint(LISTS_PARTS):
            continue
        called, found = uses_of(Site(module, loop)).called, occurrences_in(loop)
        is_building = any(
            getattr(each, "name", "") == "__init__" for each in nodes.enclosing_statements(module, loop.start)
        )
        writes = any(each.endswith("_") and each not in _SAME_ANYWHERE for each in called)
        may_draw = not called.isdisjoint(_DRAWS_WEIGHTS) or _hands_item_to_variable(module, loop)
        if may_draw or (is_building and (writes or any(map(found.assignment_to, found.attributes("data"))))):
            return True
    return False


def _hands_item_to_variable(module: nodes.Module, loop: nodes.Loop) -> bool:
    """As in `fill(weight)` or `FILLS[name](weight)`, where the function is only chosen at run time."""
    found, around = occurrences_in(module), nodes.enclosing_statements(module, loop.start)
    items = {each.id for each in nodes.walk(loop.target) if isinstance(each, nodes.Name)} if loop.target else set()
    parameters = {each.name for outer in around if isinstance(outer, nodes.FunctionDef) for each in outer.parameters}
    for call in (each for each in nodes.walk(loop) if isinstance(each, nodes.Call)):
        callee = call.function
        if items.isdisjoint(nodes.callee_name(each).partition(".")[0] for each in call.arguments):
            continue
        if isinstance(callee, (nodes.Call, nodes.Subscript)):
            return True
        if isinstance(callee, nodes.Name) and (
            callee.id in parameters or any(map(found.assignment_to, found.names(callee.id)))
        ):
            return True
    return False


def _is_in_loop_over(site: Site, name: str) -> bool:
    """Whether the variable is a loop's target or a function's parameter, and so may be any weight."""
    found = occurrences_in(site.module)
    node: nodes.Node | None = site.node
    while node is not None and (node := found.parents.get(node)) is not None:
        if isinstance(node, nodes.FunctionDef):
            return len(node.parameters) == 1 and node.parameters[0].name == name
        loops = [node] if isinstance(node, nodes.Loop) else getattr(node, "clauses", ())
        if any(nodes.dotted(part) == name for each in loops if each.target for part in nodes.walk(each.target)):
            return True
    return False


@lru_cache(256)
def _builds_unnamed(module: nodes.Module) -> bool:
    found, imported = occurrences_in(module), scope_of(module).aliases
    classes: list[nodes.Node] = [*found.attributes("__class__"), *found.calls("type")]
    owners = [call.arguments[0] for call in found.calls("getattr") if call.arguments]
    owners += [each.value for each in found.attributes("__dict__")]
    homes = (Site(module, each) for each in owners if nodes.callee_name(each).partition(".")[0] in (*imported, "?"))
    return (
        any(
            found.call_of(each) or isinstance(found.parents.get(each), nodes.Assign)
            for each in classes
            if _is_class(each)
        )
        or any(not qualified_name(each).startswith(("torch", "numpy")) for each in homes)
        or any(found.call_of(each) for name in ("globals", "eval") for each in found.names(name))
    )


def _is_class(node: nodes.Node) -> bool:
    """`x.type(...)` converts a tensor, and `type(x.data)` is a tensor's."""
    if not isinstance(node, nodes.Call):
        return True
    return isinstance(node.function, nodes.Name) and nodes.last_name(node.argument(0, "")) not in ("data", "grad")


@lru_cache(256)
def _lists_attributes(module: nodes.Module) -> bool:
    found = occurrences_in(module)
    owners = [call.argument(0, "") for call in found.calls("vars")]
    owners += [each.value for each in found.attributes("__dict__") if found.member_of(each) in ("items", "values")]
    return any(nodes.last_name(each).lower().endswith(("model", "net", "network", "module")) for each in owners)
