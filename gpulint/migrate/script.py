"""The edits of a conversion, which nest and may come in any order."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from gpulint.diagnostics import Edit
from gpulint.edits.blocks import indentation_places, step_of
from gpulint.edits.imports import add_import
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_REST_OF_LINE = re.compile(r"[ \t\f;]*(#.*)?$", re.MULTILINE)
_USE = re.compile(r"@(\w+)")
# The order of what is inserted at one offset.
_CLOSING, _AFTER, _IMPORT, _BEFORE, _HEADER, _INDENT, _OPENING, _REPLACING = range(8)


class _Piece(NamedTuple):
    start: int
    order: tuple[int, ...]
    end: int
    text: str


def margin_of(statement: Site) -> str | None:
    """None if the statement does not start its line."""
    text, start = statement.module.text, statement.node.start
    before = text[text.rfind("\n", 0, start) + 1 : start]
    return None if before.strip() else before


def can_indent(statement: Site) -> bool:
    return indentation_places(statement.module, statement.statement, statement.statement) is not None


class Script:
    """In the code that it is given, `@name` stands for a member of the helper module."""

    def __init__(self, helper: str) -> None:
        self.helper = helper
        self.used: set[str] = set()
        self._pieces: defaultdict[nodes.Module, dict[_Piece, None]] = defaultdict(dict)
        self._blocks: defaultdict[nodes.Module, dict[nodes.Node, str]] = defaultdict(dict)
        self._imports_early: set[nodes.Module] = set()

    @property
    def modules(self) -> list[nodes.Module]:
        return sorted({*self._pieces, *self._blocks}, key=lambda module: module.path)

    def _spelled(self, code: str) -> str:
        self.used.update(_USE.findall(code))
        return _USE.sub(lambda match: f"{self.helper}.{match[1]}", code)

    def _add(self, site: Site, start: int, order: tuple[int, ...], text: str, end: int | None = None) -> None:
        self._pieces[site.module][_Piece(start, order, start if end is None else end, text)] = None

    def surround(self, site: Site, opening: str, closing: str) -> None:
        node, opening, closing = site.node, self._spelled(opening), self._spelled(closing)
        # Two edits of one expression nest by their text, whichever came first.
        rank = sum(map(ord, opening))
        self._add(site, node.start, (_OPENING, -node.end, rank), opening)
        self._add(site, node.end, (_CLOSING, -node.start, -rank), closing)

    def apply(self, function: str, site: Site) -> None:
        """`x` becomes `function(x)`."""
        is_bare_tuple = isinstance(site.node, nodes.Display) and not site.code.startswith(("(", "[", "{"))
        self.surround(site, f"@{function}({'(' * is_bare_tuple}", ")" * (1 + is_bare_tuple))

    def replace(self, site: Site, code: str, start: int | None = None, end: int | None = None) -> None:
        start, end = site.node.start if start is None else start, site.node.end if end is None else end
        self._add(site, start, (_REPLACING,), self._spelled(code), end)

    def add_argument(self, call: Site, code: str, position: int | None = None) -> None:
        """As the last, or at a position among the positional ones."""
        assert isinstance(call.node, nodes.Call)
        node, text = call.node, call.module.text
        given = sorted([*node.arguments, *node.keywords], key=lambda each: each.end)
        if not given or position == 0:
            at = given[0].start if given else node.end - 1
            self._add(call, at, (_OPENING, -node.end), self._spelled(code) + ", " * bool(given))
            return
        between = text[given[-1].end : node.end - 1]
        at = given[-1].end + len(re.match(r"(\s*\))*", between)[0])  # type: ignore[index]
        self._add(call, at, (_CLOSING, -node.start), f", {self._spelled(code)}")

    def before(self, statement: Site, code: str, order: int = 0) -> None:
        margin = margin_of(statement)
        separator = "; " if margin is None else f"\n{margin}"
        self._add(statement, statement.node.start, (_BEFORE, order), self._spelled(code) + separator)

    def after(self, statement: Site, code: str, order: int = 0) -> None:
        margin, node = margin_of(statement), statement.node
        rest = _REST_OF_LINE.match(statement.module.text, node.end)
        at, separator = (node.end, "; ") if margin is None or rest is None else (rest.end(), f"\n{margin}")
        self._add(statement, at, (_AFTER, -node.start, order), separator + self._spelled(code))

    def under(self, statement: Site, header: str) -> None:
        """Only for a statement that `can_indent`. Neighbours with one header share it."""
        self._blocks[statement.module][statement.node] = self._spelled(header)

    def import_before(self, statement: Site, spelling: str) -> None:
        self._imports_early.add(statement.module)
        self.before(statement, spelling, order=-2)

    def edits(self, module: nodes.Module, import_line: str) -> list[Edit]:
        pieces = [*self._pieces[module], *self._block_pieces(module)]
        if module not in self._imports_early:
            added = add_import(module, import_line)
            pieces.append(_Piece(added.start, (_IMPORT,), added.end, added.text))
        merged: dict[int, Edit] = {}
        for piece in sorted(pieces):
            earlier = merged[piece.start].text if piece.start in merged else ""
            merged[piece.start] = Edit(module.path, piece.start, piece.end, earlier + piece.text)
        return list(merged.values())

    def _block_pieces(self, module: nodes.Module) -> Iterator[_Piece]:
        lines = [piece.start for piece in self._pieces[module] if piece.order[0] in (_BEFORE, _AFTER)]
        headers = self._blocks[module]
        runs: list[list[nodes.Stmt]] = []
        for statement in sorted((Site(module, each).statement for each in headers), key=lambda each: each.start):
            last = runs[-1][-1] if runs else None
            if last is not None and statement.start < last.end:
                continue
            is_next = last is not None and module.text[last.end : statement.start].strip(" \t") == "\n"
            if (
                last is not None
                and is_next
                and headers[last] == headers[statement]
                and indentation_places(module, last, statement)
                and not any(last.end <= at <= statement.start for at in lines)
            ):
                runs[-1].append(statement)
            else:
                runs.append([statement])
        for run in runs:
            margin = margin_of(Site(module, run[0])) or ""
            yield _Piece(run[0].start, (_HEADER,), run[0].start, f"{headers[run[0]]}\n{margin}")
            for at in indentation_places(module, run[0], run[-1]) or ():
                yield _Piece(at, (_INDENT,), at, step_of(module, margin))
