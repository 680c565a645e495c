"""Where each name and attribute stands in a function, class or module, and what is done with it there."""

from collections.abc import Hashable, Iterable, Iterator, Sequence

from msgspec.structs import astuple

from gpulint.semantic.remembering import remembered
from gpulint.syntax import nodes


class Occurrences:
    """Costs a walk of the code, so `Uses` comes first where it can tell."""

    def __init__(self, roots: Sequence[nodes.Node]) -> None:
        self.parents: dict[nodes.Node, nodes.Node] = {}
        self._names: dict[str, list[nodes.Name]] = {}
        self._attributes: dict[str, list[nodes.Attribute]] = {}
        pending = list(roots)
        while pending:
            node = pending.pop()
            if type(node) is nodes.Name:
                self._names.setdefault(node.id, []).append(node)
                continue
            if type(node) is nodes.Attribute:
                self._attributes.setdefault(node.name, []).append(node)
            for child in nodes.children(node):
                self.parents[child] = node
                pending.append(child)

    def names(self, name: str) -> list[nodes.Name]:
        return self._names.get(name, [])

    def attributes(self, name: str) -> list[nodes.Attribute]:
        return self._attributes.get(name, [])

    def named(self, name: str) -> list[nodes.Name | nodes.Attribute]:
        """The variables and the attributes."""
        return [*self.names(name), *self.attributes(name)]

    def fields(self, name: str) -> list[nodes.Attribute]:
        """Each `self.name`."""
        return [each for each in self.attributes(name) if nodes.dotted(each.value) == "self"]

    def calls(self, name: str) -> list[nodes.Call]:
        """The calls of a function or method spelled so."""
        return [call for each in self.named(name) if (call := self.call_of(each))]

    def call_of(self, callee: nodes.Node) -> nodes.Call | None:
        parent = self.parents.get(callee)
        return parent if isinstance(parent, nodes.Call) and parent.function is callee else None

    def call_taking(self, argument: nodes.Node) -> nodes.Call | None:
        parent = self.parents.get(argument)
        parent = self.parents.get(parent) if isinstance(parent, nodes.Keyword) else parent
        return parent if isinstance(parent, nodes.Call) and parent.function is not argument else None

    def member_of(self, node: nodes.Node) -> str | None:
        """The `b` of `node.b`."""
        parent = self.parents.get(node)
        return parent.name if isinstance(parent, nodes.Attribute) else None

    def assignment_to(self, target: nodes.Node) -> nodes.Assign | None:
        parent = self.parents.get(target)
        if isinstance(parent, nodes.Display):
            return self.assignment_to(parent)
        return parent if isinstance(parent, nodes.Assign) and target in parent.targets else None

    def assignments_to(self, uses: Iterable[nodes.Node]) -> list[nodes.Assign]:
        """For those of the uses that are targets."""
        return [store for each in uses if (store := self.assignment_to(each))]

    def ancestors(self, node: nodes.Node) -> Iterator[nodes.Node]:
        """Innermost first."""
        while (parent := self.parents.get(node)) is not None:
            yield (node := parent)

    def with_indices(self, node: nodes.Node) -> nodes.Node:
        """The whole of `node[i][j]`."""
        while isinstance(parent := self.parents.get(node), nodes.Subscript) and parent.value is node:
            node = parent
        return node


@remembered(64)
def occurrences_in(root: nodes.Node | nodes.Module) -> Occurrences:
    return Occurrences(root.body if isinstance(root, nodes.Module) else [root])


def shape_of(node: object) -> Hashable:
    """Equal for two expressions that differ only in layout and comments."""
    if isinstance(node, nodes.Node):
        return (type(node), *map(shape_of, astuple(node)[2:]))
    if isinstance(node, list):
        return tuple(map(shape_of, node))
    return node if isinstance(node, Hashable) else None
