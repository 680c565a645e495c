"""For GPU105: a plain container only refers to weights that layers have registered."""

from gpulint.analysis.domain.events.models import FieldWritten
from gpulint.semantic.local.bindings import is_bound
from gpulint.semantic.local.reaching import assigned_value, binding_of
from gpulint.semantic.occurrences import Occurrences, occurrences_in
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_ADDERS = ("append", "extend", "insert", "update", "setdefault")


def only_refers(written: FieldWritten) -> bool:
    """All that the class puts in is read from an attribute, as `layer.weight` is, and so is registered there."""
    around = [each for each in written.site.around if isinstance(each, nodes.ClassDef)]
    if not around:
        return False
    found = occurrences_in(around[-1])
    given = [each for use in found.fields(written.name) for each in _put_into(found, use)]
    items = [item for each in given for item in _items_of(written.site.at(each))]
    return bool(items) and all(isinstance(each, nodes.Attribute) for each in items)


def _put_into(found: Occurrences, container: nodes.Node) -> list[nodes.Expr]:
    target = found.with_indices(container)
    parent = found.parents[target]
    if isinstance(parent, (nodes.Assign, nodes.Update)) and is_bound(found, target):
        return [parent.value]
    call = found.call_of(parent) if found.member_of(target) in _ADDERS else None
    return call.arguments[-1:] if call else []


def _items_of(value: Site) -> list[nodes.Node]:
    """Through displays, comprehensions and one variable."""
    node = value.node
    if isinstance(node, nodes.Name):
        binding = binding_of(value)
        source = assigned_value(binding, node.id) if isinstance(binding, nodes.Assign) else None
        # A list in a variable may have grown since.
        return [source if isinstance(source, nodes.Attribute) else node]
    if isinstance(node, nodes.Comprehension):
        return _items_of(value.at(node.element))
    if isinstance(node, (nodes.Display, nodes.DictDisplay)):
        parts = node.items if isinstance(node, nodes.Display) else node.values
        return [item for each in parts for item in _items_of(value.at(each))]
    return [] if isinstance(node, nodes.Constant) else [node]
