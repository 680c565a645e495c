"""Whether a module has been moved to the GPU as a whole by the time that one of its attributes is used.

The usual proof is a witness: a layer that the constructor leaves on the CPU, and that computes in the same call. Only a
move of the module, or of one that holds it, can have brought that layer to the GPU.
"""

from collections.abc import Iterator
from itertools import chain

from gpulint.analysis.domain.models import has_own_weights
from gpulint.analysis.domain.objects import Instance, Stored
from gpulint.analysis.domain.values import Status, Value, options_of
from gpulint.analysis.queries.callers import is_used_outside
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.torch import layers
from gpulint.rules.proposals import Precondition
from gpulint.rules.support.placing import grounds, lifetimes
from gpulint.rules.support.reporting import Fact
from gpulint.semantic.everywhere.mentions import is_mentioned, methods_named, references_to
from gpulint.semantic.everywhere.reflection import may_build_unnamed
from gpulint.semantic.hierarchy import Class
from gpulint.semantic.local.sure_calls import always_called
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_DEEPEST = 6
_FILLS_CONTAINER = ("append", "extend", "add_module")
_GROUPINGS = (nodes.Display, nodes.DictDisplay, nodes.Comprehension, nodes.Starred, nodes.Conditional)
_MOVERS = ("_apply", "to", "cuda")
_CALLED_FOR_CHILDREN = ("_apply", "train", "_load_from_state_dict", "set_extra_state")
_Doubts = list[str]
"""A proof, as the facts that would undo it."""


def stated_by(trace: Trace) -> Iterator[Fact]:
    for module in trace.once(grounds.split_modules):
        yield from (Fact(_is_split(cls)) for cls in (module.cls.ancestry if module.cls else ()))


def _is_split(cls: Class) -> str:
    return f"lies partly on the CPU:{cls.site.key}"


def needs_of(trace: Trace, stored: Stored) -> list[Precondition]:
    """For what is registered. That goes along with every later move too, so the first one is proof enough."""
    doubts = _proof(trace, stored.owner, stored.name, 0)
    is_moved = Precondition("the module is moved to the GPU as a whole", doubts is not None, unless=tuple(doubts or ()))
    assert stored.owner.cls is not None
    is_idle = _is_idle(trace, stored.owner.cls, stored.name, 0) and not may_build_unnamed(trace.project)
    return [
        is_moved,
        Precondition("nothing uses the module or its weights before that move", is_idle),
        Precondition("no layer runs code of its own when it is moved, loaded or switched", not trace.once(_has_hooks)),
    ]


def _has_hooks(trace: Trace) -> bool:
    """Anywhere in the project, since the trace need not know every child of a model."""
    if is_mentioned(trace.project, *layers.LOAD_HOOK_SETTERS):
        return True
    owners = (cls for name in _CALLED_FOR_CHILDREN for cls, _ in methods_named(trace.project, name))
    return any(trace.class_at(each).is_module for each in owners)


def _proof(trace: Trace, owner: Instance, name: str, depth: int) -> _Doubts | None:
    """From the attribute's module up through those that hold it."""
    cls = owner.cls
    if cls is None or depth > _DEEPEST or any(map(cls.defines, _MOVERS)):
        return None
    built = _constructions(trace, cls)
    left = [each for each in built if not lifetimes.is_moved_first(trace.project, cls, each)]
    if built and not left:
        return []
    witnesses = [_witness(trace, owner, each, 0) for each in _entries(trace, cls, name)]
    if all(witnesses):
        part = owner.fields.get(name)
        may_move_input = depth > 0 or (isinstance(part, Instance) and part.cls is not None)
        return [*chain(*witnesses), grounds.MOVES_PARTS, *([grounds.MOVES_INPUT] if may_move_input else [])]
    holders = (_holder_of(trace, each) for each in left)
    proofs = [_proof(trace, *each, depth + 1) if each else None for each in holders]
    if not proofs or None in proofs or may_build_unnamed(trace.project):
        return None
    return [each for proof in proofs for each in proof or ()]


def _is_idle(trace: Trace, cls: Class, name: str, depth: int) -> bool:
    """Whether every instance that the project makes, itself or in a holder, is left alone until it is moved."""
    if depth > _DEEPEST or cls.node.decorators or cls.calls(("cls",)) or any(map(cls.defines, _MOVERS)):
        return False
    uses = references_to(trace.project, cls.site, is_method=False)
    return (
        uses is not None
        and lifetimes.is_left_alone_while_built(cls)
        and all(_keeps_idle(trace, cls, name, each, depth) for each in uses)
    )


def _keeps_idle(trace: Trace, cls: Class, name: str, use: Site, depth: int) -> bool:
    found = occurrences_in(use.module)
    parent = found.parents.get(use.node)
    if call := found.call_of(use.node):
        if lifetimes.is_moved_first(trace.project, cls, use.at(call)):
            return True
        holder = _holder_of(trace, use.at(call)) if _goes_straight_to_field(use.at(call)) else None
        return holder is not None and holder[0].cls is not None and _is_idle(trace, holder[0].cls, holder[1], depth + 1)
    if isinstance(parent, nodes.ClassDef):
        child = trace.class_at(use.at(parent))
        added = set(lifetimes.constructor_parts(child)) - set(lifetimes.constructor_parts(cls))
        is_used = any(occurrences_in(each.node).fields(name) for each in added)
        return not is_used and _is_idle(trace, child, name, depth + 1)
    is_annotation = isinstance(parent, nodes.Parameter) and parent.annotation is use.node
    return is_annotation or found.member_of(use.node) == "__init__" or _makes_no_instance(use)


