"""Nearly halves libcst's parsing time, most of which goes into building frozen, self-validating Python objects."""

import copy
import dataclasses
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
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
_SAMPLE = """\
from a import b as c

@decorate  # a comment
def f(x: int | None, y=-1.5):
    if x is not None:
        return [x[0, 1:2] + y * 3, {"k": (x, y)}]
    else:
        z = c.d(
            x, key=y
        )
        print(z)
"""
"""Holds a node of every patched class."""


def cheap_nodes() -> AbstractContextManager[None]:
    """For parsing only: the tree is the same, but nodes built by hand in here are not validated."""
    return _patched(_proven_patches())


@contextmanager
def _patched(patches: list[Patch]) -> Iterator[None]:
    applied: list[Patch] = []
    try:
        for owner, name, value in patches:
            original = getattr(owner, name)
            setattr(owner, name, value)
            applied.append((owner, name, original))
        yield
    finally:
        for owner, name, original in applied:
            setattr(owner, name, original)


@cache
def _proven_patches() -> list[Patch]:
    """They rest on libcst's internals. With a version that they do not suit there are none, which only costs time."""
    try:
        patches = _patches()
        with _patched(patches):
            tree = libcst.parse_module(_SAMPLE)
        return patches if tree.deep_equals(libcst.parse_module(_SAMPLE)) else []
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException:  # a panic in libcst's Rust is no `Exception`
        return []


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
