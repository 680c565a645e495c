"""Lets a fix use a name from another module, by an import that is there or one that it adds."""

import re
from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import NamedTuple

from gpulint.diagnostics import Edit
from gpulint.edits.lines import REST_OF_LINE, line_start
from gpulint.edits.names import fresh_name, only_means
from gpulint.semantic.remembering import remembered
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


class Spelling(NamedTuple):
    code: str
    edits: tuple[Edit, ...]
    """The import, if one is missing. It is the same for every site of a module, so their fixes share it."""


def spell(site: Site, package: str, member: str = "") -> Spelling:
    """How code at the site can say `package.member`, such as `os.environ`."""
    module, suffix = site.module, f".{member}" if member else ""
    target = package + suffix
    steady = (each for each in _imports_before(site) if only_means(module, each.bound, each.target))
    if known := _shortest(target, steady):
        return Spelling(known, ())
    top = package.partition(".")[0]
    if only_means(module, top, top):
        return Spelling(target, (add_import(module, f"import {package}"),))
    name = fresh_name(module, f"{package.replace('.', '_')}_module")
    return Spelling(name + suffix, (add_import(module, f"import {package} as {name}"),))


def _imports_before(site: Site) -> Iterator[nodes.Alias]:
    """Those that have surely run. What a class's body imports, its methods do not see."""
    start = site.node.start
    around = nodes.enclosing_statements(site.module, start)
    blocks = [block for each in around if not isinstance(each, nodes.ClassDef) for block in nodes.blocks_of(each)]
    for block in (site.module.body, *(each for each in blocks if each and each[0].start <= start < each[-1].end)):
        for statement in nodes.unconditional(block):
            if isinstance(statement, nodes.Import) and statement.end <= start:
                yield from statement.aliases


def add_import(module: nodes.Module, code: str) -> Edit:
    """After the imports that open the module: later ones may follow code that needs this one."""
    text = module.text
    if opening := list(takewhile(lambda statement: isinstance(statement, nodes.Import), module.body)):
        end = opening[-1].end
        rest = REST_OF_LINE.match(text, end)
        at, code = (rest.end(), f"\n{code}") if rest else (end, f"; {code}")
    else:
        start = module.body[0].start  # a docstring is no statement of this tree
        line = line_start(text, start)
        at, code = (start, f"{code}; ") if text[line:start].strip() else (_above_comments(text, line), f"{code}\n\n")
    return Edit(module.path, at, at, code)


def _above_comments(text: str, line: int) -> int:
    """Comments stay with the statement below them, unless they open the file, as a shebang or a licence does."""
    above = text[:line].split("\n")[-2::-1]
    # A line with triple quotes may be the end of the docstring.
    comments = list(takewhile(lambda each: each.startswith("#") and not re.search("\"\"\"|'''", each), above))
    return line if len(comments) == len(above) else line - sum(len(each) + 1 for each in comments)


@remembered(8)
def imports_of(module: nodes.Module) -> list[nodes.Import]:
    return [statement for statement in nodes.unconditional(module.body) if isinstance(statement, nodes.Import)]


def imported_name(module: nodes.Module, target: str) -> str | None:
    """How the module's top level can spell a dotted name, given its imports."""
    return _shortest(target, (alias for statement in imports_of(module) for alias in statement.aliases))


def _shortest(target: str, aliases: Iterable[nodes.Alias]) -> str | None:
    spellings = [
        alias.bound + target.removeprefix(alias.target)
        for alias in aliases
        if alias.bound != "*" and f"{target}.".startswith(f"{alias.target}.")
    ]
    return min(spellings, key=len, default=None)
