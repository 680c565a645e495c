"""Rewrites of `torch.cuda.FloatTensor(...)` and `.type(torch.cuda.FloatTensor)`, also through a variable."""

from collections.abc import Iterator

from gpulint.analysis.domain.events.devices import Form, Placement, TypeUsed
from gpulint.analysis.domain.evidence import is_whole_tensor
from gpulint.analysis.domain.objects import Tensor
from gpulint.analysis.domain.values import Const, Items, Library, Number, Thing, Value, text_of
from gpulint.analysis.queries.anchors.spots import Anchor, Ground
from gpulint.analysis.queries.trace import Trace
from gpulint.diagnostics import Edit
from gpulint.edits import expressions
from gpulint.edits.imports import imported_name, imports_of
from gpulint.libraries.torch.tensors import ARRAY_MAKERS, LEGACY_DTYPES
from gpulint.rules.proposals import Precondition
from gpulint.rules.support.reporting import Fact
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import name_at, qualified_name, scope_of, uses_in
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_DEFAULT_TYPE = "torch.Tensor"
_CPU_TYPES = {f"torch.{name}": dtype for name, dtype in LEGACY_DTYPES.items()}
_DTYPES = {**_CPU_TYPES, **{f"torch.cuda.{name}": dtype for name, dtype in LEGACY_DTYPES.items()}}
_UNKNOWN = "?"
_CHANGES_DEFAULT = "changes the default dtype"


def stated_by(trace: Trace) -> Iterator[Fact]:
    if not trace.uses.called.isdisjoint(("set_default_dtype", "set_default_tensor_type")):
        yield Fact(_CHANGES_DEFAULT)
    for used in trace.events(TypeUsed):
        chosen = used.type
        if isinstance(chosen, Library):
            options = [chosen.name, *chosen.others]
        else:
            is_unseen = isinstance(chosen, Thing) and chosen.from_outside
            options = [] if is_unseen else [_UNKNOWN] if text_of(chosen) is None else [f"text {text_of(chosen)}"]
        if not _is_spelled_out(used.site):
            for option in options:
                name = option.removeprefix("text ")
                yield Fact(_may_be(used.site, _DTYPES.get(name, "default" if name == _DEFAULT_TYPE else _UNKNOWN)))
                yield from [Fact(_may_be(used.site, "without dtype"))] if option not in _DTYPES else []
                yield from [Fact(_may_be(used.site, "on the CPU"))] if not name.startswith("torch.cuda.") else []


def _may_be(call: Site, kind: str) -> str:
    return f"the type may be {kind}:{call.key}"


def _type_in(call: Site) -> Site:
    assert isinstance(call.node, nodes.Call)
    is_conversion = nodes.last_name(call.node) == "type" and isinstance(call.node.function, nodes.Attribute)
    return call.at((call.node.argument(0, "dtype") if is_conversion else None) or call.node.function)


def _is_spelled_out(call: Site) -> bool:
    if not isinstance(call.node, nodes.Call):
        return True
    named = _type_in(call)
    is_alias = isinstance(named.node, nodes.Name) and len(scope_of(call.module).binders.get(named.node.id, ())) > 1
    is_direct = not isinstance(named.node, nodes.Call) and qualified_name(named).startswith("torch.")
    return isinstance(named.node, nodes.Constant) or (is_direct and not is_alias and _is_unconditional(named))


def _is_unconditional(named: Site) -> bool:
    binders = scope_of(named.module).binders.get(nodes.dotted(named.node) or "", [])
    is_rebound = nodes.dotted(named.node) in uses_in(named.module).rebinds
    return not is_rebound and all(isinstance(each, nodes.Import) for each in binders)


def rewrites(placement: Placement, anchor: Anchor) -> Iterator[tuple[Edit, list[Precondition]]]:
    site = placement.site
    torch = imported_name(site.module, "torch") or ("torch" if not imports_of(site.module) else None)
    filler = _factory_that_fills(site) if placement.form is Form.LEGACY_CONSTRUCTOR else None
    factory, needs = _factory(placement) if placement.form is Form.LEGACY_CONSTRUCTOR and not filler else ("", [])
    if torch is None or factory is None or not isinstance(site.node, nodes.Call):
        return
    for dtype, is_right in _dtypes(placement, anchor, torch):
        keywords = {"dtype": dtype, "device": anchor.device}
        if filler is not None:
            edit = expressions.change_keywords(site.module, filler, keywords, drop=["out"])
        elif factory:
            edit = expressions.change_keywords(site.module, site.node, keywords, function=f"{torch}.{factory}")
        else:
            edit = expressions.move_to(site.module, site.node, anchor.device, dtype)
        yield edit, [*needs, *is_right]


