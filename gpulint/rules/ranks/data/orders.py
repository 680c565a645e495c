"""What the order of one of the project's own samplers depends on."""

from gpulint.libraries.randomness import GENERATOR_SEEDERS, REORDERINGS
from gpulint.libraries.torch.data import BATCH_SAMPLER, DISTRIBUTED_SAMPLER, SAMPLER
from gpulint.semantic.hierarchy import Class
from gpulint.semantic.local.bindings import is_bound
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import name_at, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_SET_UP = ("__init__", "set_epoch", "load_state_dict")
_PURE = ("int", "hash", "len", "abs", "get_rank")


def shuffles_by_epoch(cls: Class) -> bool:
    """Each pass seeds a stream from `self.epoch`, and nothing but `set_epoch` moves what the seed is made of."""
    if not cls.library_bases <= {SAMPLER, DISTRIBUTED_SAMPLER, BATCH_SAMPLER}:
        return False
    seeding = [each for each in _running(cls) if not uses_of(each).called.isdisjoint(GENERATOR_SEEDERS)]
    parts = [part for each in seeding for part in _parts_of_seeds(each)]
    fields = {name for each in parts if (name := _field(each))}
    if "epoch" not in fields or any(
        isinstance(each, nodes.Call) and nodes.last_name(each) not in _PURE for each in parts
    ):
        return False
    if any(
        isinstance(each, nodes.Loop) and each.target is None for method in seeding for each in nodes.walk(method.node)
    ):
        return False  # it may never end, and so be read once
    others = (cls.method(name) for name in cls.method_names if name not in _SET_UP)
    changing = [occurrences_in(each.node) for each in others if each is not None]
    return not any(is_bound(found, each) for found in changing for name in fields for each in found.fields(name))


def switches_of(cls: Class) -> list[tuple[str | None, bool]]:
    """For each test that decides whether it shuffles: the field, if it is no more, and the outcome that does."""
    switches: list[tuple[str | None, bool]] = []
    for method in _running(cls):
        found = occurrences_in(method.node)
        calls = (each for each in nodes.walk(method.node) if isinstance(each, nodes.Call))
        draws = [each for each in calls if name_at(method.at(each)) in REORDERINGS]
        for node in nodes.walk(method.node) if draws else ():
            if not isinstance(node, (nodes.If, nodes.Conditional)):
                continue
            then = node.body if isinstance(node, nodes.If) else [node.then]
            inside = [each for each in draws if node in found.ancestors(each)]
            if inside or (isinstance(then[-1], nodes.Return) and all(node.end <= each.start for each in draws)):
                test, wanted = node.test, any(then[0].start <= each.start < then[-1].end for each in inside)
                if isinstance(test, nodes.Unary) and test.operator == "not":
                    test, wanted = test.operand, not wanted
                switches.append((_field(test), wanted))
    is_tested = any(occurrences_in(each.node).fields("shuffle") for each in _running(cls))
    return switches or ([("shuffle", True)] if is_tested else [])


def _running(cls: Class) -> list[Site]:
    return [each for name in ("__iter__", *cls.called_from("__iter__")) if (each := cls.method(name)) is not None]


def _parts_of_seeds(method: Site) -> list[nodes.Node]:
    """With what the method assigns to the variables in them."""
    found = occurrences_in(method.node)
    seeds = (
        each for name in GENERATOR_SEEDERS for call in found.calls(name) for each in (*call.arguments, *call.keywords)
    )
    parts = [part for each in seeds for part in nodes.walk(each)]
    variables = {each.id for each in parts if isinstance(each, nodes.Name)}
    stores = (store for name in variables for store in found.assignments_to(found.names(name)))
    return [*parts, *(part for each in stores for part in nodes.walk(each.value))]


def _field(node: nodes.Node) -> str | None:
    return node.name if isinstance(node, nodes.Attribute) and nodes.dotted(node.value) == "self" else None
