"""What the project may do to models without naming their parts, which no trace follows."""

from collections.abc import Callable, Iterable, Iterator

from gpulint.libraries.torch import layers
from gpulint.libraries.words import words
from gpulint.semantic.everywhere.mentions import modules_mentioning
from gpulint.semantic.local.bindings import values_of
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.project import Project
from gpulint.semantic.remembering import remembered
from gpulint.semantic.scopes import qualified_name, scope_of, uses_in
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_FINDS_BY_NAME = words("named_children named_modules get_submodule _modules set_submodule")
_SETS_BY_NAME = words("setattr add_module register_module _modules set_submodule")
_LIST_MEMBERS = words("vars __dict__ getmembers getmembers_static")
_TAKE_NAME = words("getattr setattr getattr_static")
_REFLECT_LATER = words("attrgetter __getattribute__ __getstate__ get_referents get_objects")
_FINDS_CLASSES = words("import_module __import__ __subclasses__ getmembers instantiate locate")


def may_rework_layers(project: Project) -> bool:
    """Whether layers that other code has made may be replaced, or lose their `weight`."""
    return _anywhere(project, _FINDS_BY_NAME | layers.REPARAMETRIZERS | {"register_parameter"}, _reworks_layers)


def may_build_unnamed(project: Project) -> bool:
    """Whether a class may be called through a name that is computed, or through one of its instances."""
    signs = ("__class__", "type", "getattr", "globals", "__dict__", "eval", *_FINDS_CLASSES)
    return _anywhere(project, signs, _builds_unnamed)


def reflected_objects(project: Project) -> list[Site] | None:
    """What may have its attributes reached without their names, apart from torch and options. None for anything."""
    found = [modules_mentioning(project, each) for each in sorted((*_LIST_MEMBERS, *_TAKE_NAME, *_REFLECT_LATER))]
    modules = dict.fromkeys(each for modules in found for each in modules or ())
    if None in found or any(not uses_in(each).words.isdisjoint(_REFLECT_LATER) for each in modules):
        return None
    return [each for module in modules for each in _reflected_in(module) if not _is_library_or_options(each)]


def _anywhere(project: Project, signs: Iterable[str], holds: Callable[[nodes.Module], bool]) -> bool:
    found = (modules_mentioning(project, each) for each in sorted(signs))
    return any(modules is None or any(map(holds, modules)) for modules in found)


@remembered(256)
def _reworks_layers(module: nodes.Module) -> bool:
    used, found = uses_in(module).words, occurrences_in(module)
    if used & _FINDS_BY_NAME and used & _SETS_BY_NAME:
        return True
    deletes = any(isinstance(found.parents[each], nodes.Delete) for each in found.attributes("weight"))
    if "register_parameter" in used and (deletes or not used.isdisjoint(("_parameters", "delattr"))):
        return True
    for name in used & layers.REPARAMETRIZERS:
        for use in found.named(name):
            call = found.call_of(use) or found.call_of(found.parents[use])
            is_handed_on = call is None and qualified_name(Site(module, use)).startswith("torch.")
            if is_handed_on or (call is not None and call.arguments and not isinstance(call.arguments[0], nodes.Call)):
                return True
    return False


@remembered(256)
def _builds_unnamed(module: nodes.Module) -> bool:
    found, imported = occurrences_in(module), scope_of(module).aliases
    classes: list[nodes.Node] = [*found.attributes("__class__"), *found.calls("type")]
    owners = [call.arguments[0] for call in found.calls("getattr") if call.arguments]
    owners += [each.value for each in found.attributes("__dict__")]
    homes = (Site(module, each) for each in owners if nodes.callee_name(each).partition(".")[0] in (*imported, "?"))
    return (
        any(
            found.call_of(each) or isinstance(found.parents.get(each), nodes.Assign)
            for each in classes
            if _is_class(each)
        )
        or any(not qualified_name(each).startswith(("torch", "numpy")) for each in homes)
        or any(found.call_of(each) for name in ("globals", "eval") for each in found.names(name))
        or not uses_in(module).called.isdisjoint(_FINDS_CLASSES)
    )


def _is_class(node: nodes.Node) -> bool:
    """`x.type(...)` converts a tensor, and `type(x.data)` is a tensor's."""
    if not isinstance(node, nodes.Call):
        return True
    return isinstance(node.function, nodes.Name) and nodes.last_name(node.argument(0, "")) not in ("data", "grad")


def _reflected_in(module: nodes.Module) -> Iterator[Site]:
    found = occurrences_in(module)
    yield from (Site(module, each.value) for each in found.attributes("__dict__"))
    for name in sorted((*_LIST_MEMBERS, *_TAKE_NAME)):
        for call in found.calls(name):
            if call.arguments and not (name in _TAKE_NAME and isinstance(call.argument(1, ""), nodes.Constant)):
                yield Site(module, call.arguments[0])


def is_options(owner: Site) -> bool:
    """Whether it is what `parse_args` has returned."""
    given = values_of(owner) if isinstance(owner.node, nodes.Name) else [owner.node]
    return bool(given) and all(map(_parses_options, given))


def _is_library_or_options(owner: Site) -> bool:
    if is_options(owner):
        return True
    return nodes.dotted(owner.node) is not None and qualified_name(owner).partition(".")[0] in ("torch", "numpy")


def _parses_options(value: nodes.Node | None) -> bool:
    return isinstance(value, nodes.Call) and nodes.last_name(value) == "parse_args"
