"""The project's own data sets and samplers."""

from gpulint.analysis.domain.objects import Instance
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Const, Number, Thing, Value, contents_of
from gpulint.analysis.guesses.data import may_draw_own_stream, may_pick_own_share, may_shard_data, names_world_size
from gpulint.libraries.python import LOCAL_PACKAGES
from gpulint.libraries.randomness import HOST_PICKS
from gpulint.libraries.torch.data import DISTRIBUTED_SAMPLER, ITERABLE_DATASET, SAMPLER
from gpulint.semantic.hierarchy import Class
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import scope_of, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_PLAIN_PACKAGES = LOCAL_PACKAGES | {"torch", "itertools", "math", "glob", "gzip"}


def is_stream(dataset: Value) -> bool:
    return isinstance(dataset, Instance) and dataset.cls is not None and dataset.cls.defines("__iter__")


def is_alike_on_all_ranks(stream: Instance) -> bool:
    """Neither the rank nor chance enters it, through its arguments or its code."""
    cls, built = stream.cls, stream.built_with
    if cls is None or built is None or built.open or cls.library_bases != {ITERABLE_DATASET}:
        return False
    if not all(map(_is_setting, built.values)) or may_shard_data(uses_of(built.site)):
        return False
    methods = [each for name in cls.method_names if (each := cls.method(name)) is not None]
    return all(map(_is_plain, methods))


def _is_setting(value: Value) -> bool:
    if contents := contents_of(value):
        return all(map(_is_setting, contents))
    if value.marked(Trait.RANKED):
        return False
    is_option = isinstance(value, Thing) and value.from_outside and bool(value.marked(Trait.OPTION))
    return is_option or isinstance(value, (Const, Number))


def _is_plain(method: Site) -> bool:
    """A helper or a library that it calls may shard."""
    uses, scope = uses_of(method), scope_of(method.module)
    if may_shard_data(uses) or may_draw_own_stream(uses):
        return False
    if not uses.words.isdisjoint(each.name for each in scope.definitions if not method.at(each).holds(method)):
        return False
    imported = {uses.expanded(word).partition(".")[0] for word in uses.words if word in scope.aliases}
    return imported | uses.packages <= _PLAIN_PACKAGES


def ignores_index(cls: Class) -> bool:
    """`__getitem__` picks an item at random in place of the one that it is asked for."""
    method = cls.method("__getitem__")
    if method is None or uses_of(method).called.isdisjoint(HOST_PICKS):
        return False
    assert isinstance(method.node, nodes.FunctionDef)
    found = occurrences_in(method.node)
    mentions = [each for index in method.node.parameters[1:2] for each in found.names(index.name)]
    first = min(mentions, key=lambda each: each.start, default=None)
    if first is None:
        return True
    store = found.assignment_to(first)
    return store is not None and not any(each in mentions for each in nodes.walk(store.value))


def cut_without_rank(cls: Class) -> Site | None:
    """Where a sampler or a stream takes every n-th item for n ranks, and starts at the same one on each."""
    iterate, initializer = cls.method("__iter__"), cls.method("__init__")
    if iterate is None or not cls.library_bases <= {SAMPLER, DISTRIBUTED_SAMPLER, ITERABLE_DATASET}:
        return None
    others = [each for name in cls.method_names if name != "__init__" and (each := cls.method(name)) is not None]
    if any(may_pick_own_share(uses_of(each)) or "super" in uses_of(each).words for each in others):
        return None
    if initializer is not None and not _only_keeps_rank(initializer):
        return None
    cuts = (
        each
        for each in nodes.walk(iterate.node)
        if isinstance(each, nodes.Subscript) and isinstance(each.index, nodes.Slice) and _strides(iterate, each.index)
    )
    return next(map(iterate.at, cuts), None)


def _only_keeps_rank(initializer: Site) -> bool:
    """It computes nothing from the rank that `__iter__` could use under another name."""
    assert isinstance(initializer.node, nodes.FunctionDef)
    for statement in nodes.statements_in_scope(initializer.node.body):
        if isinstance(statement, nodes.Compound) or not may_pick_own_share(uses_of(initializer.at(statement))):
            continue
        targets = statement.targets if isinstance(statement, nodes.Assign) else []
        if not any(may_pick_own_share(uses_of(initializer.at(each))) for each in targets):
            return False
    return True


def _strides(method: Site, cut: nodes.Slice) -> bool:
    if not cut.bounds or (cut.has_start and not isinstance(cut.bounds[0], nodes.Constant)):
        return False
    step = cut.bounds[-1]
    return nodes.dotted(step) is not None and names_world_size(uses_of(method.at(step)))
