"""A place in the source, as rules quote and point to it."""

from __future__ import annotations

import re
from typing import NamedTuple

from gpulint.diagnostics import Span
from gpulint.syntax import nodes

_LONGEST_QUOTE = 72
_CUT_END, _CUT_START = re.compile(r"\.?\w*$"), re.compile(r"^\w*\.?")


class Site(NamedTuple):
    module: nodes.Module
    node: nodes.Node

    @property
    def span(self) -> Span:
        node = self.node
        return Span(self.module.path, node.start, node.header_end if isinstance(node, nodes.Compound) else node.end)

    @property
    def key(self) -> str:
        """Names the site in any trace."""
        return f"{self.module.path}:{self.node.start}:{self.node.end}"

    @property
    def order(self) -> tuple[str, int, int]:
        """For choosing among sites alike, whichever came first in the trace."""
        return self.module.path, self.node.start, self.node.end

    @property
    def code(self) -> str:
        """As written, to put in a message or an edit. Nothing may be decided from it."""
        return self.module.source(self.node)

    @property
    def quote(self) -> str:
        """The code on one line, in backticks, shortened in the middle if it is long."""
        text = " ".join(self.code.split()).replace("( ", "(").replace(", )", ")").replace(" )", ")")
        if len(text) > _LONGEST_QUOTE:
            head, tail = text[: _LONGEST_QUOTE // 2 + 4], text[-_LONGEST_QUOTE // 2 :]
            text = f"{_CUT_END.sub('', head) or head}...{_CUT_START.sub('', tail) or tail}"
        return f"`{text}`"

    @property
    def around(self) -> list[nodes.Stmt]:
        """The statements around it, outermost first. The last is its own."""
        return nodes.enclosing_statements(self.module, self.node.start)

    @property
    def statement(self) -> nodes.Stmt:
        return self.around[-1]

    @property
    def function(self) -> nodes.FunctionDef | None:
        """The innermost one around it."""
        return next((each for each in reversed(self.around) if isinstance(each, nodes.FunctionDef)), None)

    @property
    def function_or_module(self) -> nodes.FunctionDef | nodes.Module:
        return self.function or self.module

    @property
    def receiver(self) -> nodes.Expr | None:
        """The `x` of a call `x.method(...)`."""
        callee = self.node.function if isinstance(self.node, nodes.Call) else None
        return callee.value if isinstance(callee, nodes.Attribute) else None

    def holds(self, other: Site) -> bool:
        return self.module is other.module and self.node.start <= other.node.start < self.node.end

    def at(self, node: nodes.Node) -> Site:
        return Site(self.module, node)
