"""Where the whole project mentions a name, in modules that no trace need have reached."""

import posixpath
from collections.abc import Iterator
from itertools import chain

from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.project import Project
from gpulint.semantic.scopes import scope_of, uses_in
from gpulint.semantic.uses import definitions_in
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_MOST_MODULES = 200


def modules_mentioning(project: Project, word: str) -> list[nodes.Module] | None:
    """As a variable, attribute, keyword, import or the end of a string. None if there are too many to look into."""
    paths = project.modules_spelling(word)
    if len(paths) > _MOST_MODULES:
        return None
    return [module for module in map(project.module, paths) if module is not None and _mentions(module, word)]


def _mentions(module: nodes.Module, word: str) -> bool:
    uses, endings = uses_in(module), (f".{word}", f":{word}")
    named = (*uses.strings, *scope_of(module).aliases.values())
    return word in uses.words or any(each == word or each.endswith(endings) for each in named)


def is_mentioned(project: Project, *words: str) -> bool:
    return any(modules_mentioning(project, each) != [] for each in sorted(words))


def uses_under_any_alias(module: nodes.Module, *names: str) -> list[nodes.Node]:
    """As a variable or as an attribute."""
    found, scope = occurrences_in(module), scope_of(module)
    variables = (use for name in names for each in scope.spellings_of(name) for use in found.names(each))
    return [*variables, *(use for name in names for use in found.attributes(name))]


def is_unused(project: Project, definition: Site) -> bool:
    """Whether no other code or configuration names a top-level class or function, and no decorator may register it."""
    module, node = definition
    assert isinstance(node, (nodes.ClassDef, nodes.FunctionDef))
    if node.decorators or node.name in uses_in(module).strings:
        return False
    if any(not node.start <= each.start < node.end for each in occurrences_in(module).names(node.name)):
        return False
    return modules_mentioning(project, node.name) in ([], [module]) and not project.configures(node.name)


def is_left_over(project: Project, site: Site) -> bool:
    """Whether it lies in an unused class of a module whose other classes are imported by name."""
    around = nodes.enclosing_blocks(site.module, site.node.start)
    if not around or not isinstance(around[0], nodes.ClassDef) or not is_unused(project, site.at(around[0])):
        return False
    classes = (each for each in scope_of(site.module).definitions if isinstance(each, nodes.ClassDef))
    return any(modules_mentioning(project, each.name) not in ([], [site.module]) for each in classes)


def attributes_named(project: Project, name: str) -> list[Site] | None:
    """Every `something.name` of the project. None if they cannot be listed, as when a string holds the name."""
    modules = modules_mentioning(project, name)
    if modules is None or any(_looks_up(module, name) for module in modules):
        return None
    return [Site(module, each) for module in modules for each in occurrences_in(module).attributes(name)]


def _looks_up(module: nodes.Module, name: str) -> bool:
    if name not in uses_in(module).strings:
        return False
    calls = (call for each in ("getattr", "setattr", "hasattr") for call in occurrences_in(module).calls(each))
    keys = [call.arguments[1] for call in calls if len(call.arguments) > 1]
    return any(each.value == name if isinstance(each, nodes.Constant) else _lists(module, name) for each in keys)


def _lists(module: nodes.Module, name: str) -> bool:
    """Whether the name stands in a tuple or list, which a loop may go through."""
    listed = (each for each, parent in occurrences_in(module).parents.items() if isinstance(parent, nodes.Display))
    return any(isinstance(each, nodes.Constant) and each.value == name for each in listed)


def references_to(project: Project, function: Site, is_method: bool) -> list[Site] | None:
    """What may name a function or class, under any alias. None if that cannot be listed."""
    assert isinstance(function.node, (nodes.FunctionDef, nodes.ClassDef))
    name = function.node.name
    found = attributes_named(project, name)
    if found is None or is_method:
        return found
    found = [
        each for each in found if (nodes.dotted(each.node) or "").partition(".")[0] in scope_of(each.module).aliases
    ]
    for module in modules_mentioning(project, name) or ():
        scope = scope_of(module)
        if module is function.module or all(each.name != name for each in scope.definitions):
            found += (
                Site(module, use) for each in scope.spellings_of(name) for use in occurrences_in(module).names(each)
            )
    return found


def methods_named(project: Project, name: str) -> Iterator[tuple[Site, Site]]:
    """Each class of the project that defines the method, and the method."""
    for module in filter(None, map(project.module, project.modules_spelling(name))):
        for cls in _classes(module.body):
            methods = (each for each in definitions_in(cls.body) if each.name == name)
            yield from ((Site(module, cls), Site(module, each)) for each in methods)


def _classes(body: list[nodes.Stmt]) -> Iterator[nodes.ClassDef]:
    for each in definitions_in(body):
        yield from [each] if isinstance(each, nodes.ClassDef) else ()
        yield from _classes(each.body)


def functions_named(project: Project, name: str) -> list[Site] | None:
    """Methods and nested functions too. None if there are too many modules to look into."""
    paths = project.modules_spelling(name)
    if len(paths) > _MOST_MODULES:
        return None
    modules = filter(None, map(project.module, paths))
    return [Site(module, each) for module in modules for each in _functions(module.body) if each.name == name]


def _functions(body: list[nodes.Stmt]) -> Iterator[nodes.FunctionDef]:
    for each in definitions_in(body):
        yield from [each] if isinstance(each, nodes.FunctionDef) else ()
        yield from _functions(each.body)


def is_only_definition(project: Project, function: Site) -> bool:
    """Whether no other function or method has its name, so that a call of that name can mean nothing else."""
    assert isinstance(function.node, nodes.FunctionDef)
    name, paths = function.node.name, project.modules_spelling(function.node.name)
    if len(paths) > _MOST_MODULES:
        return False
    defined = (node for module in map(project.module, paths) if module for node in occurrences_in(module).parents)
    tops = (node for module in map(project.module, paths) if module for node in module.body)
    return all(
        each is function.node
        for each in chain(defined, tops)
        if isinstance(each, nodes.FunctionDef) and each.name == name
    )


def may_be_imported(project: Project, module: nodes.Module, name: str) -> bool:
    """Whether another module mentions both this one and the name."""
    stem = stem_of(module)
    readers = modules_mentioning(project, name)
    importers = project.modules_spelling(stem)
    return readers is None or any(
        each is not module and each.path in importers and _imports(each, stem) for each in readers
    )


def _imports(module: nodes.Module, stem: str) -> bool:
    statements = (each for top in module.body for each in nodes.walk(top) if isinstance(each, nodes.Import))
    return any(stem in f"{alias.loads}.{alias.target}".split(".") for each in statements for alias in each.aliases)


def stem_of(module: nodes.Module) -> str:
    """The last part of the name that it is imported by."""
    folder, file = posixpath.split(posixpath.splitext(module.path)[0])
    return posixpath.basename(folder) if file == "__init__" else file
