"""Globals that decorators fill with classes and functions, to be looked up by name."""

from gpulint.libraries.names import KNOWN_LIBRARIES
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.project import Decorated
from gpulint.semantic.resolution import Global, Names
from gpulint.semantic.scopes import name_at, qualified_name, scope_of
from gpulint.semantic.uses import definitions_in
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_FOREIGN = KNOWN_LIBRARIES | {"dataclasses", "contextlib", "pytest", "click"}


def decorated_definitions(module: nodes.Module) -> list[tuple[str, str, str]]:
    """For the project's index: a decorator's word, the definition's name, and the key that it would be filed under."""
    found = []
    for definition in definitions_in(module.body):
        for decorator in definition.decorators:
            parts = qualified_name(Site(module, decorator)).lstrip(".").split(".")
            if parts[0] and parts[0] not in _FOREIGN:
                given = decorator.argument(0, "name") if isinstance(decorator, nodes.Call) else None
                key = given.value if isinstance(given, nodes.Constant) else None
                found += [
                    (word, definition.name, key if isinstance(key, str) else definition.name) for word in parts[-2:]
                ]
    return found


def registered_in(names: Names, target: Global, value: nodes.Expr) -> list[Decorated]:
    """What decorators add to a global that is assigned `value`."""
    if not isinstance(value, (nodes.DictDisplay, nodes.Call)):
        return []
    maker = name_at(Site(target.module, value))
    if maker.endswith("Registry"):
        words = [target.name]
    elif maker in ("dict", "OrderedDict") or (isinstance(value, nodes.DictDisplay) and not value.keys):
        words = [each.name for each in scope_of(target.module).definitions if _files_into(each, target.name)]
    else:
        return []
    return [each for word in words for each in names.project.decorated_by(word)]


def is_filed_in(names: Names, entry: Decorated, target: Global) -> bool:
    """Whether the entry's decorator is this registry's, and not another of the same name."""
    module = names.project.module(entry.path)
    for definition in scope_of(module).definitions if module else ():
        for decorator in definition.decorators if definition.name == entry.name else ():
            spelled = nodes.dotted(decorator.function if isinstance(decorator, nodes.Call) else decorator)
            assert module is not None
            for name in {spelled, spelled.rpartition(".")[0]} - {""} if spelled else ():
                found = names.resolve(module, name)
                if isinstance(found, Site) and found.module is target.module:
                    return True
    return False


def _files_into(function: nodes.FunctionDef | nodes.ClassDef, name: str) -> bool:
    if not isinstance(function, nodes.FunctionDef) or name not in function.mentions.words:
        return False
    found = occurrences_in(function)
    return any(
        isinstance(item := found.parents[each], nodes.Subscript) and found.assignment_to(item)
        for each in found.names(name)
    )