def _factory_that_fills(blank: Site) -> nodes.Call | None:
    """The `torch.arange(n, out=blank)` around it."""
    call = occurrences_in(blank.statement).call_taking(blank.node)
    if call is None or [each.name for each in call.keywords] != ["out"] or call.keywords[0].value is not blank.node:
        return None
    return call if qualified_name(blank.at(call)) in ("torch.arange", "torch.zeros", "torch.ones") else None


def _dtypes(placement: Placement, anchor: Anchor, torch: str) -> Iterator[tuple[str, list[Precondition]]]:
    site, own = placement.site, LEGACY_DTYPES[placement.api]
    if _is_spelled_out(site):
        yield f"{torch}.{own}", []
        return
    named = _type_in(site)
    # On the path with a CPU type, only what the tensor is used with is sure to be on the CPU too.
    is_tied = anchor.ground not in (Ground.WEIGHT, Ground.MOVED_BEFORE, Ground.MODULE_ARGUMENT)
    follows = Precondition("the type is never a CPU one", unless=() if is_tied else (_may_be(site, "on the CPU"),))
    if nodes.dotted(named.node):
        has_dtype = Precondition(f"{named.quote} is always a tensor type", unless=(_may_be(site, "without dtype"),))
        yield f"{named.code}.dtype", [has_dtype, follows]
    others = {*LEGACY_DTYPES.values(), _UNKNOWN, "default"} - {own, "default" if own == "float32" else own}
    doubts = (*(_may_be(site, each) for each in sorted(others)), _CHANGES_DEFAULT)
    yield f"{torch}.{own}", [Precondition(f"{named.quote} always means {own}", unless=doubts), follows]


def _factory(placement: Placement) -> tuple[str | None, list[Precondition]]:
    """A legacy constructor takes either sizes or data, and which it is decides the modern factory."""
    node, given = placement.site.node, placement.call.arguments
    assert isinstance(node, nodes.Call)
    if node.keywords or not given or any(isinstance(each, nodes.Starred) for each in node.arguments):
        return None, []
    first, value = node.arguments[0], given[0]
    if len(given) > 1 or _is_size(value, placement.site.at(first)):
        return "empty", []
    if isinstance(first, nodes.Subscript) and isinstance(first.index, nodes.Slice):
        first = first.value
        if isinstance(first, nodes.Call) and _is_size(value, placement.site.at(first)):
            return "empty", []
    if isinstance(first, nodes.Attribute) and first.name == "shape":
        owner = placement.visible.get(nodes.dotted(first.value) or "")
        is_sure = isinstance(owner, Tensor) or (isinstance(owner, Thing) and is_whole_tensor(owner.handed))
        return "empty", [Precondition("the shape is a tensor's, since an array's is taken for data", is_sure)]
    return ("tensor" if _is_data(value, node.arguments[0]) else None), []


def _is_size(value: Value, site: Site) -> bool:
    is_int = isinstance(value, Const) and type(value.value) is int
    if isinstance(site.node, nodes.Call):
        return name_at(site) in ("size", "Size", "numel", "len") and not qualified_name(site).startswith("numpy.")
    return is_int or (
        isinstance(value, Number)
        and isinstance(site.node, (nodes.Subscript, nodes.Binary, nodes.Name))
        and not _is_parameter(site)
    )


def _is_parameter(site: Site) -> bool:
    """Another caller may pass a list."""
    parameters = (
        each.name for outer in site.around if isinstance(outer, nodes.FunctionDef) for each in outer.parameters
    )
    return (nodes.dotted(site.node) or "") in parameters


def _is_data(value: Value, node: nodes.Expr) -> bool:
    if isinstance(value, Items) and value.site is not None:
        node = value.site.node if isinstance(node, nodes.Name) and isinstance(value.site.node, nodes.Expr) else node
    if isinstance(node, nodes.Call):
        return isinstance(value, Thing) and value.array and nodes.last_name(node) in ARRAY_MAKERS
    return isinstance(node, (nodes.Display, nodes.Comprehension))
