"""Data flows one way through the package."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "gpulint"
ORDER = (
    *("__init__", "__version__", "errors", "paths", "diagnostics", "findings", "catalog", "source", "syntax"),
    *("knowledge", "analysis", "codemod", "rules", "engine", "config", "baseline", "linting", "recording", "report"),
    *("fixing", "verify", "flake8_plugin", "cli", "__main__"),
)
PARTS = sorted({file.relative_to(PACKAGE).parts[0].removesuffix(".py") for file in PACKAGE.rglob("*.py")})


def imports_of(part):
    for file in [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/**/*.py")]:
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.split(".") for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)


@pytest.mark.parametrize("part", PARTS)
def test_nothing_imports_upstream(part):
    used = {name[1] for name in imports_of(part) if name[0] == "gpulint" and len(name) > 1}
    assert used <= set(ORDER[: ORDER.index(part) + 1])


def test_only_verify_imports_torch():
    assert [part for part in PARTS if any(name[0] == "torch" for name in imports_of(part))] == ["verify"]
