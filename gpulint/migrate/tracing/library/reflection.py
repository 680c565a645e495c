"""Built-in functions that reach attributes, classes and modules by name."""

from gpulint.libraries.names import last_part
from gpulint.libraries.torch.layers import RUNNING_STATISTICS
from gpulint.migrate.tracing.domain.events import NormTested
from gpulint.migrate.tracing.domain.flow import Flow, Invocation
from gpulint.migrate.tracing.domain.marks import Word, of_kind
from gpulint.migrate.tracing.domain.values import (
    NONE,
    REST,
    UNKNOWN,
    Class,
    Constant,
    Function,
    Kind,
    Library,
    Object,
    Option,
    Package,
    Super,
    Value,
    Wrapped,
    either,
    one,
    things_in,
    union,
    words_in,
)
from gpulint.migrate.tracing.library import networks

_MOST_CANDIDATES = 20


def function(flow: Flow, name: str, call: Invocation) -> Value | None:
    """None if it is none of them."""
    first, site = call.get(0), call.site
    if name == "super":
        return _super(flow)
    if name == "getattr":
        return union([attribute_named(flow, first, call.get(1), call), call.get(2)])
    if name == "setattr":
        flow.set_attribute(first, call.get(1).text or REST, call.get(2), site)
        return NONE
    if name == "vars" and first.all_of(Option):
        return first
    if name in ("globals", "vars"):
        return namespace(flow, first if name == "vars" else one(Package("", flow.frame.module.path)), call)
    if name == "eval" and len(call.positional) == 1:
        visible = _definitions(flow, Package("", flow.frame.module.path))
        return union([*visible, UNKNOWN]) if first.text is None else UNKNOWN
    if name in ("importlib.import_module", "__import__"):
        return _imported(flow, call)
    if name in ("isinstance", "type", "hasattr", "callable", "id"):
        return _type_test(flow, name, call)
    return None


def _super(flow: Flow) -> Value:
    frame = flow.frame
    while frame.outer and not (frame.function and frame.function.owner):
        frame = frame.outer
    method = frame.function
    if method is None or method.owner is None or not method.node.parameters:
        return UNKNOWN
    return Value(tuple(Super(each, method.owner) for each in frame.names[method.node.parameters[0].name].things))


def attribute_named(flow: Flow, owner: Value, name: Value, call: Invocation) -> Value:
    known = [each.value for each in name.all_of(Constant) if isinstance(each.value, str)]
    found = [flow.attribute(owner, each, call.site) for each in known]
    if len(known) < len(name.things):
        for thing in owner.things:
            if isinstance(thing, Package):
                found += _definitions(flow, thing)
            elif isinstance(thing, Library):
                found.append(one(Library(f"{thing.name}.?")))
            elif isinstance(thing, Object) and thing.cls is not None:
                found += thing.fields.values()
            else:
                found.append(flow.attribute(one(thing), "?", call.site))
    return either(found) if any(each.things for each in found) else UNKNOWN


def _definitions(flow: Flow, package: Package) -> list[Value]:
    """A name that is chosen at run time may be any of a module's classes and functions."""
    path = flow.sources.resolve(package.name, package.importer) if package.name else package.importer
    names = flow.trace.modules[path].names if path in flow.trace.modules else {}
    running = {step.frame.function.site for step in flow.steps if step.frame.function}
    found = (thing for value in names.values() for thing in value.things if isinstance(thing, Class | Function))
    return [one(each) for each in found if each.site not in running]


def namespace(flow: Flow, owner: Value, call: Invocation) -> Value:
    found = [each for package in owner.all_of(Package) for each in _definitions(flow, package)]
    found += [value for each in owner.all_of(Object) for value in each.fields.values()]
    found += [one(Library(f"{each.name}.?")) for each in owner.all_of(Library)]
    return flow.bag(Kind.MAPPING, call.site, union(found or [UNKNOWN]))


def _imported(flow: Flow, call: Invocation) -> Value:
    """A name that is built at run time may mean each module whose path has its fixed words."""
    given, importer = call.get(0), flow.frame.module.path
    fixed = frozenset(each for each in of_kind(given.marks | words_in(given), Word) if not each.text.startswith("."))
    defaults = (flow.trace.defaults.get(each.path[-1], UNKNOWN).text for each in given.all_of(Option) if each.path)
    names = [given.text] if given.text else [each for each in defaults if each]
    if not names and fixed:
        dotted = (path.removesuffix(".py").replace("/", ".") for path in flow.sources.files if "__init__" not in path)
        names = [each for each in dotted if fixed <= words_in(one(Constant(each)))]
    found = [flow.module_named(each, importer) for each in names[:_MOST_CANDIDATES] if not each.startswith(".")]
    return union(found) if 0 < len(found) < _MOST_CANDIDATES else one(Object(Kind.FOREIGN, call.site, made=flow.now()))


def _type_test(flow: Flow, name: str, call: Invocation) -> Value:
    if name in ("isinstance", "type") or call.get(1).text == "module":
        networks.escape(flow, call.with_arguments(Value(tuple(call.get(0).all_of(Wrapped)))))
    classes = {last_part(each.name) for each in things_in(call.get(1)) if isinstance(each, Library)}
    site = call.site_of(1)
    if name == "isinstance" and classes & RUNNING_STATISTICS and not classes & {"SyncBatchNorm", "_BatchNorm"} and site:
        flow.emit(NormTested, site)
    own = [each.cls for each in call.get(0).all_of(Object) if each.cls]
    return Value((*own, *UNKNOWN.things)) if name == "type" else UNKNOWN
