"""A module's own weights, as anchors."""

from collections.abc import Iterator, Sequence

from gpulint.analysis.domain.models import has_own_weights
from gpulint.analysis.domain.objects import Instance, Tensor
from gpulint.analysis.queries.anchors.spots import Anchor, Ground, Spot
from gpulint.libraries.torch import layers
from gpulint.semantic.hierarchy import Class
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import uses_in
from gpulint.syntax import nodes

_DEEPEST = 2


def own_weights(spot: Spot, fed: Sequence[Instance]) -> Iterator[Anchor]:
    function, module = spot.frame.function, spot.frame.receiver
    if function is None or module is None or not module.is_module or spot.visible.get("self") is not module:
        return
    for name, path in _weights_in(module, function.owner, 0):
        value = module.fields[name]
        if value in fed and isinstance(value, Instance) and value.cls is None:
            yield Anchor(f"self.{name}{path}", Ground.FED)
        elif not _may_stay_on_cpu(module, name):
            yield Anchor(f"self.{name}{path}", Ground.WEIGHT)


def _weights_in(module: Instance, owner: Class | None, depth: int) -> Iterator[tuple[str, str]]:
    """Each attribute that leads to a weight, with the rest of the way."""
    if owner is None or any(
        not uses_in(each.site.module).words.isdisjoint(layers.REPARAMETRIZERS) for each in owner.ancestry
    ):
        return
    for name, value in module.fields.items():
        if isinstance(value, Tensor):
            path = "" if value.registered and value.sure else None
        else:
            path = _path_to_weight(value, depth) if isinstance(value, Instance) else None
        if path is not None and _is_always_set(module, name, owner):
            yield name, path


def _may_stay_on_cpu(module: Instance, name: str) -> bool:
    """A large table is sometimes left there, and what is looked up in it is moved."""
    uses = module.cls.fields(name) if module.cls else []
    return any(found.member_of(found.call_of(each) or each) in ("cuda", "cpu", "to") for found, each in uses)


def _path_to_weight(layer: Instance, depth: int) -> str | None:
    if layer.escaped or depth > _DEEPEST:
        return None
    if layer.cls is not None:
        inner = _weights_in(layer, layer.cls, depth + 1) if not layer.cls.moves_tensors else ()
        return next((f".{name}{path}" for name, path in inner), None)
    if layer.layer == "Sequential" and layer.site is not None:
        written = getattr(layer.site.node, "arguments", ())
        for position, (child, argument) in enumerate(zip(layer.children, written, strict=False)):
            if not isinstance(child, Instance) or child.site is None or child.site.node is not argument or child.cls:
                break
            if (path := _path_to_weight(child, depth + 1)) is not None:
                return f"[{position}]{path}"
    name = layers.WEIGHT_NAMES.get(layer.layer)
    return f".{name}" if name and has_own_weights(layer) else None


def _is_always_set(module: Instance, name: str, owner: Class) -> bool:
    """Whether every instance that runs this method has the attribute, set once by `__init__`."""
    site = module.assigned.get(name)
    if site is None:
        return False
    *outer, statement = nodes.enclosing_blocks(site.module, site.node.start)
    is_direct = len(outer) > 1 and isinstance(outer[-1], nodes.FunctionDef) and outer[-1].name == "__init__"
    if not is_direct or not any(cls.node is outer[-2] for cls in owner.ancestry):
        return False
    made = module.fields[name]
    if isinstance(made, Instance) and (
        made.site is None or not statement.start <= made.site.node.start < statement.end
    ):
        return False
    found = occurrences_in(outer[-2])
    changes = [
        each
        for each in found.fields(name)
        if found.assignment_to(each) or found.call_taking(each) or isinstance(found.parents[each], nodes.Delete)
    ]
    return len(changes) == 1
