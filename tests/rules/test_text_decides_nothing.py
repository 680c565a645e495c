"""Source text is for quoting and for edits. No finding may depend on it."""

import ast
from pathlib import Path

import pytest

from gpulint.diagnostics import Edit
from gpulint.edits import expressions, surgery
from gpulint.engine.reading import trees
from tests.rules.cases import CASES, PROGRAMS, case_id, copy_case, plain_findings, relative_findings_in

PACKAGE = Path(__file__).parents[2] / "gpulint"
TREES = {
    file.relative_to(PACKAGE).as_posix(): ast.parse(file.read_bytes())
    for folder in ("semantic", "analysis", "rules")
    for file in sorted((PACKAGE / folder).rglob("*.py"))
}
PARSE_STRING_VALUES = {
    "analysis/domain/strings.py",  # format fields
    "analysis/interpreter/pytorch/devices.py",  # "cuda:1"
    "rules/devices/gpu108_invalid_move.py",  # "gpu0"
    "rules/selection/gpu302_visible_devices.py",  # "[0, 1]"
    "rules/support/masks.py",  # "0,1"
    "rules/support/checkpoints.py",  # a checkpoint's path
    "semantic/links.py",  # "models.resnet", which a loader may import
}
SPARES_PARSING = "semantic/relevance.py"
READS_A_MAGIC = ("semantic/links.py", "each.text")
"""A notebook's `%run` has no tree."""
SHOW_TEXT = {"Belief", "Skipped", "Report", "Related"}
NAMED_QUOTES = {
    ("rules/frameworks/gpu502_removed_api.py", "call.site_of(None, name).code"),
    ("rules/ranks/data/fixes.py", "built.site.at(shuffle.value).code"),
    ("rules/ranks/files/guarding.py", "split.site.code"),
    ("rules/sharding/gpu602_sharded_access.py", "site.at(each).code"),
    ("rules/wrappers/gpu206_checkpoint_prefix.py", "site.quote"),
    ("rules/selection/gpu302_visible_devices.py", "mask.value_site.quote"),
}
"""These are kept in a variable on their way into a message or an edit."""


def attributes_named(*names):
    for path, tree in TREES.items():
        parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
        yield from ((path, node, parents) for node in parents if isinstance(node, ast.Attribute) and node.attr in names)


def is_only_shown(node, parents):
    parent = parents[node]
    if isinstance(parent, ast.IfExp) and node is not parent.test:
        return is_only_shown(parent, parents)
    if isinstance(parent, ast.Call):
        callee = ast.unparse(parent.func)
        return callee in SHOW_TEXT or callee.startswith(("expressions.", "statements.", "surgery."))
    return isinstance(parent, ast.FormattedValue) and not isinstance(
        parents[parents[parent]], (ast.Compare, ast.Attribute)
    )


def test_nothing_reads_a_modules_text():
    reads = [
        f"{path}:{node.lineno}"
        for path, node, parents in attributes_named("text", "source")
        if (node.attr == "text" or getattr(parents[node], "func", None) is node)
        and (path, ast.unparse(node)) != READS_A_MAGIC
    ]
    assert reads == []


def test_quotes_go_only_into_messages_and_edits():
    quotes = [
        each for each in attributes_named("code", "quote") if not ast.unparse(each[1]).endswith("diagnostic.code")
    ]
    assert quotes
    assert {
        (path, ast.unparse(node)) for path, node, parents in quotes if not is_only_shown(node, parents)
    } <= NAMED_QUOTES


def test_patterns_are_only_for_guesses_and_string_values():
    def imports(node):
        if isinstance(node, ast.Import):
            return [alias.name for alias in node.names]
        return [node.module] if isinstance(node, ast.ImportFrom) else []

    users = {path for path, tree in TREES.items() if any({"re", "fnmatch"} & {*imports(n)} for n in ast.walk(tree))}
    assert {path for path in users if not path.startswith("analysis/guesses/")} == PARSE_STRING_VALUES | {
        SPARES_PARSING
    }


@pytest.mark.parametrize("case", [each for each in CASES + PROGRAMS if each.parent.name != "GPU001"], ids=case_id)
def test_findings_are_the_same_without_the_text(case, tmp_path, monkeypatch):
    def verdicts(findings):
        return [(each.code, each.location, each.severity) for each in findings]

    def read_and_blank(path, text, read=trees.read_quickly):
        module = read(path, text)
        module.text = "z" * len(module.text)
        blanked.append(path)
        return module

    folder, blanked = copy_case(case, tmp_path), []
    with_text = verdicts(plain_findings(case))
    monkeypatch.setattr(trees, "read_quickly", read_and_blank)
    monkeypatch.setattr(
        expressions, "_rewrite", lambda module, node, change: Edit(module.path, node.start, node.end, "")
    )
    for cut in ("drop_members", "drop_call"):
        monkeypatch.setattr(surgery, cut, lambda *arguments: None)
    assert verdicts(relative_findings_in(folder)) == with_text
    assert blanked
