"""What the code shows of the arguments that DataParallel is to split."""

from functools import partial

from gpulint.analysis.domain.answers import implies
from gpulint.analysis.domain.events.wrappers import Bypass
from gpulint.analysis.domain.frames import Function
from gpulint.analysis.domain.objects import Instance, Wrap
from gpulint.analysis.domain.traits import Mark, Trait
from gpulint.analysis.domain.values import Const, Value, integer_of
from gpulint.semantic.local.bindings import targets_named, with_sources
from gpulint.semantic.local.reaching import assigned_value, binding_of
from gpulint.semantic.occurrences import Occurrences, occurrences_in
from gpulint.semantic.scopes import scope_around, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_PRODUCTS = ("matmul", "mm", "linear", "embedding")
_TILINGS = ("repeat", "tile", "expand")
_MOVES = ("to", "cuda", "float", "half", "contiguous", "requires_grad_")


def splits_first_dimension(wrap: Wrap) -> bool:
    dim = wrap.call.get(3, "dim")
    is_custom = wrap.call.open or (wrap.cls is not None and wrap.cls.defines("scatter"))
    return not is_custom and (dim is None or integer_of(dim) == 0)


def is_too_small_to_split(bypass: Bypass) -> bool:
    """The batch is of one, or a test has found it to have fewer samples than there are GPUs."""
    if not splits_first_dimension(bypass.wrap):
        return False
    sizes = {integer_of(batch_size_of(mark)) for mark in bypass.call.first.marked(Trait.BATCH)}
    batch = _origin_of(bypass.call.site_of(0))
    if (sizes == {1} and not _picks_sample(batch, bypass.call.first)) or _gets_batch_dimension(batch.node):
        return True
    tests = bypass.context.conditions()
    return any(implies(each.site.node, each.holds, partial(_is_below_gpu_count, each.site)) for each in tests)


def batch_size_of(batch: Mark) -> Const | None:
    """A tensor's first size, or its loader's, if that is sure."""
    size = batch.about
    if isinstance(size, Instance) and (built := size.built_with) is not None:
        is_custom = built.open or "batch_sampler" in built.keywords or "collate_fn" in built.keywords
        size = None if is_custom else built.get(1, "batch_size") or Const(1)
    return size if isinstance(size, Const) and size.sure else None


def _origin_of(batch: Site) -> Site:
    """The expression behind its variables, moves and casts."""
    node = batch.node
    if isinstance(node, nodes.Name):
        binding = binding_of(batch)
        value = assigned_value(binding, node.id) if isinstance(binding, nodes.Assign) else None
        return _origin_of(batch.at(value)) if value is not None and value.end <= node.start else batch
    if isinstance(node, nodes.Call) and batch.receiver is not None and nodes.last_name(node) in _MOVES:
        return _origin_of(batch.at(batch.receiver))
    return batch


def _picks_sample(batch: Site, value: Value) -> bool:
    """`bag[0]` drops the batch dimension. On all that a loader yields, such an index only picks a column."""
    node = batch.node
    if not isinstance(node, nodes.Subscript) or type(getattr(node.index, "value", None)) is not int:
        return False
    return bool(value.marked(Trait.UNPACKED)) or isinstance(_origin_of(batch.at(node.value)).node, nodes.Subscript)


def _gets_batch_dimension(batch: nodes.Node) -> bool:
    if not isinstance(batch, nodes.Call) or nodes.last_name(batch) != "unsqueeze":
        return False
    return getattr(batch.argument(0, "dim"), "value", None) == 0


def _is_below_gpu_count(place: Site, test: nodes.Node, holds: bool) -> bool:
    if not isinstance(test, nodes.Compare) or test.operators != ["<" if holds else ">="]:
        return False
    size, count = (uses_of(place.at(side)).words for side in test.operands)
    return not size.isdisjoint(("size", "shape", "len")) and not count.isdisjoint(("device_count", "device_ids"))


