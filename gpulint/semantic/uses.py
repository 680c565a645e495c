"""What a piece of code uses, with import aliases undone. Comments, docstrings and layout play no part in it."""

from collections.abc import Mapping, Sequence
from itertools import chain

from gpulint.libraries.names import IMPLIED_IMPORTS, canonical
from gpulint.semantic.lazy import lazy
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

    @lazy
    def spelled_calls(self) -> list[str]:
        return list(dict.fromkeys(chain.from_iterable([part.calls for part in self._parts])))

    @lazy
    def calls(self) -> frozenset[str]:
        return frozenset(map(self.expanded, self.spelled_calls))

    @lazy
    def called(self) -> frozenset[str]:
        """The last part of each callee."""
        return frozenset([call.rpartition(".")[2] for call in self.calls])

    @lazy
    def own_calls(self) -> frozenset[str]:
        """The `f` of each `self.f(...)`."""
        return frozenset(call[5:] for call in self.spelled_calls if call.startswith("self.") and "." not in call[5:])

    @lazy
    def words(self) -> frozenset[str]:
        spelled: set[str] = set().union(*[part.words for part in self._parts])
        imported = spelled & self._aliases.keys()
        # An alias may also be spelled as an attribute, so it stays.
        return frozenset(spelled).union(*[self._aliases[name].split(".") for name in imported])

    @lazy
    def strings(self) -> frozenset[str]:
        return frozenset[str]().union(*[part.strings for part in self._parts])

    @lazy
    def packages(self) -> frozenset[str]:
        """The top-level packages that it imports."""
        return frozenset(each.loads.partition(".")[0] for part in self._parts for each in part.imports)

    @lazy
    def rebinds(self) -> frozenset[str]:
        return frozenset[str]().union(*[part.rebinds for part in self._parts])

    @lazy
    def names_cuda(self) -> bool:
        return not self.words.isdisjoint(("cuda", "is_cuda")) or any(each.startswith("cuda") for each in self.strings)


def mentions_in(definition: nodes.FunctionDef | nodes.ClassDef) -> list[nodes.Mentions]:
    if type(definition) is nodes.FunctionDef:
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
