"""Names that a fix can add to a module without capturing or hiding another."""

import builtins
from collections.abc import Iterator
from itertools import chain, count
from keyword import iskeyword

from gpulint.semantic.remembering import remembered
from gpulint.syntax import nodes


def fresh_name(module: nodes.Module, *wanted: str) -> str:
    """The first of `wanted` that is no variable in any scope of the module; failing that, the last with a number.

    Every fix of a round gets the same answer, so they can share the edit that defines it.
    """
    taken = _variables(module)
    candidates = chain(wanted, (f"{wanted[-1]}_{number}" for number in count(2)))
    return next(name for name in candidates if not (name in taken or iskeyword(name) or hasattr(builtins, name)))


def only_means(module: nodes.Module, name: str, target: str) -> bool:
    """Whether nothing in the module binds the name, except by importing the dotted name `target`."""
    return _meanings(module).get(name, set()) <= {target}


@remembered(8)
def _variables(module: nodes.Module) -> frozenset[str]:
    return frozenset(_meanings(module)).union(node.id for node in _nodes(module) if isinstance(node, nodes.Name))


@remembered(8)
def _meanings(module: nodes.Module) -> dict[str, set[str | None]]:
    """What each name is imported as, with None for any other binding."""
    meanings: dict[str, set[str | None]] = {}
    for node in _nodes(module):
        for alias in node.aliases if isinstance(node, nodes.Import) else ():
            meanings.setdefault(alias.bound, set()).add(alias.target)
        for name in _bound_by(node):
            meanings.setdefault(name, set()).add(None)
    return meanings


def _nodes(module: nodes.Module) -> Iterator[nodes.Node]:
    return chain.from_iterable(map(nodes.walk, module.body))


def _bound_by(node: nodes.Node) -> list[str]:
    if isinstance(node, (nodes.FunctionDef, nodes.ClassDef, nodes.Parameter)):
        return [node.name]
    if isinstance(node, (nodes.Assign, nodes.With)):
        return [name for target in node.targets for name in _names_in(target)]
    if isinstance(node, (nodes.Update, nodes.Delete, nodes.Loop, nodes.Clause, nodes.Walrus)):
        return _names_in(node.target)
    return []


def _names_in(target: nodes.Expr | None) -> list[str]:
    if isinstance(target, nodes.Display):
        return [name for item in target.items for name in _names_in(item)]
    if isinstance(target, nodes.Starred):
        return _names_in(target.value)
    return [target.id] if isinstance(target, nodes.Name) else []
