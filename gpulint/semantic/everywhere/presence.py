"""Whether the code shows that an expression is not None."""

from gpulint.libraries.python import LOOK_UPS
from gpulint.semantic.everywhere.mentions import functions_named
from gpulint.semantic.local.reaching import assigned_value, binding_of
from gpulint.semantic.project import Project
from gpulint.semantic.scopes import name_at
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_DEEPEST = 6
_MADE_IN_PLACE = (nodes.Display, nodes.DictDisplay, nodes.Comprehension, nodes.FormattedText, nodes.Binary)


def is_present(project: Project, site: Site, depth: int = 0) -> bool:
    """A library's call is taken to return something, unless it looks something up."""
    node = site.node
    if isinstance(node, nodes.Constant):
        return node.value is not None
    if depth > _DEEPEST:
        return False
    if isinstance(node, nodes.Name):
        binding = binding_of(site)
        value = assigned_value(binding, node.id) if isinstance(binding, nodes.Assign) else None
        return value is not None and is_present(project, site.at(value), depth + 1)
    if isinstance(node, nodes.Call):
        name = name_at(site)
        functions = functions_named(project, name) if name and name not in LOOK_UPS else None
        return functions is not None and all(_always_returns(project, each, depth + 1) for each in functions)
    return isinstance(node, _MADE_IN_PLACE)


def _always_returns(project: Project, function: Site, depth: int) -> bool:
    assert isinstance(function.node, nodes.FunctionDef)
    if not function.node.body or not isinstance(function.node.body[-1], nodes.Return):
        return False
    results = (each.value for each in nodes.walk(function.node) if isinstance(each, nodes.Return))
    return all(each is not None and is_present(project, function.at(each), depth) for each in results)
