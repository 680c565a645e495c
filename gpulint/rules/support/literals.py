"""Who reads a literal that names a device, so that a fix does not change it for readers that are not PyTorch."""

from typing import NamedTuple

from gpulint.semantic.everywhere.mentions import may_be_imported
from gpulint.semantic.occurrences import Occurrences, occurrences_in
from gpulint.semantic.project import Project
from gpulint.semantic.scopes import name_at, qualified_name
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_DEVICE_KEYWORDS = ("device", "map_location")
_DEVICE_FUNCTIONS = ("device", "set_device")
_REBINDING = (nodes.Loop, nodes.Clause, nodes.With, nodes.Update, nodes.Walrus)


class Variable(NamedTuple):
    value: nodes.Expr
    device_uses: list[nodes.Node]
    """Where it, or an item of it, is given to PyTorch as a device."""
    is_shared: bool
    """Something else may read it."""
    is_constant: bool
    """Its name stands for nothing else in its scope."""


def is_only_a_device(project: Project, literal: Site) -> bool:
    if is_device_argument(literal):
        return True
    variable = variable_holding(project, literal)
    return variable is not None and not variable.is_shared


def is_device_argument(site: Site) -> bool:
    found = occurrences_in(site.module)
    whole = _whole_value(found, site.node)
    call, parent = found.call_taking(whole), found.parents.get(whole)
    if call is None:
        return False
    name, is_torch = name_at(site.at(call)), qualified_name(site.at(call)).startswith("torch.")
    if name.endswith(("DataParallel", "DDP")) or (name in ("to", "cuda") and site.at(call).receiver is not None):
        return True
    return is_torch and (
        name in _DEVICE_FUNCTIONS or (isinstance(parent, nodes.Keyword) and parent.name in _DEVICE_KEYWORDS)
    )


def variable_holding(project: Project, literal: Site) -> Variable | None:
    """The plain variable that it is assigned to. Defaults, fields and entries are settings, and have none."""
    found = occurrences_in(literal.module)
    value, statement = _whole_value(found, literal.node), literal.statement
    if not isinstance(statement, nodes.Assign) or statement.value is not value or len(statement.targets) > 1:
        return None
    target, scope = statement.targets[0], _definition_around(literal)
    if not isinstance(target, nodes.Name) or isinstance(scope, nodes.ClassDef):
        return None
    inside = [each for each in found.parents if scope is None or scope.start <= each.start < scope.end]
    is_global = scope is None or any(isinstance(each, nodes.Declare) and target.id in each.names for each in inside)
    root = scope if scope and not is_global else literal.module
    others = [each for each in occurrences_in(root).names(target.id) if each is not target]
    reads = [_item_or_whole(found, each) for each in others if not found.assignment_to(each)]
    device_uses = [each for each in reads if is_device_argument(literal.at(each))]
    lengths = [each for each in reads if nodes.last_name(found.call_taking(each)) == "len"]
    is_rebound = (
        len(reads) < len(others)
        or any(isinstance(found.parents[each], _REBINDING) or found.assignment_to(each) for each in reads)
        or any(isinstance(each, nodes.Parameter) and each.name == target.id for each in inside)
    )
    is_shared = len(device_uses) + len(lengths) < len(reads) or (
        is_global and may_be_imported(project, literal.module, target.id)
    )
    return Variable(statement.value, device_uses, is_shared, not is_rebound)


def _definition_around(site: Site) -> nodes.FunctionDef | nodes.ClassDef | None:
    return next((each for each in reversed(site.around) if isinstance(each, (nodes.FunctionDef, nodes.ClassDef))), None)


def _whole_value(found: Occurrences, node: nodes.Node) -> nodes.Node:
    """The list, or the choice between values, that it is a part of."""
    while isinstance(parent := found.parents.get(node), nodes.Display) or (
        isinstance(parent, nodes.Conditional) and parent.test is not node
    ):
        node = parent
    return node


def _item_or_whole(found: Occurrences, name: nodes.Name) -> nodes.Node:
    parent = found.parents[name]
    return parent if isinstance(parent, nodes.Subscript) and parent.value is name else name
