"""Resolves names: locals, globals, and imports across the project."""

import builtins
import re
from functools import lru_cache

from gpulint.analysis.flow import Flow
from gpulint.analysis.joins import weakened
from gpulint.analysis.naming import by_convention
from gpulint.analysis.searching import times
from gpulint.analysis.state import Context, Frame, Namespace
from gpulint.analysis.values import Const, Imported, Library, Package, Thing, Value, new_slots
from gpulint.knowledge.names import IMPLIED_IMPORTS, KNOWN_LIBRARIES
from gpulint.syntax import nodes

_BUILTINS = {name: Library(name) for name in (*dir(builtins), "exit", "quit", "xrange")}
_STAR_EXPORTS = {"torch.nn": re.compile(r"[A-Z]"), "torch.distributed": re.compile(r"[a-z]+_[a-z_]+$|barrier")}
_MOST_STAR_IMPORTS = 40
"""More than this is a lazy package index, where searching each for a name would read the whole library."""


def namespace_of(flow: Flow, path: str) -> Namespace | None:
    if path not in flow.namespaces:
        module = flow.root if path == flow.root.path else flow.project.module(path)
        flow.namespaces[path] = _index(module) if module is not None else None
    return flow.namespaces[path]


def _index(module: nodes.Module) -> Namespace:
    shared = _shared_index(module)
    return Namespace(module, new_slots(), dict(shared.binders), shared.star_imports)


@lru_cache(200)
def _shared_index(module: nodes.Module) -> Namespace:
    """Most traces of a project look into the same few modules."""
    namespace = Namespace(module, new_slots(), {}, [])
    for top in module.body:
        for statement in nodes.statements_in_scope([top]):
            for name in _names_bound_by(statement):
                binders = namespace.binders.setdefault(name, [])
                if not binders or binders[-1] is not top:
                    binders.append(top)
            if isinstance(statement, nodes.Import):
                namespace.star_imports += [alias.target for alias in statement.aliases if alias.bound == "*"]
    return namespace


def _names_bound_by(statement: nodes.Stmt) -> list[str]:
    if isinstance(statement, (nodes.FunctionDef, nodes.ClassDef)):
        return [statement.name]
    if isinstance(statement, nodes.Import):
        return [alias.bound for alias in statement.aliases]
    if isinstance(statement, nodes.Assign):
        return [name for target in statement.targets for name in _roots(target)]
    if isinstance(statement, nodes.Update):
        return _roots(statement.target)
    if isinstance(statement, nodes.Evaluate) and nodes.last_name(statement.value) == "add_argument":
        return _roots(statement.value.function) if isinstance(statement.value, nodes.Call) else []
    return []


def _roots(target: nodes.Expr) -> list[str]:
    if isinstance(target, nodes.Name):
        return [target.id]
    if isinstance(target, nodes.Display):
        return [name for item in target.items for name in _roots(item)]
    if isinstance(target, (nodes.Attribute, nodes.Subscript)) and nodes.last_name(target.value) != "environ":
        return _roots(target.value)
    return []


def look_up(flow: Flow, node: nodes.Name) -> Value:
    name = node.id
    frame: Frame | None = flow.frame
    while frame is not None and frame.function is not None:
        if (value := frame.slots.get(name)) is not None:
            return resolved(flow, value) if type(value) is Imported else value
        frame = frame.function.closure
    namespace = flow.frame.namespace
    value = global_value(flow, namespace, name) or _BUILTINS.get(name)
    if value is None:
        value = Library(IMPLIED_IMPORTS[name]) if name in IMPLIED_IMPORTS else None
        value = namespace.slots[name] = value or by_convention(flow, name, node) or Thing()
    # A global that starts as None is there to be set, perhaps by another module.
    if (
        isinstance(value, Const)
        and flow.frame.function
        and (value.value is None or not _never_changes(namespace, name))
    ):
        return (by_convention(flow, name, node) if value.value is None else None) or weakened(value)
    return value


