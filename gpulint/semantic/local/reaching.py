"""The one binding that a variable is sure to have where it is read."""

from collections.abc import Iterator

from gpulint.semantic.scopes import names_bound_by, uses_in
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def statements_before(site: Site) -> Iterator[tuple[nodes.Stmt, bool]]:
    """What may run in its function before a place, latest first, and whether it is a statement around that place."""
    around = site.around
    for depth in reversed(range(len(around))):
        parent = around[depth - 1] if depth else None
        blocks = nodes.blocks_of(parent) if parent else [site.module.body]
        block = next(each for each in blocks if around[depth] in each)
        yield from ((each, False) for each in _opened(block[: block.index(around[depth])])[::-1])
        if parent is None or isinstance(parent, (nodes.FunctionDef, nodes.ClassDef)):
            return
        if isinstance(parent, nodes.Try) and block is not parent.body:
            yield parent, False
        yield parent, True


def _opened(block: list[nodes.Stmt]) -> list[nodes.Stmt]:
    """The body of a `with` always runs."""
    return [part for each in block for part in ([each, *_opened(each.body)] if type(each) is nodes.With else [each])]


def binding_of(site: Site) -> nodes.Assign | nodes.Loop | nodes.Parameter | None:
    """For a name or a chain of attributes. None if several bindings can reach it, or none in its function."""
    name = nodes.dotted(site.node)
    if name is None or name in uses_in(site.module).rebinds or _is_bound_in_passing(site.statement, name):
        return None
    for statement, is_around in statements_before(site):
        if isinstance(statement, nodes.Loop) and is_around and _binds(statement.target, name):
            return statement
        if isinstance(statement, nodes.Assign) and any(_binds(each, name) for each in statement.targets):
            return statement
        if (not is_around or isinstance(statement, nodes.Loop)) and rebinds(statement, name):
            return None
    function = site.function
    return next((each for each in function.parameters if each.name == name), None) if function else None


def assigned_value(assignment: nodes.Assign, name: str) -> nodes.Expr | None:
    """None if the name gets only a part of what is written."""
    for target in assignment.targets:
        pairs = [(target, assignment.value)]
        if isinstance(target, nodes.Display) and isinstance(assignment.value, nodes.Display):
            pairs = list(zip(target.items, assignment.value.items, strict=False))
        for left, right in pairs if not any(isinstance(each, nodes.Starred) for pair in pairs for each in pair) else ():
            if nodes.dotted(left) == name:
                return right
    return None


def rebinds(statement: nodes.Stmt, name: str) -> bool:
    for node in nodes.walk(statement):
        targets: list[nodes.Expr | None] = []
        if isinstance(node, (nodes.Assign, nodes.With)):
            targets += node.targets
        elif isinstance(node, (nodes.Update, nodes.Delete, nodes.Loop, nodes.Walrus)):
            targets.append(node.target)
        elif isinstance(node, (nodes.FunctionDef, nodes.ClassDef, nodes.Import)) and name in names_bound_by(node):
            return True
        if any(_binds(each, name) for each in targets):
            return True
    return False


def _binds(target: nodes.Expr | None, name: str) -> bool:
    if isinstance(target, nodes.Display):
        return any(_binds(each, name) for each in target.items)
    return _binds(target.value, name) if isinstance(target, nodes.Starred) else nodes.dotted(target) == name


def _is_bound_in_passing(statement: nodes.Stmt, name: str) -> bool:
    """By a comprehension or a lambda."""
    return any(
        (isinstance(each, nodes.Clause) and _binds(each.target, name))
        or (isinstance(each, nodes.Parameter) and each.name == name)
        for each in nodes.walk(statement)
    )
