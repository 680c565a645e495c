"""Whether an expression holds what `torch.compile` returned. The analysis does not tell that from the model."""

from collections.abc import Iterator

from gpulint.analysis.domain.events.models import Compiled
from gpulint.analysis.domain.events.wrappers import Wrapped
from gpulint.analysis.domain.frames import Frame
from gpulint.analysis.domain.objects import Wrapper, bare
from gpulint.analysis.domain.values import Value
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.torch import layers
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_DEEPEST = 12


def is_never_compiled(trace: Trace, model: Value, before: int) -> bool:
    return not any(each.serial < before and bare(each.model) is bare(model) for each in trace.events(Compiled))


def compiled_by(trace: Trace, site: Site, frame: Frame, depth: int = 0) -> Compiled | None:
    """The call whose result the expression holds on some path, perhaps inside a wrapper."""
    node = site.node
    if depth > _DEEPEST or not trace.events(Compiled):
        return None
    if isinstance(node, nodes.Call):
        if (found := next((each for each in trace.events(Compiled) if each.site == site), None)) is not None:
            return found if node.keyword("disable") is None else None
        wraps = any(each.site == site and not each.wrap.strategy.by_framework for each in trace.events(Wrapped))
        same = site.receiver if nodes.last_name(node) in layers.SAME_MODULE else None
        inner = node.argument(0, "module") if wraps else same
        return compiled_by(trace, site.at(inner), frame, depth + 1) if inner else None
    if isinstance(node, nodes.Attribute) and node.name == "module":
        found = compiled_by(trace, site.at(node.value), frame, depth + 1)
        return None if found is None or isinstance(found.model, Wrapper) else found
    sources = (
        [(site.at(node.then), frame), *([] if _takes_module(node.then) else [(site.at(node.otherwise), frame)])]
        if isinstance(node, nodes.Conditional)
        else _sources(site, frame)
    )
    return next(filter(None, (compiled_by(trace, *each, depth + 1) for each in sources)), None)


def _takes_module(node: nodes.Expr) -> bool:
    return isinstance(node, nodes.Attribute) and node.name == "module"


def _sources(variable: Site, frame: Frame) -> Iterator[tuple[Site, Frame]]:
    """What may have been assigned to a variable or field, the latest first."""
    name, function, offset = nodes.dotted(variable.node), frame.function, variable.node.start
    if name is None:
        return
    is_local = function is not None and function.site.holds(variable)
    for store in reversed(_stores(variable.function_or_module.body, name)):
        if store.end <= offset:
            yield variable.at(store.value), frame
            blocks = nodes.enclosing_blocks(variable.module, store.start)[:-1]
            if all(each.start <= offset < each.end for each in blocks):
                return
    if function is None or not is_local:
        return
    names = [each.name for each in function.node.parameters[function.receiver is not None :]]
    if name in names:
        call = frame.call_site
        given = call.node.argument(names.index(name), name) if call and isinstance(call.node, nodes.Call) else None
        if call is not None and given is not None and frame.caller is not None:
            yield call.at(given), frame.caller
    elif name.startswith("self.") and frame.owner is not None and frame.name != "__init__":
        builder = frame.owner.method("__init__")
        if builder is not None and isinstance(builder.node, nodes.FunctionDef):
            yield from ((builder.at(each.value), frame) for each in _stores(builder.node.body, name)[-1:])


def _stores(body: list[nodes.Stmt], name: str) -> list[nodes.Assign]:
    found = (each for each in nodes.statements_in_scope(body) if isinstance(each, nodes.Assign))
    return [
        each
        for each in found
        if any(nodes.dotted(item) == name for target in each.targets for item in getattr(target, "items", [target]))
    ]
