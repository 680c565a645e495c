"""Parameters that are added to the loss with weight zero, so that DDP gets a gradient for each."""

from collections.abc import Iterator

from gpulint.libraries.words import words
from gpulint.semantic.occurrences import Occurrences, occurrences_in
from gpulint.semantic.remembering import remembered
from gpulint.semantic.scopes import scope_of, uses_in
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_LISTS = words("parameters named_parameters")
_NO_GRADIENT = words("grad data detach item numel shape size device dtype")


@remembered(200)
def touched_in(module: nodes.Module) -> frozenset[str]:
    """The `net` of each `net.parameters()` that goes into a product with zero."""
    if uses_in(module).called.isdisjoint(_LISTS):
        return frozenset()
    found = occurrences_in(module)
    products = (each for each in found.parents if isinstance(each, nodes.Binary) and each.operator == "*")
    zeroed = [each for each in products if any(map(_is_zero, (each.left, each.right)))]
    return frozenset(owner for each in zeroed for owner in _owners(Site(module, each), found))


def _is_zero(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Constant) and node.value == 0


def _owners(product: Site, found: Occurrences) -> Iterator[str]:
    sources = [product.node]
    for source in sources:
        for node in nodes.walk(source):
            if isinstance(node, nodes.Attribute) and node.name in _LISTS and found.call_of(node):
                yield nodes.last_name(node.value)
            elif isinstance(node, nodes.Name) and found.member_of(node) not in _NO_GRADIENT:
                sources += [each for each in _origins(product.at(node), found) if each not in sources]


def _origins(name: Site, found: Occurrences) -> Iterator[nodes.Node]:
    """What a variable is computed from in its own function, or the helper that it names."""
    word = nodes.last_name(name.node)
    helpers = (each for each in scope_of(name.module).definitions if isinstance(each, nodes.FunctionDef))
    yield from (each for each in helpers if each.name == word)
    for use in (each for each in found.names(word) if name.at(each).function is name.function):
        target: nodes.Node = outer if isinstance(outer := found.parents.get(use), nodes.Display) else use
        binder = found.parents.get(target)
        if isinstance(binder, (nodes.Loop, nodes.Clause)) and binder.target is target:
            loop = binder if isinstance(binder, nodes.Loop) else found.parents[binder]
            if name.at(loop).holds(name):  # other loops may use the same name
                yield binder.subject if isinstance(binder, nodes.Loop) else binder.iterable
        elif isinstance(binder, nodes.Update) and binder.target is target:
            yield binder.value
        elif (store := found.assignment_to(use)) is not None:
            yield store.value
