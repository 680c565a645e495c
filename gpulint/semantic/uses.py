"""What a piece of code uses, with import aliases undone. Comments, docstrings and layout play no part in it."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from gpulint.libraries.names import IMPLIED_IMPORTS, canonical
from gpulint.syntax import nodes


class Uses:
    def __init__(self, parts: Sequence[nodes.Mentions], aliases: Mapping[str, str]) -> None:
        """`aliases` gives the dotted name that each imported name of the module stands for."""
        self._parts = parts
        local = {each.bound: each.target for part in parts for each in part.imports if each.bound not in aliases}
        self._aliases = {**aliases, **local} if local else aliases

    def expanded(self, dotted: str) -> str:
        """`torch.distributed.barrier` for `dist.barrier`. What is not imported stays as it is."""
        head, dot, rest = dotted.partition(".")
        target = self._aliases.get(head) or IMPLIED_IMPORTS.get(head)
        return dotted if target is None else canonical(target + dot + rest)

    @cached_property
    def spelled_calls(self) -> list[str]:
        return list(dict.fromkeys(call for part in self._parts for call in part.calls))

    @cached_property
    def calls(self) -> frozenset[str]:
        return frozenset(map(self.expanded, self.spelled_calls))

    @cached_property
    def called(self) -> frozenset[str]:
        """The last part of each callee."""
        return frozenset([call.rpartition(".")[2] for call in self.calls])

    @cached_property
    def own_calls(self) -> frozenset[str]:
        """The `f` of each `self.f(...)`."""
        return frozenset(call[5:] for call in self.spelled_calls if call.startswith("self.") and "." not in call[5:])

    @cached_property
    def words(self) -> frozenset[str]:
        spelled: set[str] = set().union(*[part.words for part in self._parts])
        imported = spelled & self._aliases.keys()
        # An alias may also be spelled as an attribute, so it stays.
        return frozenset(spelled).union(*[self._aliases[name].split(".") for name in imported])

    @cached_property
    def strings(self) -> frozenset[str]:
        return frozenset[str]().union(*[part.strings for part in self._parts])

    @cached_property
    def packages(self) -> frozenset[str]:
        """The top-level packages that it imports."""
        return frozenset(each.loads.partition(".")[0] for part in self._parts for each in part.imports)

    @cached_property
    def rebinds(self) -> frozenset[str]:
        return frozenset[str]().union(*[part.rebinds for part in self._parts])

    @cached_property
    def names_cuda(self) -> bool:
        return not self.words.isdisjoint(("cuda", "is_cuda")) or any(each.startswith("cuda") for each in self.strings)


def mentions_in(definition: nodes.FunctionDef | nodes.ClassDef) -> list[nodes.Mentions]:
    if isinstance(definition, nodes.FunctionDef):
        return [definition.mentions]
    return [definition.mentions, *(part for each in definitions_in(definition.body) for part in mentions_in(each))]


def definitions_in(body: list[nodes.Stmt]) -> list[nodes.FunctionDef | nodes.ClassDef]:
    return [each for each in nodes.statements_in_scope(body) if isinstance(each, (nodes.FunctionDef, nodes.ClassDef))]


def mentions_of(root: nodes.Node) -> nodes.Mentions:
    """For an expression or statement, of which the reader keeps none."""
    found = nodes.Mentions()
    for node in nodes.walk(root):
        if isinstance(node, nodes.Name):
            found.words.append(node.id)
        elif isinstance(node, (nodes.Attribute, nodes.Keyword, nodes.Parameter)) and node.name:
            found.words.append(node.name)
        elif isinstance(node, nodes.Call):
            found.calls.append(nodes.callee_name(node.function))
        elif isinstance(node, nodes.Constant) and isinstance(node.value, str):
            found.strings.append(node.value)
    return found
