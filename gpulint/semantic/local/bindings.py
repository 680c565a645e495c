"""What a variable may hold, from the statements that bind it."""

from gpulint.semantic.occurrences import Occurrences, occurrences_in
from gpulint.semantic.remembering import remembered
from gpulint.semantic.scopes import scope_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def values_of(variable: Site) -> list[nodes.Expr | None]:
    """All that its module assigns to the name. None stands for any other binding, such as a parameter."""
    assert isinstance(variable.node, nodes.Name)
    found, name = occurrences_in(variable.module), variable.node.id
    for outer in found.ancestors(variable.node):
        if isinstance(outer, nodes.FunctionDef) and any(each.name == name for each in outer.parameters):
            return [None]
    imported: list[nodes.Expr | None] = [None] if name in scope_of(variable.module).aliases else []
    return [*imported, *_assigned_in(variable.module, name)]


def with_sources(expression: Site, depth: int = 2) -> list[Site]:
    """The expression, and what its module assigns to the variables in it, through `depth` assignments."""
    variables = [expression.at(each) for each in nodes.walk(expression.node) if depth and isinstance(each, nodes.Name)]
    assigned = (expression.at(value) for each in variables for value in values_of(each) if value is not None)
    return [expression, *(source for each in assigned for source in with_sources(each, depth - 1))]


@remembered(1024)
def _assigned_in(module: nodes.Module, name: str) -> list[nodes.Expr | None]:
    found = occurrences_in(module)
    return [_assigned_to(found, each) for each in found.names(name) if is_bound(found, each)]


def _assigned_to(found: Occurrences, target: nodes.Name) -> nodes.Expr | None:
    store = found.assignment_to(target)
    return store.value if store is not None and target in store.targets else None


def is_bound(found: Occurrences, node: nodes.Node) -> bool:
    while isinstance(parent := found.parents.get(node), (nodes.Display, nodes.Starred)):
        node = parent
    return node is getattr(parent, "target", None) or node in getattr(parent, "targets", ())


def targets_named(found: Occurrences, name: str) -> list[nodes.Name]:
    """Where a variable is bound, in the order of the code."""
    return sorted((each for each in found.names(name) if is_bound(found, each)), key=lambda each: each.start)
