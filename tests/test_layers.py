"""Data flows one way through the package, and through each of its folders."""

import ast
from functools import cache
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "gpulint"
ORDERS = {
    ("gpulint",): (
        *(
            "__init__",
            "errors",
            "paths",
            "sizes",
            "diagnostics",
            "findings",
            "catalog",
            "source",
            "syntax",
            "libraries",
        ),
        *("semantic", "analysis", "edits", "rules", "engine", "config", "baseline", "linting", "recording", "report"),
        *("fixing", "verify", "migrate", "plan", "server", "flake8_plugin", "pytest_plugin", "cli", "__main__"),
    ),
    ("gpulint", "analysis"): ("__init__", "domain", "guesses", "interpreter", "queries"),
}
MODULES = {file.relative_to(PACKAGE.parent).with_suffix("").parts: file for file in sorted(PACKAGE.rglob("*.py"))}
FOLDERS = sorted({module[:-1] for module in MODULES})


def names_imported(source, folder):
    """Those under `TYPE_CHECKING` and inside functions too."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (tuple(alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = folder[: len(folder) - node.level + 1] if node.level else ()
            yield from ((*base, *filter(None, (node.module or "").split(".")), alias.name) for alias in node.names)


def module_holding(name):
    candidates = (each for length in range(len(name), 0, -1) for each in (name[:length], (*name[:length], "__init__")))
    return next((each for each in candidates if each in MODULES), name)


@cache
def imports_of(module):
    return {module_holding(name) for name in names_imported(MODULES[module].read_bytes(), module[:-1])}


def imports_within(folder):
    """For each file or sub-folder: the others that it imports, each with one example."""
    depth, graph = len(folder), {}
    for module in (each for each in MODULES if each[:depth] == folder):
        used = graph.setdefault(module[depth], {})
        for other in sorted(imports_of(module)):
            if other[:depth] == folder and other[depth] != module[depth]:
                used.setdefault(other[depth], f"{'.'.join(module)} imports {'.'.join(other)}")
    return graph


def cycle_in(graph):
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1][::-1]
    return []


@pytest.mark.parametrize("folder", ORDERS, ids=".".join)
def test_nothing_imports_upstream(folder):
    order, graph = ORDERS[folder], imports_within(folder)
    assert set(graph) == set(order)
    assert [how for part in graph for used, how in graph[part].items() if order.index(used) > order.index(part)] == []


def test_no_modules_form_a_cycle():
    assert cycle_in({module: imports_of(module) for module in MODULES}) == []


@pytest.mark.parametrize("folder", FOLDERS, ids=".".join)
def test_the_files_and_sub_folders_of_a_folder_form_no_cycle(folder):
    graph = imports_within(folder)
    cycle = cycle_in(graph)
    assert not cycle, "\n".join(graph[part][used] for part, used in pairwise(cycle))


def test_hidden_and_relative_imports_count():
    source = "if TYPE_CHECKING:\n    from ..a import b\ndef f():\n    import c.d\n    from . import e\n"
    assert set(names_imported(source, ("top", "sub"))) == {("top", "a", "b"), ("c", "d"), ("top", "sub", "e")}
    assert set(cycle_in({"a": ["b"], "b": ["c"], "c": ["a"], "d": ["a"]})) == {"a", "b", "c"}


def test_only_verify_and_plan_import_torch():
    ours = [module for module in MODULES if module[1:3] != ("migrate", "template")]  # that is text for the user
    assert {module[1] for module in ours if any(name[0] == "torch" for name in imports_of(module))} == {
        "verify",
        "plan",
    }
