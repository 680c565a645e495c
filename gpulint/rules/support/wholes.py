"""Whether a module has been moved to the GPU as a whole by the time that one of its attributes is used.

The usual proof is a witness: a layer that the constructor leaves on the CPU, and that computes in the same call. Only a
move of the module, or of one that holds it, can have brought that layer to the GPU.
"""

from collections.abc import Iterator
from itertools import chain

from gpulint.analysis.domain.events import FirstParameter
from gpulint.analysis.domain.models import has_own_weights
from gpulint.analysis.domain.objects import Instance, Stored
from gpulint.analysis.domain.values import Status, Value, options_of
from gpulint.analysis.queries.callers import is_used_outside
from gpulint.analysis.queries.trace import Trace
from gpulint.rules.proposals import Precondition
from gpulint.rules.support import grounds
from gpulint.rules.support.reporting import Fact
from gpulint.semantic.hierarchy import Class
from gpulint.semantic.mentions import references_to
from gpulint.semantic.occurrences import Occurrences, occurrences_in
from gpulint.semantic.paths import always_called
from gpulint.semantic.reflection import LISTS_PARTS, may_build_unnamed, may_set_weights
from gpulint.semantic.scopes import uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_DEEPEST = 6
_FILLS_CONTAINER = ("append", "extend", "add_module")
_KEEP_PARAMETERS = ("SGD", "Adam", "AdamW", "RMSprop")
_LOOKS_EARLY = "looks at a model's first parameter before moving the model"
_Doubts = list[str]
"""A proof, as the facts that would undo it."""


def stated_by(trace: Trace) -> Iterator[Fact]:
    for module in trace.once(grounds.split_modules):
        yield from (Fact(_is_split(cls)) for cls in (module.cls.ancestry if module.cls else ()))
    if any(each.precedes_move for each in trace.events(FirstParameter)):
        yield Fact(_LOOKS_EARLY)


def _is_split(cls: Class) -> str:
    return f"lies partly on the CPU:{cls.site.key}"


def needs_of(trace: Trace, stored: Stored, is_registered: bool) -> list[Precondition]:
    """What is registered already goes along with every later move too, so the first one is proof enough."""
    proof = _Search(trace, is_registered)
    doubts = proof.find(stored.owner, stored.name, 0)
    is_moved = Precondition("the module is moved to the GPU as a whole", doubts is not None, unless=tuple(doubts or ()))
    if not is_registered:
        return [is_moved]
    is_touched = any(map(_lists_parts_while_built, proof.classes)) or (proof.is_late and may_set_weights(trace.project))
    return [
        is_moved,
        Precondition("nothing copies or draws its weights before that move", not is_touched),
        Precondition("nothing asks where its weights are before that move", unless=(_LOOKS_EARLY,)),
    ]


class _Search:
    """From the attribute's module up through those that hold it."""

    def __init__(self, trace: Trace, is_registered: bool) -> None:
        self._trace, self._is_registered = trace, is_registered
        self.classes: list[Class] = []
        self.is_late = False
        """Other code may run between the construction and the move."""

    def find(self, owner: Instance, name: str, depth: int) -> _Doubts | None:
        trace, cls = self._trace, owner.cls
        if cls is None or depth > _DEEPEST or any(map(cls.defines, ("_apply", "to", "cuda"))):
            return None
        self.classes.append(cls)
        built = _constructions(trace, cls) if self._is_registered else []
        if built and all(map(_is_moved_at_once, built)) and not may_build_unnamed(trace.project):
            return []
        witnesses = [_witness(trace, owner, each, 0) for each in _entries(trace, cls, name)]
        if all(witnesses):
            self.is_late, part = True, owner.fields.get(name)
            may_move_input = depth > 0 or (isinstance(part, Instance) and part.cls is not None)
            return [*chain(*witnesses), grounds.MOVES_PARTS, *([grounds.MOVES_INPUT] if may_move_input else [])]
        proofs = [self._for_construction(each, depth) for each in built or _constructions(trace, cls)]
        if not proofs or None in proofs or may_build_unnamed(trace.project):
            return None
        return [each for proof in proofs for each in proof or ()]

    def _for_construction(self, built: Site, depth: int) -> _Doubts | None:
        if self._is_registered and _is_moved_at_once(built):
            return []
        holder = _holder_of(self._trace, built)
        return self.find(*holder, depth + 1) if holder else None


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
    stores = (each.site.at(store) for each in cls.ancestry for store in _stores_in(each, name))
    return any(not uses_of(each).words.isdisjoint(("cuda", "to", "device")) for each in stores)


