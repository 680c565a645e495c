"""Reads a module in a third of libcst's time, most of which goes into building frozen, self-validating objects.

libcst's parser looks each node's class up by name. While it runs, the names stand for plain records.
"""

import dataclasses
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from types import FunctionType, ModuleType
from typing import Any

import libcst
import msgspec

from gpulint.syntax.nodes import Module
from gpulint.syntax.reader import read_module

_UNREAD = (
    *("SimpleWhitespace", "ParenthesizedWhitespace", "TrailingWhitespace", "Newline", "EmptyLine", "Comment"),
    *("Comma", "Dot", "Colon", "Semicolon", "AssignEqual"),
    *("LeftSquareBracket", "RightSquareBracket", "LeftCurlyBrace", "RightCurlyBrace"),
)
"""Two thirds of all nodes. The reader never looks inside them."""
_do_nothing = "".format
"""Takes any arguments, and runs no Python."""

_SAMPLE = """\
from ..a import (b as c)

@decorate  # a comment
async def f(x: int | None, /, *y, z=-1.5):
    with (g() as h):
        return [x[0, 1:2] + y * 3, {"k": (x, *y)}, f"{x!r:>{z}}" "a"]
    try:
        z = c.d(
            x, key=y
        ); print(z if x is not None else [i for i in y])
    except E as e:
        raise
"""


def read_quickly(path: str, text: str) -> Module:
    """The same as `read_module`, which still gets invalid code and the rare syntax that needs libcst's methods."""
    return _read_with(_proven_stand_ins(), path, text) or read_module(path, text)


def _read_with(stand_ins: Mapping[str, object], path: str, text: str) -> Module | None:
    if not stand_ins:
        return None
    try:
        with _in_place_of_classes(stand_ins):
            return read_module(path, text)
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException:  # a panic in libcst's Rust is no `Exception`
        return None


@contextmanager
def _in_place_of_classes(stand_ins: Mapping[str, object]) -> Iterator[None]:
    names = vars(libcst)
    classes = {name: names[name] for name in stand_ins}
    names.update(stand_ins)
    try:
        yield
    finally:
        names.update(classes)


@cache
def _proven_stand_ins() -> Mapping[str, object]:
    """They rest on libcst's internals. With a version that they do not suit there are none, which only costs time."""
    stand_ins = _stand_ins()
    stock, light = read_module("", _SAMPLE), _read_with(stand_ins, "", _SAMPLE)
    return stand_ins if msgspec.msgpack.encode(light) == msgspec.msgpack.encode(stock) else {}


def _stand_ins() -> dict[str, object]:
    classes = {
        name: _do_nothing if name in _UNREAD else _record_like(node)
        for name, node in vars(libcst).items()
        if isinstance(node, type) and issubclass(node, libcst.CSTNode) and node is not libcst.Module
        if dataclasses.is_dataclass(node)
    }
    # For each node the parser imports libcst again, through the `__import__` of the function that called it.
    scope = {"__builtins__": {"__import__": _do_nothing}, "libcst": libcst}
    parse = FunctionType(_parse_natively.__code__, scope)
    # It then asks the module for the class, by a new string each time, which a dict answers sooner than a module does.
    module = type("libcst", (ModuleType,), {"__getattribute__": vars(libcst).__getitem__})("libcst")
    return {**classes, "parse_module": partial(_parse_with, module, parse)}


def _parse_with(module: ModuleType, parse: Callable[[str], object], text: str) -> object:
    sys.modules["libcst"] = module
    try:
        return parse(text)
    finally:
        sys.modules["libcst"] = libcst


def _parse_natively(text: str) -> object:
    return libcst.native.parse_module(text)  # type: ignore[attr-defined]


def _record_like(node: type) -> type:
    def check(record: object) -> None:
        if _MAY_BE_INVALID[node.__name__](record):
            raise libcst.CSTValidationError(node.__name__)

    fields = [(field.name, object, None) for field in dataclasses.fields(node)]
    methods = {"__post_init__": check} if node.__name__ in _MAY_BE_INVALID else {}
    return msgspec.defstruct(node.__name__, fields, namespace=methods, eq=False, gc=False)


def _is_bytes(string: object) -> bool:
    return getattr(string, "value", "").lower().startswith(("b", "rb"))


_MAY_BE_INVALID: dict[str, Callable[[Any], bool]] = {
    "ConcatenatedString": lambda node: _is_bytes(node.left) or _is_bytes(node.right),
    "FormattedStringExpression": lambda node: node.conversion not in (None, "r", "s", "a"),
    "TemplatedStringExpression": lambda node: node.conversion not in (None, "r", "s", "a"),
    "Try": lambda node: any(handler.type is None for handler in node.handlers[:-1]),
}
"""Faults that libcst's grammar lets through, and only its real classes refuse."""
