"""Proves, from every module of the project, what an expression that holds a model can be."""

from gpulint.analysis.domain.objects import Wrap
from gpulint.analysis.queries.callers import stores_anywhere
from gpulint.libraries.names import last_part
from gpulint.libraries.strategies import WRAPPERS
from gpulint.libraries.torch import layers
from gpulint.semantic.everywhere.mentions import modules_mentioning, uses_under_any_alias
from gpulint.semantic.local.reaching import assigned_value, binding_of, rebinds
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.project import Project
from gpulint.semantic.scopes import name_at, qualified_name, scope_of, uses_in
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_DEEPEST = 8


def is_always_wrapper(project: Project, wrap: Wrap, site: Site, depth: int = 0) -> bool:
    node = site.node
    if isinstance(node, nodes.Call):
        strategy = WRAPPERS.get(qualified_name(site))
        if strategy is not None or site == wrap.site:
            return strategy is wrap.strategy or (wrap.cls is not None and name_at(site) == wrap.cls.name)
        sources = [site.at(site.receiver)] if site.receiver and nodes.last_name(node) in layers.SAME_MODULE else []
    else:
        sources = _sources(project, site)
    return (
        depth < _DEEPEST
        and bool(sources)
        and all(is_always_wrapper(project, wrap, each, depth + 1) for each in sources)
    )


def _sources(project: Project, site: Site) -> list[Site]:
    """Every expression that a variable or a field of `self` may have been given; none if that is not known."""
    name, binding, function = nodes.dotted(site.node), binding_of(site), site.function
    if name is None:
        return []
    if isinstance(binding, nodes.Assign):
        return [site.at(value)] if (value := assigned_value(binding, name)) else []
    if function is None:
        return []
    if isinstance(binding, nodes.Parameter):
        return _arguments_for(project, site.at(function), binding)
    if rebinds(function, name):
        return []
    return _field_sources(project, site) if name.startswith("self.") else _global_sources(site, name)


def _global_sources(site: Site, name: str) -> list[Site]:
    """The last binding, if no function of the module can have been called before it."""
    scope = scope_of(site.module)
    binders = [each for each in site.module.body if rebinds(each, name)]
    last = binders[-1] if binders else None
    around = site.around
    if not isinstance(last, nodes.Assign) or sum(isinstance(each, nodes.FunctionDef) for each in around) > 1:
        return []
    if name in scope.everything.rebinds or _is_bound_by_parameter(around, name):
        return []
    earlier = [each for each in scope.definitions if each.start < last.start]
    if around[0] in earlier and any(
        each.start < last.end
        for found in earlier
        for each in occurrences_in(site.module).names(found.name)
        if name in scope.uses(found).words
    ):
        return []
    return [site.at(value)] if (value := assigned_value(last, name)) else []


def _is_bound_by_parameter(around: list[nodes.Stmt], name: str) -> bool:
    return any(isinstance(each, nodes.Parameter) and each.name == name for each in nodes.walk(around[-1]))


def _field_sources(project: Project, site: Site) -> list[Site]:
    """A field that only its class's constructor sets, and before it calls any method."""
    name = nodes.last_name(site.node)
    cls = nodes.enclosing_blocks(site.module, site.node.start)[0]
    is_own = isinstance(cls, nodes.ClassDef) and nodes.dotted(site.node) == f"self.{name}"
    initializer = next((each for each in getattr(cls, "body", ()) if getattr(each, "name", "") == "__init__"), None)
    stores = stores_anywhere(project, name)
    if not is_own or not isinstance(initializer, nodes.FunctionDef) or not stores:
        return []
    last = max(stores, key=lambda each: each.order).statement
    if not all(map(site.at(initializer).holds, stores)) or last not in nodes.unconditional(initializer.body):
        return []
    for each in nodes.walk(initializer):
        is_own_call = isinstance(each, nodes.Call) and nodes.callee_name(each.function).rpartition(".")[0] == "self"
        if each.start < last.start and (is_own_call or isinstance(each, nodes.Return)):
            return []
    value = assigned_value(last, f"self.{name}") if isinstance(last, nodes.Assign) else None
    return [site.at(value)] if value else []


def _arguments_for(project: Project, function: Site, parameter: nodes.Parameter) -> list[Site]:
    node = function.node
    assert isinstance(node, nodes.FunctionDef)
    owner = next(reversed(nodes.enclosing_blocks(function.module, node.start)[:-1]), None)
    is_method = isinstance(owner, nodes.ClassDef)
    name = owner.name if isinstance(owner, nodes.ClassDef) and node.name == "__init__" else node.name
    modules = modules_mentioning(project, name)
    is_plain = all(name_at(function.at(each)) in ("no_grad", "inference_mode") for each in node.decorators)
    if modules is None or not is_plain or parameter.kind != "positional" or name.startswith("__") or name == "forward":
        return []
    found = []
    for module in modules:
        if any(last_part(each.replace(":", ".")) == name for each in uses_in(module).strings):
            return []
        occurrences = occurrences_in(module)
        for mention in uses_under_any_alias(module, name):
            call = occurrences.call_of(mention)
            argument = call.argument(node.parameters.index(parameter) - is_method, parameter.name) if call else None
            if call is None or argument is None or any(isinstance(each, nodes.Starred) for each in call.arguments):
                return []
            found.append(Site(module, argument))
    return found