def _goes_straight_to_field(built: Site) -> bool:
    """Through nothing but containers."""
    parents, node = occurrences_in(built.module).parents, built.node
    while True:
        node = parents[node]
        if isinstance(node, nodes.Assign):
            return all(nodes.dotted(getattr(each, "value", None)) == "self" for each in node.targets)
        if isinstance(node, nodes.Call):
            if nodes.last_name(node) in _FILLS_CONTAINER:
                return nodes.callee_name(node.function).startswith("self.")
            if nodes.last_name(node) not in (*layers.CONTAINERS, "OrderedDict"):
                return False
        elif not isinstance(node, _GROUPINGS):
            return False


def _makes_no_instance(use: Site) -> bool:
    return nodes.last_name(occurrences_in(use.module).call_taking(use.node)) in ("super", "isinstance")


def _entries(trace: Trace, cls: Class, name: str) -> list[str]:
    """The methods through which other code gets to the attribute."""
    methods = [each for each in cls.method_names if each != "__init__"]
    uses = [use for _, use in cls.fields(name)]
    users = {
        each
        for each in methods
        if (site := cls.method(each)) and not occurrences_in(site.node).parents.keys().isdisjoint(uses)
    }
    inner = frozenset[str]().union(*(each.own_calls for each in cls.uses))
    return [
        each
        for each in methods
        if not users.isdisjoint((each, *cls.called_from(each)))
        and (each == "forward" or each not in inner or is_used_outside(trace, cls, each, is_callable=True))
    ] or ["forward"]


def _witness(trace: Trace, owner: Instance, method: str, depth: int) -> _Doubts:
    """Empty if the method has none."""
    cls = owner.cls
    site = cls.method(method) if cls else None
    if cls is None or site is None or depth > _DEEPEST:
        return []
    for name, called in always_called(site):
        layer = owner.fields.get(name)
        if cls.defines(name):
            found = _witness(trace, owner, name, depth + 1)
        elif layer is not None and not _is_placed_by_class(cls, name):
            options = [_has_unplaced_weights(trace, each, called or "forward", depth) for each in options_of(layer)]
            found = [grounds.moved_alone(name), *(each for own in options for each in own or ())]
            found = [] if None in options else found
        else:
            continue
        if found:
            return [*found, _is_split(cls)]
    return []


def _is_placed_by_class(cls: Class, name: str) -> bool:
    return any(not uses_of(each).words.isdisjoint(("cuda", "to", "device")) for each in cls.stores(name))


def _has_unplaced_weights(trace: Trace, layer: Value, method: str, depth: int) -> _Doubts | None:
    if not isinstance(layer, Instance) or layer.escaped:
        return None
    if layer.cls is not None:
        return _witness(trace, trace.built_afresh(layer), method, depth + 1) or None
    if method != "forward" or layer.status(Status.PLACE) is not None:
        return None
    if layer.layer != "Sequential":
        return [] if has_own_weights(layer) and "device" not in getattr(layer.built_with, "keywords", ()) else None
    inner = (_has_unplaced_weights(trace, each, method, depth + 1) for each in layer.children[:_DEEPEST])
    return next((each for each in inner if each is not None), None)


def _constructions(trace: Trace, cls: Class) -> list[Site]:
    """Empty if the class is also put to another use, as by a subclass or a registry."""
    built: list[Site] = []
    if cls.node.decorators or cls.calls(("cls",)):
        return built
    for use in references_to(trace.project, cls.site, is_method=False) or ():
        found = occurrences_in(use.module)
        if call := found.call_of(use.node):
            built.append(use.at(call))
        elif not _makes_no_instance(use):
            return []
    return built


def _holder_of(trace: Trace, built: Site) -> tuple[Instance, str] | None:
    """The module whose constructor makes and registers it, and the attribute."""
    around = built.around
    scopes = [each for each in around if isinstance(each, (nodes.ClassDef, nodes.FunctionDef))]
    if len(scopes) < 2 or not isinstance(scopes[-2], nodes.ClassDef) or scopes[-1].name != "__init__":
        return None
    cls, targets = trace.class_at(built.at(scopes[-2])), getattr(around[-1], "targets", ())
    if not cls.is_module or any(isinstance(each, nodes.Name) for each in targets):
        return None
    holder = trace.stand_in(cls)
    name = next((name for name, value in holder.fields.items() if _holds(value, built)), None)
    if name is None or is_used_outside(trace, cls, name, is_callable=True) or _is_used_while_built(cls, name):
        return None
    return holder, name


def _holds(value: Value, built: Site, depth: int = 0) -> bool:
    modules = [each for each in options_of(value) if isinstance(each, Instance) and each.is_module]
    inner = (child for each in modules if each.cls is None and depth < _DEEPEST for child in each.children)
    return any(each.site == built for each in modules) or any(_holds(each, built, depth + 1) for each in inner)


def _is_used_while_built(cls: Class, name: str) -> bool:
    return any(
        not found.assignment_to(use)
        and found.member_of(use) not in _FILLS_CONTAINER
        and nodes.last_name(found.call_taking(use)) != "len"
        for found in (occurrences_in(each.node) for each in lifetimes.constructor_parts(cls))
        for use in found.fields(name)
    )