def list_of_samples(collate: Function, variable: Site, is_unpacked: bool) -> Site | None:
    """Where `collate_fn` makes the part of the batch that a variable holds, if that has an item for each sample."""
    returns = [each for each in nodes.statements_in_scope(collate.node.body) if isinstance(each, nodes.Return)]
    parameters = collate.node.parameters[collate.receiver is not None :]
    found = occurrences_in(scope_around(variable))
    bound = [each for each in targets_named(found, nodes.last_name(variable.node)) if each.start < variable.node.start]
    if len(returns) != 1 or not parameters or not bound:
        return None
    made, targets = returns[0].value, found.parents[bound[-1]]
    if is_unpacked:
        if not isinstance(made, nodes.Display) or not isinstance(targets, nodes.Display):
            return None
        made = made.items[targets.items.index(bound[-1])] if len(made.items) == len(targets.items) else None
    elif not isinstance(targets, nodes.Loop):
        return None
    listed = _listing(occurrences_in(collate.node), made, parameters[0].name)
    return collate.site.at(listed) if listed is not None else None


def _listing(found: Occurrences, node: nodes.Node | None, samples: str) -> nodes.Node | None:
    if isinstance(node, nodes.Call) and nodes.dotted(node.function) in ("list", "tuple") and node.arguments:
        return _listing(found, node.arguments[0], samples)
    if isinstance(node, nodes.Comprehension):
        is_list = node.key is None and len(node.clauses) == 1
        return node if is_list and nodes.dotted(node.clauses[0].iterable) == samples else None
    bound = targets_named(found, node.id) if isinstance(node, nodes.Name) else []
    store = found.assignment_to(bound[0]) if len(bound) == 1 else None
    if store is None:
        return None
    if bound[0] in store.targets:
        return _listing(found, store.value, samples) if store.end <= getattr(node, "start", 0) else None
    columns = store.value
    is_zip = isinstance(columns, nodes.Call) and nodes.dotted(columns.function) == "zip"
    spread = columns.arguments[0] if isinstance(columns, nodes.Call) and is_zip and columns.arguments else None
    return columns if isinstance(spread, nodes.Starred) and nodes.dotted(spread.value) == samples else None


def is_used_whole(forward: nodes.FunctionDef, name: str) -> bool:
    """A `forward` that indexes a list may pick its own share."""
    found = occurrences_in(forward)
    uses = [found.parents[each] for each in found.names(name)]
    return bool(uses) and not any(isinstance(each, nodes.Subscript) for each in uses)


def is_same_for_all(variable: Site) -> bool:
    """Whether it is set before the loop that it is used in."""
    around = variable.around
    loop = next((each for each in reversed(around) if isinstance(each, nodes.Loop)), None)
    return loop is not None and not targets_named(occurrences_in(loop), nodes.last_name(variable.node))


def may_be_tiled(variable: Site) -> bool:
    """A table that is repeated for each GPU or sample is meant to be cut."""
    return any(not uses_of(each).called.isdisjoint(_TILINGS) for each in with_sources(variable, 1))


def use_as_table(forward: nodes.FunctionDef, name: str) -> nodes.Node | None:
    """Where another argument picks rows of this one, or every sample is multiplied with it."""
    found = occurrences_in(forward)
    others = {each.name for each in forward.parameters} - {name}
    for each in found.names(name) if not targets_named(found, name) else ():
        parent = found.parents[each]
        if isinstance(parent, nodes.Subscript) and parent.value is each and nodes.dotted(parent.index) in others:
            return parent
        operand = (found.call_of(parent) or parent) if found.member_of(each) in ("T", "t") else each
        product = found.parents[operand]
        if isinstance(product, nodes.Binary) and product.operator == "@" and product.right is operand:
            return product
        is_product = isinstance(product, nodes.Call) and nodes.last_name(product) in _PRODUCTS
        if isinstance(product, nodes.Call) and is_product and product.arguments[1:2] == [operand]:
            return product
    return None
