"""Which parts of a `forward`'s result a layer feeds, and which parts a caller keeps."""

from gpulint.semantic.local.bindings import is_bound
from gpulint.semantic.occurrences import Occurrences, occurrences_in
from gpulint.syntax import nodes

Picks = set[object]
"""Positions in a returned tuple, or keys of a returned dict."""


def parts_fed_by(function: nodes.FunctionDef | nodes.Module, call: nodes.Node) -> Picks | None:
    """Empty if the call's result goes nowhere. None if it may go anywhere else."""
    found = occurrences_in(function)
    parts: Picks = set()
    pending: list[nodes.Node] = [call]
    seen: set[str] = set()
    while pending:
        node = pending.pop()
        path = _path_to_statement(found, node)
        statement = path[-1]
        if isinstance(statement, nodes.Return):
            if (part := _part_of(path)) is None:
                return None
            parts.add(part)
        elif isinstance(statement, nodes.Assign) and (names := _variables(statement)) is not None:
            pending += [use for name in names - seen for use in _reads(found, name)]
            seen |= names
        elif not isinstance(statement, nodes.Evaluate) or statement.value is not call:
            return None
    return parts


def _path_to_statement(found: Occurrences, node: nodes.Node) -> list[nodes.Node]:
    path = [node]
    while not isinstance(path[-1], nodes.Stmt):
        path.append(found.parents[path[-1]])
    return path


def _variables(statement: nodes.Assign) -> set[str] | None:
    targets = [item for each in statement.targets for item in getattr(each, "items", [each])]
    return {each.id for each in targets} if all(isinstance(each, nodes.Name) for each in targets) else None


def _part_of(path: list[nodes.Node]) -> object:
    if len(path) < 3:
        return None
    item, whole = path[-3:-1]
    if isinstance(whole, nodes.Display) and not any(isinstance(each, nodes.Starred) for each in whole.items):
        return next(position for position, each in enumerate(whole.items) if each is item)
    if isinstance(whole, nodes.DictDisplay):
        keys = [key for key, value in zip(whole.keys, whole.values, strict=True) if value is item]
        return keys[0].value if keys and isinstance(keys[0], nodes.Constant) else None
    return None


def parts_kept(scope: nodes.FunctionDef | nodes.Module, call: nodes.Node) -> Picks | None:
    """None if the result is used as a whole."""
    found = occurrences_in(scope)
    parent = found.parents.get(call)
    if not isinstance(parent, nodes.Assign) or len(parent.targets) != 1:
        return _picked(found, [call])
    target = parent.targets[0]
    if isinstance(target, nodes.Name):
        return _picked(found, _reads(found, target.id))
    if not isinstance(target, nodes.Display) or _variables(parent) is None:
        return None
    return {position for position, item in enumerate(target.items) if _reads(found, nodes.last_name(item))}


def _reads(found: Occurrences, name: str) -> list[nodes.Node]:
    uses = found.names(name)
    return [each for each in uses if not is_bound(found, each) or isinstance(found.parents[each], nodes.Update)]


def _picked(found: Occurrences, uses: list[nodes.Node]) -> Picks | None:
    picks = [found.parents.get(each) for each in uses]
    keys = [each.index if isinstance(each, nodes.Subscript) else None for each in picks]
    known = [each.value for each in keys if isinstance(each, nodes.Constant)]
    return set(known) if len(known) == len(keys) else None