def _stores_in(cls: Class, name: str) -> list[nodes.Assign]:
    found = occurrences_in(cls.node)
    return [store for use in found.fields(name) if (store := found.assignment_to(use))]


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
        elif nodes.last_name(found.call_taking(use.node)) not in ("super", "isinstance"):
            return []
    return built


def _is_moved_at_once(built: Site) -> bool:
    """`Net().cuda()`, or `net = Net()` and then `net.cuda()` before anything else names it."""
    found, statement = occurrences_in(built.module), built.statement
    if not isinstance(statement, nodes.Assign) or statement.value is not built.node:
        return _is_moved(built)
    name, around = nodes.dotted(statement.targets[0]), nodes.enclosing_statements(built.module, statement.start)
    blocks = nodes.blocks_of(around[-2]) if len(around) > 1 else [built.module.body]
    later = next(block[block.index(statement) + 1 :] for block in blocks if statement in block)
    for each in later:
        uses = [use for use in nodes.walk(each) if nodes.dotted(use) == name and not found.assignment_to(use)]
        if uses or not isinstance(each, (nodes.Assign, nodes.Evaluate)) or "." in (name or "."):
            return isinstance(each, (nodes.Assign, nodes.Evaluate)) and len(uses) == 1 and _is_moved(built.at(uses[0]))
    return False


def _is_moved(module: Site) -> bool:
    found = occurrences_in(module.module)
    wrapper = found.call_taking(module.node)
    if wrapper is not None and nodes.last_name(wrapper) == "DataParallel":
        return _is_moved(module.at(wrapper))
    method = found.member_of(module.node)
    call = found.call_of(found.parents[module.node]) if method in ("cuda", "to") else None
    return call is not None and (method == "cuda" or nodes.last_name(call.argument(0, "device")).endswith("device"))


def _holder_of(trace: Trace, built: Site) -> tuple[Instance, str] | None:
    """The module whose constructor makes and registers it, and the attribute."""
    around = nodes.enclosing_statements(built.module, built.node.start)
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


def _constructor_parts(cls: Class) -> list[Occurrences]:
    own = (each.members.get("__init__") for each in cls.ancestry)
    called = (site.node for each in sorted(cls.called_from("__init__")) if (site := cls.method(each)))
    return [occurrences_in(each) for each in chain(own, called) if each is not None]


def _is_used_while_built(cls: Class, name: str) -> bool:
    return any(
        not found.assignment_to(use)
        and found.member_of(use) not in _FILLS_CONTAINER
        and nodes.last_name(found.call_taking(use)) != "len"
        for found in _constructor_parts(cls)
        for use in found.fields(name)
    )


def _lists_parts_while_built(cls: Class) -> bool:
    """Or hands the module to code that may. Most optimizers only keep the parameters, which move in place."""
    for found in _constructor_parts(cls):
        for use in found.names("self"):
            if (call := found.call_taking(use)) is not None and nodes.last_name(call) not in ("super", "__init__"):
                return True
            if found.call_of(use):
                return True
            if found.member_of(use) in LISTS_PARTS:
                listing = found.call_of(found.parents[use])
                if listing is None or nodes.last_name(found.call_taking(listing)) not in _KEEP_PARAMETERS:
                    return True
    return False
