"""Nearly halves libcst's parsing time, most of which goes into building frozen, self-validating Python objects."""

import copy
import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache

import libcst

Patch = tuple[object, str, object]
"""An owner, the name of its attribute, and a value."""

_COMMONEST = (
    *("Name", "Attribute", "Dot", "Call", "Arg", "Comma", "AssignEqual", "Integer", "Float", "SimpleString"),
    *("Element", "Tuple", "DictElement", "BinaryOperation", "Subscript", "SubscriptElement", "Index", "Param"),
    *("Annotation", "SimpleStatementLine", "Assign", "AssignTarget", "Expr", "Return", "If", "IndentedBlock"),
    *("ImportAlias", "Comparison", "ComparisonTarget", "BitOr", "LeftParen", "RightParen", "LeftSquareBracket"),
    *("RightSquareBracket", "TrailingWhitespace", "ParenthesizedWhitespace", "EmptyLine", "Comment"),
    *("UnaryOperation", "Minus", "Add", "Multiply", "IsNot", "Colon", "Slice", "Decorator", "Else", "List", "Dict"),
)


@contextmanager
def cheap_nodes() -> Iterator[None]:
    """For parsing only: the tree is the same, but nodes built by hand in here are not validated."""
    patches = _patches()
    originals = [(owner, name, getattr(owner, name)) for owner, name, _ in patches]
    try:
        _apply(patches)
        yield
    finally:
        _apply(originals)


def _apply(patches: list[Patch]) -> None:
    for owner, name, value in patches:
        setattr(owner, name, value)


@cache
def _patches() -> list[Patch]:
    # Half of all nodes are these two, and mostly alike. The parser looks their classes up by name.
    patches: list[Patch] = [
        (libcst, name, lru_cache(256)(getattr(libcst, name))) for name in ("SimpleWhitespace", "Newline")
    ]
    for node in (getattr(libcst, name) for name in _COMMONEST):
        patches.append((node, "__init__", _plain_initializer(node)))
        patches += [(node, name, getattr(object, name)) for name in ("__setattr__", "__delattr__")]
    return patches


def _plain_initializer(node: type) -> object:
    """That of a dataclass with the same fields, neither frozen nor validated."""
    fields = [(field.name, object, copy.copy(field)) for field in dataclasses.fields(node)]
    return vars(dataclasses.make_dataclass(node.__name__, fields, eq=False, repr=False))["__init__"]
