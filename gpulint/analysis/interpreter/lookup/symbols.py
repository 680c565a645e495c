"""The values of names: locals, globals, and imports across the project."""

import builtins

from gpulint.analysis.domain.frames import Frame, Namespace
from gpulint.analysis.domain.objects import Context
from gpulint.analysis.domain.preference import weakened
from gpulint.analysis.domain.values import Const, Imported, Library, Package, Thing, Value
from gpulint.analysis.guesses.ranks import guess
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries.names import IMPLIED_IMPORTS
from gpulint.libraries.strategies import WRAPPERS
from gpulint.semantic.resolution import Global, Importable, Target
from gpulint.syntax import nodes

_BUILTINS = {name: Library(name) for name in (*dir(builtins), "exit", "quit", "xrange")}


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
        value = (
            Library(IMPLIED_IMPORTS[name])
            if _is_implied(flow, namespace, name)
            else guess(name, namespace.module, node)
        )
        value = namespace.slots[name] = value or Thing(from_outside=True)
    # A global that starts as None is there to be set, perhaps by another module.
    if (
        type(value) is Const
        and flow.frame.function
        and (value.value is None or name in namespace.scope.everything.rebinds)
    ):
        return (guess(name, namespace.module, node) if value.value is None else None) or weakened(value)
    return value


def _is_implied(flow: Flow, namespace: Namespace, name: str) -> bool:
    """A wrapper's name alone is evidence only where its import may be out of sight."""
    if IMPLIED_IMPORTS.get(name) not in WRAPPERS:
        return name in IMPLIED_IMPORTS
    return bool(namespace.scope.star_imports) or not namespace.scope.aliases or flow.program.project.is_snippet


def global_value(flow: Flow, namespace: Namespace, name: str) -> Value | None:
    value = namespace.slots.get(name)
    is_root = namespace.module is flow.program.root
    is_pending = (value is None or not is_root) and name not in namespace.asked and name in namespace.scope.binders
    if is_pending and not (is_root and flow.frame.function is None and flow.frame.namespace is namespace):
        _run_binders(flow, namespace, name)
        value = namespace.slots.get(name)
    if value is None:
        if name == "__name__":
            return Const("__main__" if is_root else "imported")
        is_starred = namespace.scope.star_imports and name not in _BUILTINS
        return value_of(flow, flow.program.names.starred(namespace.module, name)) if is_starred else None
    return resolved(flow, value) if type(value) is Imported else value


def _run_binders(flow: Flow, namespace: Namespace, name: str) -> None:
    namespace.asked.add(name)
    pending = [statement for statement in namespace.scope.binders[name] if statement not in namespace.executed]
    namespace.executed.update(pending)
    with flow.out_of_order(flow.top_frame(namespace), Context()):
        flow.execute(pending)


def value_of(flow: Flow, target: Target) -> Value | None:
    if isinstance(target, Global):
        return global_value(flow, flow.program.namespace(target.module), target.name)
    if isinstance(target, Importable):
        return Package(target)
    return Library(target) if target is not None else None


def resolved(flow: Flow, imported: Imported) -> Value:
    key, known = (imported.name, imported.importer), flow.program.imports
    if key not in known:
        known[key] = Thing()  # imports can form cycles
        known[key] = value_of(flow, flow.program.names.imported(*key)) or Thing(from_outside=True)
    return known[key]


def package_member(flow: Flow, package: Package, name: str) -> Value:
    namespace = flow.program.namespace_at(package.target.path)
    if namespace is not None and name in namespace.slots:
        return global_value(flow, namespace, name) or Thing()
    return value_of(flow, flow.program.names.member(package.target, name)) or Thing(from_outside=True)


def library_member(flow: Flow, library: Library, name: str) -> Value:
    found = flow.program.names.library_member(library.name, name, flow.module.path)
    return Library(found) if isinstance(found, str) else Package(found)
