"""Whether an expression can only be a Python number, such as a sum of `item()` calls."""

from gpulint.semantic.local.bindings import targets_named
from gpulint.semantic.occurrences import occurrences_in
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_METHODS = ("item", "size", "numel")
_BUILTINS = ("len", "int", "float")


def is_python_number(site: Site, assumed: frozenset[str] = frozenset()) -> bool:
    node = site.node
    if isinstance(node, nodes.Constant):
        return isinstance(node.value, (int, float))
    if isinstance(node, nodes.Binary):
        return all(is_python_number(site.at(each), assumed) for each in (node.left, node.right))
    if isinstance(node, nodes.Call):
        if isinstance(node.function, nodes.Attribute):
            return node.function.name in _METHODS and bool(node.arguments) is (node.function.name == "size")
        return nodes.dotted(node.function) in _BUILTINS
    return isinstance(node, nodes.Name) and (node.id in assumed or _holds_numbers(site, node.id, assumed))


def _holds_numbers(site: Site, name: str, assumed: frozenset[str]) -> bool:
    """Whether it is a local variable to which only numbers are assigned or added."""
    function = site.function
    if len(assumed) > 3 or (function is not None and any(each.name == name for each in function.parameters)):
        return False
    found = occurrences_in(function or site.module)
    stores = [found.parents[each] for each in targets_named(found, name)]
    return any(isinstance(each, nodes.Assign) for each in stores) and all(
        isinstance(each, (nodes.Assign, nodes.Update)) and is_python_number(site.at(each.value), assumed | {name})
        for each in stores
    )
