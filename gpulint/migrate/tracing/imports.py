"""A module of the project runs when it is first imported."""

from gpulint.migrate.tracing import members
from gpulint.migrate.tracing.domain.flow import Flow
from gpulint.migrate.tracing.domain.values import REST, Constant, Frame, Library, Package, Value, one
from gpulint.syntax import nodes


def load(flow: Flow, module: nodes.Module, name: str) -> None:
    if module.path in flow.trace.modules:
        return
    frame = flow.trace.modules[module.path] = Frame(module, {"__name__": one(Constant(name))})
    with flow.entering(frame):
        flow.execute(module.body)
    flow.ended = ""
    flow.keep(frame.names)


def module_named(flow: Flow, name: str, importer: str) -> Value:
    sources, dots = flow.sources, len(name) - len(name.lstrip("."))
    parts = name[dots:].split(".")
    for length in range(1, len(parts) + 1):
        path = sources.resolve(name[:dots] + ".".join(parts[:length]), importer)
        if path is not None:
            load(flow, sources.module(path), name)
    if path is not None or dots or sources.is_folder(name, importer):
        return one(Package(name, importer))
    return one(Library(name))


def run(flow: Flow, node: nodes.Import) -> None:
    importer, names = flow.frame.module.path, flow.frame.names
    for alias in node.aliases:
        loaded = flow.module_named(alias.loads, importer)
        if alias.bound == "*":
            _import_all(flow, loaded)
        elif len(alias.target) > len(alias.loads):
            member = alias.target[len(alias.loads) :].lstrip(".")
            packages = loaded.all_of(Package)
            value = members.package_member(flow, packages[0], member) if packages else one(Library(alias.target))
            flow.store(flow.frame.declared.get(alias.bound, names), alias.bound, value)
        else:
            is_own = loaded.all_of(Package)
            flow.store(names, alias.bound, one(Package(alias.target, importer) if is_own else Library(alias.target)))


def _import_all(flow: Flow, source: Value) -> None:
    names = flow.frame.names
    flow.add(names, REST, Value(tuple(source.all_of(Library))))
    for package in source.all_of(Package):
        path = flow.sources.resolve(package.name, package.importer)
        for name, value in list(flow.trace.modules[path].names.items()) if path else ():
            if name is REST:
                flow.add(names, REST, value)
            elif not str(name).startswith("_"):
                flow.store(names, name, value)
