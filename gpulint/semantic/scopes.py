"""What one module binds and uses, whatever the rest of the project holds."""

from collections.abc import Iterator
from typing import cast

from gpulint.libraries.names import last_part
from gpulint.semantic.lazy import lazy
from gpulint.semantic.remembering import remembered
from gpulint.semantic.uses import Uses, definitions_in, mentions_in, mentions_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


class ModuleScope:
    def __init__(self, module: nodes.Module) -> None:
        self.module = module
        self.binders: dict[str, list[nodes.Stmt]] = {}
        """For each global, the top-level statements that bind or change it."""
        self.star_imports = [each.target for each in module.mentions.imports if each.bound == "*"]
        self.aliases: dict[str, str] = {}
        """The dotted name that each imported global stands for."""
        self._uses: dict[nodes.Node, Uses] = {}
        for alias in module.mentions.imports:
            self.aliases.setdefault(alias.bound, alias.target)
        for top in _top_statements(module.body):
            for statement in nodes.statements_in_scope([top]):
                for name in names_bound_by(statement):
                    binders = self.binders.setdefault(name, [])
                    if not binders or binders[-1] is not top:
                        binders.append(top)
            self._note_second_name(top)

    def _note_second_name(self, statement: nodes.Stmt) -> None:
        """`DDP = nn.parallel.DistributedDataParallel` is an import in all but form."""
        if isinstance(statement, nodes.Assign) and isinstance(target := statement.targets[0], nodes.Name):
            head, dot, rest = (nodes.dotted(statement.value) or "").partition(".")
            if head in self.aliases:
                self.aliases.setdefault(target.id, self.aliases[head] + dot + rest)

    @lazy
    def top_level(self) -> Uses:
        """What the code outside functions and classes uses."""
        return Uses([self.module.mentions], self.aliases)

    @lazy
    def definitions(self) -> list[nodes.FunctionDef | nodes.ClassDef]:
        return definitions_in(self.module.body)

    @lazy
    def everything(self) -> Uses:
        parts = [part for each in self.definitions for part in mentions_in(each)]
        return Uses([self.module.mentions, *parts], self.aliases)

    def spellings_of(self, name: str) -> list[str]:
        """The name itself, and each alias under which something of that name is imported."""
        return sorted({name, *(bound for bound, target in self.aliases.items() if last_part(target) == name)})

    def uses(self, node: nodes.Node) -> Uses:
        if (found := self._uses.get(node)) is None:
            is_definition = type(node) is nodes.ClassDef or (
                type(node) is nodes.FunctionDef and node.name != "<lambda>"
            )
            parts = mentions_in(cast("nodes.FunctionDef", node)) if is_definition else [mentions_of(node)]
            found = self._uses[node] = Uses(parts, self.aliases)
        return found


@remembered(200)
def scope_of(module: nodes.Module) -> ModuleScope:
    """Most traces of a project look into the same few modules."""
    return ModuleScope(module)


def uses_of(site: Site) -> Uses:
    return scope_of(site.module).uses(site.node)


def uses_in(module: nodes.Module) -> Uses:
    return scope_of(module).everything


def scope_around(site: Site) -> nodes.FunctionDef | nodes.Module:
    """The outermost function, whose nested functions share its variables, or else the module."""
    return next((each for each in site.around if isinstance(each, nodes.FunctionDef)), site.module)


def defines_method(module: nodes.Module, name: str) -> bool:
    """In a class, or on its own as in a snippet."""
    top = scope_of(module).definitions
    inner = [method for each in top if isinstance(each, nodes.ClassDef) for method in definitions_in(each.body)]
    return any(each.name == name for each in (*top, *inner))


def qualified_name(site: Site) -> str:
    """The dotted name of an expression or of what it calls, with aliases undone; empty if it has none."""
    node = site.node.function if isinstance(site.node, nodes.Call) else site.node
    spelled = nodes.dotted(node)
    return scope_of(site.module).everything.expanded(spelled) if spelled else ""


def name_at(site: Site) -> str:
    """The word that an expression goes by, as `nodes.last_name` gives it but with an alias undone."""
    return last_part(qualified_name(site)) or nodes.last_name(site.node)


def _top_statements(body: list[nodes.Stmt]) -> Iterator[nodes.Stmt]:
    """A `try` whose handlers bind nothing is only its body."""
    for statement in body:
        if isinstance(statement, nodes.Try) and not any(names_bound_in(each) for each in statement.handlers):
            yield from _top_statements([*statement.body, *statement.otherwise, *statement.final])
        else:
            yield statement


def names_bound_in(body: list[nodes.Stmt]) -> set[str]:
    return {name for statement in nodes.statements_in_scope(body) for name in names_bound_by(statement)}


def names_bound_by(statement: nodes.Stmt) -> list[str]:
    """Also those whose value it changes in place."""
    if isinstance(statement, (nodes.FunctionDef, nodes.ClassDef)):
        return [statement.name]
    if type(statement) is nodes.Import:
        return [alias.bound for alias in statement.aliases]
    if type(statement) is nodes.Assign:
        return [name for target in statement.targets for name in _roots(target)]
    if type(statement) is nodes.Update:
        return _roots(statement.target)
    if type(statement) is nodes.Evaluate and nodes.last_name(statement.value) == "add_argument":
        return _roots(statement.value.function) if type(statement.value) is nodes.Call else []
    return []


def _roots(target: nodes.Expr) -> list[str]:
    if isinstance(target, nodes.Name):
        return [target.id]
    if isinstance(target, nodes.Display):
        return [name for item in target.items for name in _roots(item)]
    if isinstance(target, (nodes.Attribute, nodes.Subscript)) and nodes.last_name(target.value) != "environ":
        return _roots(target.value)
    return []
