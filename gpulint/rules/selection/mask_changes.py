"""For GPU301: whether anything may remove or replace the mask that the program has set."""

from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.torch.cuda import MASK_VARIABLE
from gpulint.libraries.words import words
from gpulint.semantic.everywhere.mentions import uses_under_any_alias
from gpulint.semantic.local.bindings import is_bound
from gpulint.semantic.occurrences import Occurrences, occurrences_in
from gpulint.semantic.scopes import uses_in
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_ENVIRONMENT = words("environ environb putenv unsetenv")
_READING_METHODS = words("get copy items keys values")
_READING_FUNCTIONS = words("dict print")


def is_final(trace: Trace, place: Site, value: str) -> bool:
    """CUDA reads the mask only as it starts, which may be long after `place`."""
    for module in _with_imports(trace):
        if uses_in(module).words.isdisjoint(_ENVIRONMENT):
            continue
        found, uses = occurrences_in(module), uses_under_any_alias(module, *_ENVIRONMENT)
        if not all(_is_over_by(Site(module, each), place) or _keeps_mask(found, each, value) for each in uses):
            return False
    return True


def _with_imports(trace: Trace) -> list[nodes.Module]:
    found = {each.path: each for each in trace.modules}
    pending = list(found.values())
    while pending:
        importer = pending.pop()
        imports = (each for each in occurrences_in(importer).parents if isinstance(each, nodes.Import))
        top = (each for each in importer.body if isinstance(each, nodes.Import))
        for name in {name for each in (*top, *imports) for one in each.aliases for name in (one.loads, one.target)}:
            path = trace.project.resolve(name, importer.path)
            if path is not None and path not in found and (module := trace.project.module(path)) is not None:
                found[path] = module
                pending.append(module)
    return list(found.values())


def _is_over_by(use: Site, place: Site) -> bool:
    """Whether it sets the mask in force, or is a plain store that this one overwrites."""
    if place.holds(use):
        return True
    statement = use.statement
    is_store = isinstance(statement, nodes.Assign) and isinstance(statement.value, nodes.Constant)
    return is_store and use.module is place.module and statement in use.module.body and statement.end < place.node.start


def _keeps_mask(found: Occurrences, use: nodes.Node, value: str) -> bool:
    parent = found.parents.get(use)
    if isinstance(parent, nodes.Subscript):
        user = found.parents.get(parent)
        if not is_bound(found, parent) and not isinstance(user, (nodes.Delete, nodes.Update, nodes.Display)):
            return True
        is_same = (
            isinstance(user, nodes.Assign) and isinstance(user.value, nodes.Constant) and user.value.value == value
        )
        return is_same or _is_other_variable(parent.index)
    if isinstance(parent, nodes.Attribute):
        if parent.name not in ("pop", "setdefault"):
            return parent.name in _READING_METHODS
        use = parent
    if call := found.call_of(use):
        return bool(call.arguments) and _is_other_variable(call.arguments[0])
    taker = found.call_taking(use)
    return isinstance(parent, nodes.Compare) or (
        taker is not None and nodes.dotted(taker.function) in _READING_FUNCTIONS
    )


def _is_other_variable(key: nodes.Node) -> bool:
    return isinstance(key, nodes.Constant) and isinstance(key.value, str) and key.value != MASK_VARIABLE
