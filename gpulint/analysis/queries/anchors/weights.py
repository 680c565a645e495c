"""A module's own weights, as anchors."""

from collections.abc import Collection, Iterator, Sequence

from gpulint.analysis.domain.models import has_own_weights
from gpulint.analysis.domain.objects import Instance, Tensor
from gpulint.analysis.domain.values import options_of
from gpulint.analysis.queries.anchors.spots import Anchor, Ground, Spot
from gpulint.libraries.torch import layers
from gpulint.semantic.hierarchy import Class
from gpulint.semantic.local.sure_calls import always_called
from gpulint.semantic.occurrences import occurrences_in, shape_of
from gpulint.semantic.scopes import uses_in
from gpulint.syntax import nodes

_DEEPEST = 2


def own_weights(spot: Spot, fed: Sequence[Instance]) -> Iterator[Anchor]:
    function, module = spot.frame.method.function, spot.frame.receiver
    if function is None or module is None or not module.is_module or spot.frame.method.slots.get("self") is not module:
        return
    if spot.visible.get("self", module) is not module:
        return
    called = {name for name, _ in always_called(function.site)} if fed and spot.frame.function is function else set()
    for name, path in _weights_in(module, function.owner, 0, called):
        value = module.fields[name]
        if all(each in fed and isinstance(each, Instance) and each.cls is None for each in options_of(value)):
            yield Anchor(f"self.{name}{path}", Ground.FED)
        elif not _may_stay_on_cpu(module, name):
            yield Anchor(f"self.{name}{path}", Ground.WEIGHT)


def _weights_in(
    module: Instance, owner: Class | None, depth: int, called: Collection[str] = ()
) -> Iterator[tuple[str, str]]:
    """Each attribute that leads to a weight, with the rest of the way. Those `called` exist wherever the code ran."""
    if owner is None or any(
        not uses_in(each.site.module).words.isdisjoint(layers.REPARAMETRIZERS) for each in owner.ancestry
    ):
        return
    for name in module.assigned:  # `fields` also holds every attribute that was only read
        if (value := module.fields.get(name)) is None:
            continue
        if isinstance(value, Tensor):
            path = "" if value.registered and value.sure else None
        else:
            paths = {_path_to_weight(each, depth) if isinstance(each, Instance) else None for each in options_of(value)}
            path = paths.pop() if len(paths) == 1 else None
        if path is not None and _is_always_set(module, name, owner, exists=name in called):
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


def _is_always_set(module: Instance, name: str, owner: Class, exists: bool) -> bool:
    """Whether every instance has the attribute, which `__init__` alone sets, once on each path."""
    site = module.assigned.get(name)
    around = nodes.enclosing_blocks(site.module, site.node.start) if site else []
    cls = next((each for each in owner.ancestry if each.node in around), None)
    constructor = cls.members.get("__init__") if cls else None
    if cls is None or not isinstance(constructor, nodes.FunctionDef):
        return False
    found = occurrences_in(cls.node)
    uses = found.fields(name)
    stores = [each for use in uses if (each := found.assignment_to(use)) and not _only_moves(each, use)]
    if any(found.call_taking(each) or isinstance(found.parents[each], nodes.Delete) for each in uses):
        return False
    made = [each.site for each in options_of(module.fields[name]) if isinstance(each, Instance)]
    is_made_there = all(each and any(store.start <= each.node.start < store.end for store in stores) for each in made)
    is_own = all(each in occurrences_in(constructor).parents for each in stores)
    is_covered = (exists and is_own and bool(made)) or len(stores) == _count_covering(constructor.body, stores) > 0
    return is_made_there and is_covered and len(made) in (0, len(stores))


def _only_moves(store: nodes.Assign, target: nodes.Attribute) -> bool:
    callee = getattr(store.value, "function", None)
    return (
        isinstance(callee, nodes.Attribute)
        and callee.name in ("cuda", "to")
        and shape_of(callee.value) == shape_of(target)
    )


def _count_covering(body: list[nodes.Stmt], stores: Sequence[nodes.Assign]) -> int:
    """How many of the stores it takes for every path through a block to pass one; 0 if some path passes none."""
    for statement in nodes.unconditional(body):
        if statement in stores:
            return 1
        if isinstance(statement, nodes.If):
            counts = [_count_covering(each, stores) for each in (statement.body, statement.otherwise)]
            if all(counts):
                return sum(counts)
    return 0
