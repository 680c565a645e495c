"""Whether a sampler's loader gets a single iterator, so that there is no second epoch."""

from gpulint.analysis.domain.events.data import Constructed
from gpulint.analysis.domain.values import Thing, options_of
from gpulint.analysis.queries.trace import Trace
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import qualified_name, uses_in
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_REPEATING = (nodes.Loop, nodes.Comprehension, nodes.Lambda)
_DESCRIBING = ("dataset", "batch_size", "num_workers")


def is_read_once(trace: Trace, made: Constructed) -> bool:
    """A loader or sampler of the project's own may start again by itself."""
    loaders = [
        each
        for each in trace.events(Constructed)
        if any(sampler is made.instance for sampler in options_of(each.instance.fields.get("sampler", Thing())))
    ]
    if len(loaders) != 1 or made.instance.cls or loaders[0].instance.cls or loaders[0].context.loops:
        return False
    for site in loaders[0].way_there:
        uses = _uses_of_result(trace, site)
        if len(uses) != 1 or uses[0].module is not site.module or uses[0].function is not site.function:
            return False
        parent = occurrences_in(site.module).parents.get(uses[0].node)
        if not isinstance(parent, nodes.Return):
            return _starts_one_pass(uses[0])
    return False


def _uses_of_result(trace: Trace, call: Site) -> list[Site]:
    """Those that may read batches: of the variable or field that takes it, or else the call itself."""
    store = occurrences_in(call.module).parents.get(call.node)
    if not isinstance(store, nodes.Assign) or len(store.targets) != 1:
        return [call]
    target = store.targets[0]
    if isinstance(target, nodes.Attribute):
        modules = (each for each in trace.modules if target.name in uses_in(each).words)
        uses = [Site(each, use) for each in modules for use in occurrences_in(each).attributes(target.name)]
    elif isinstance(target, nodes.Name):
        is_global = any(isinstance(each, nodes.Declare) for each in getattr(call.function, "body", ()))
        scope = call.module if is_global else call.function_or_module
        uses = [call.at(each) for each in occurrences_in(scope).names(target.id)]
    else:
        return []
    return [each for each in uses if each.node is not target and not _only_describes(each)]


def _only_describes(use: Site) -> bool:
    return _passed_to(use) == "len" or occurrences_in(use.module).member_of(use.node) in _DESCRIBING


def _passed_to(use: Site) -> str:
    call = occurrences_in(use.module).call_taking(use.node)
    return qualified_name(use.at(call)) if call else ""


def _starts_one_pass(use: Site) -> bool:
    """`itertools.cycle` would replay it."""
    if _passed_to(use) != "iter" or "itertools.cycle" in uses_in(use.module).calls:
        return False
    return not any(isinstance(each, _REPEATING) for each in occurrences_in(use.module).ancestors(use.node))
