"""The imports of a module that shows no sign of mattering, read in a fraction of libcst's time."""

import ast
from collections.abc import Iterator

from gpulint.engine.reading.parsing import by_python
from gpulint.semantic.links import Links, distinct_imports

_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")


def plain_links(text: str) -> Links | None:
    """None if Python refuses the text."""
    return by_python(lambda *source: Links(distinct_imports(_imports(ast.parse(*source)))), text)


def _imports(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (each.name for each in node.names)
    elif isinstance(node, ast.ImportFrom):
        source = "." * node.level + (node.module or "")
        prefix = f"{source}." if node.module else source
        yield from (source if each.name == "*" else prefix + each.name for each in node.names)
    for block in _BLOCKS:
        for statement in getattr(node, block, ()):
            yield from _imports(statement)
