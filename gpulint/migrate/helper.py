"""The helper module that a converted program gains: its place, its name and its text."""

import ast
import posixpath
from collections.abc import Collection, Iterable
from importlib import resources
from typing import NamedTuple

from gpulint.migrate.sources import Sources
from gpulint.syntax import nodes

_NAMES = ("ddp", "ddp_utils", "ddp_helpers", "ddp_support")


class Home(NamedTuple):
    path: str
    name: str
    package: str
    """Empty if it lies where the entry script's imports start."""
    launched_as: str
    """The entry's dotted name, if it must be run with `-m`."""

    @property
    def import_line(self) -> str:
        return f"from {self.package} import {self.name}" if self.package else f"import {self.name}"


def home_for(sources: Sources, modules: Collection[nodes.Module]) -> Home:
    """Beside the entry script, under a name that the program does not use."""
    entry = sources.entry
    folder = posixpath.dirname(entry.path)
    taken = {node.id for module in modules for node in _nodes(module) if isinstance(node, nodes.Name)}
    taken |= {alias.bound for module in modules for alias in _aliases(module)}
    inside = (path.removeprefix(f"{folder}/") for path in sources.files)
    taken |= {path.partition("/")[0].removesuffix(".py") for path in inside}
    name = next(each for each in (*_NAMES, *(f"ddp_{number}" for number in range(2, 99))) if each not in taken)
    parts = folder.split("/")
    outer = next((n for n in range(len(parts)) if "/".join([*parts[: n + 1], "__init__.py"]) in sources.files), None)
    package = ".".join(parts[outer or 0 :]) if folder else ""
    is_in_package = any(
        alias.loads.startswith(".") or (outer is not None and alias.loads.partition(".")[0] == parts[outer])
        for alias in _aliases(entry)
    )
    path = posixpath.join(folder, f"{name}.py")
    if not (package and is_in_package):
        return Home(path, name, "", "")
    return Home(path, name, package, f"{package}.{posixpath.basename(entry.path).removesuffix('.py')}")


def _nodes(module: nodes.Module) -> Iterable[nodes.Node]:
    return (node for statement in module.body for node in nodes.walk(statement))


def _aliases(module: nodes.Module) -> list[nodes.Alias]:
    return [alias for node in _nodes(module) if isinstance(node, nodes.Import) for alias in node.aliases]


def is_helper(module: nodes.Module) -> bool:
    """Whether an earlier conversion wrote it."""
    defined = {each.name for each in module.body if isinstance(each, nodes.FunctionDef)}
    return defined >= {"setup", "share_seed", "seed_by_rank"}


def text_with(members: Collection[str]) -> str:
    """The template, less what these members have no need of."""
    source = resources.files("gpulint.migrate.template").joinpath("ddp.py").read_text(encoding="utf-8")
    docstring, *body = ast.parse(source).body
    needed = {"annotations", *members}
    kept: set[ast.stmt] = set()
    while fresh := [each for each in body if each not in kept and _name_of(each) in needed]:
        kept.update(fresh)
        needed.update(node.id for each in fresh for node in ast.walk(each) if isinstance(node, ast.Name))
    lines = source.splitlines(keepends=True)
    pieces, end = lines[: docstring.end_lineno], docstring.end_lineno
    for statement in body:
        pieces += lines[end : statement.end_lineno] if statement in kept else []
        end = statement.end_lineno
    return "".join(pieces)


def _name_of(statement: ast.stmt) -> str:
    """What a statement of the template binds."""
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return statement.names[0].asname or statement.names[0].name
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return statement.name
    return next(node.id for node in ast.walk(statement) if isinstance(node, ast.Name))