def _never_changes(namespace: Namespace, name: str) -> bool:
    text = namespace.module.text
    return not times("global ", text) or not times(rf"global .*\b{name}\b", text)


def global_value(flow: Flow, namespace: Namespace, name: str) -> Value | None:
    value = namespace.slots.get(name)
    is_running = namespace.module is flow.root and flow.frame.function is None and flow.frame.namespace is namespace
    if name in namespace.binders and not is_running and (value is None or namespace.module is not flow.root):
        pending = [statement for statement in namespace.binders.pop(name) if statement not in namespace.executed]
        namespace.executed.update(pending)
        with flow.out_of_order(Frame(namespace, namespace.slots, depth=flow.frame.depth + 1), Context()):
            flow.execute(pending)
        value = namespace.slots.get(name)
    if value is None:
        if name == "__name__":
            return Const("__main__" if namespace.module is flow.root else "imported")
        return _star_imported(flow, namespace, name) if name not in _BUILTINS else None
    return resolved(flow, value) if type(value) is Imported else value


def _star_imported(flow: Flow, namespace: Namespace, name: str) -> Value | None:
    sources = namespace.star_imports
    if len(sources) > _MOST_STAR_IMPORTS:
        return None
    namespace.star_imports = []  # star imports can form cycles
    try:
        for source in reversed(sources):
            if source in _STAR_EXPORTS and _STAR_EXPORTS[source].match(name):
                return Library(f"{source}.{name}")
            path = flow.project.resolve(source, namespace.module.path)
            other = namespace_of(flow, path) if path else None
            if other is not None and (value := global_value(flow, other, name)) is not None:
                return value
    finally:
        namespace.star_imports = sources
    return None


def resolved(flow: Flow, imported: Imported) -> Value:
    key = (imported.name, imported.importer)
    if key not in flow.imports:
        flow.imports[key] = Thing()  # imports can form cycles
        flow.imports[key] = _import(flow, *key)
    return flow.imports[key]


def _import(flow: Flow, name: str, importer: str) -> Value:
    if name.partition(".")[0] in KNOWN_LIBRARIES:
        return Library(name)
    dots = len(name) - len(name.lstrip("."))
    parent, _, member = name[dots:].rpartition(".")
    parent = name[:dots] + parent
    parent_path = flow.project.resolve(parent, importer) if parent else None
    if parent_path is not None and parent_path != importer:
        return package_member(flow, Package(parent, importer, parent_path), member)
    path = flow.project.resolve(name, importer)
    if path is not None:
        return Package(name, importer, path)
    return Library(name) if not dots else Thing()


def package_member(flow: Flow, package: Package, name: str) -> Value:
    namespace = namespace_of(flow, package.path) if package.path else None
    full_name = package.name + ("" if package.name.endswith(".") else ".") + name
    value = None
    if namespace is not None and (name in namespace.binders or name in namespace.slots):
        value = global_value(flow, namespace, name)
    if value is None or type(value) is Thing:
        path = flow.project.resolve(full_name, package.importer)
        if path is not None:
            return Package(full_name, package.importer, path)
    if value is None and namespace is not None:
        value = global_value(flow, namespace, name)
    return value or Thing()


def library_member(flow: Flow, library: Library, name: str) -> Value:
    """`a.b` after `import a.b`, where `a` may be a folder of the project that has no `__init__.py`."""
    full_name = f"{library.name}.{name}"
    if library.name.partition(".")[0] not in KNOWN_LIBRARIES and library.name.count(".") < 3:
        importer = flow.frame.namespace.module.path
        key = (full_name, importer)
        if key not in flow.imports:
            path = flow.project.resolve(full_name, importer)
            flow.imports[key] = Package(full_name, importer, path) if path else Library(full_name)
        return flow.imports[key]
    return Library(full_name)
