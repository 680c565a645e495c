"""What a parameter's annotation says."""

from enum import Enum, auto

from gpulint.libraries.words import words
from gpulint.semantic.scopes import name_at, scope_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_NUMBERS = ("int", "float", "bool")
_SEQUENCES = words("list List tuple Tuple Sequence")
_TENSORS = words("Tensor FloatTensor LongTensor BoolTensor IntTensor")


class Hint(Enum):
    TENSOR = auto()
    NUMBER = auto()
    """Perhaps optional."""
    NUMBERS = auto()
    OTHER = auto()


def hint_of(annotation: Site) -> Hint:
    node = annotation.node
    if type(node) is nodes.Constant:
        return Hint.TENSOR if str(node.value).removeprefix("torch.") in _TENSORS else Hint.OTHER
    if type(node) is nodes.Binary:
        is_optional = type(node.right) is nodes.Constant and node.right.value is None
        return Hint.NUMBER if is_optional and nodes.dotted(node.left) in _NUMBERS else Hint.OTHER
    if type(node) is nodes.Subscript:
        return _generic(annotation, node)
    if nodes.dotted(node) in _NUMBERS:
        return Hint.NUMBER
    head, dot, rest = (nodes.dotted(node) or "").partition(".")
    name = scope_of(annotation.module).aliases.get(head, head) + dot + rest
    return Hint.TENSOR if name.removeprefix("torch.") in _TENSORS else Hint.OTHER


def _generic(annotation: Site, node: nodes.Subscript) -> Hint:
    given = node.index.items if isinstance(node.index, nodes.Display) else [node.index]
    if not all(nodes.dotted(each) in _NUMBERS or isinstance(each, nodes.Slice) for each in given):
        return Hint.OTHER
    name = name_at(annotation.at(node.value))
    return Hint.NUMBER if name == "Optional" else Hint.NUMBERS if name in _SEQUENCES else Hint.OTHER
