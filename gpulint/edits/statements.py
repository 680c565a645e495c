"""Edits that add, move or unwrap whole statements."""

from gpulint.diagnostics import Edit
from gpulint.edits.lines import line_start
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def _indentation(module: nodes.Module, statement: nodes.Node) -> str | None:
    """None if the statement does not start its line."""
    before = module.text[line_start(module.text, statement.start) : statement.start]
    return before if not before.strip() else None


def _end_of_line(module: nodes.Module, statement: nodes.Node) -> int | None:
    """None if more code follows the statement on its line."""
    end = module.text.find("\n", statement.end)
    end = len(module.text) if end < 0 else end
    rest = module.text[statement.end : end].strip()
    return end if not rest or rest.startswith("#") else None


def insert_before(module: nodes.Module, statement: nodes.Node, code: str) -> Edit | None:
    indentation = _indentation(module, statement)
    return (
        None if indentation is None else Edit(module.path, statement.start, statement.start, f"{code}\n{indentation}")
    )


def prepend(site: Site, code: str) -> Edit:
    return Edit(site.module.path, site.node.start, site.node.start, code)


def insert_after(module: nodes.Module, statement: nodes.Node, code: str) -> Edit | None:
    indentation, end = _indentation(module, statement), _end_of_line(module, statement)
    return None if indentation is None or end is None else Edit(module.path, end, end, f"\n{indentation}{code}")


def move_before(module: nodes.Module, statement: nodes.Node, target: nodes.Node) -> tuple[Edit, ...] | None:
    """Moves a statement, with its comment, above an earlier one of the same block."""
    end = _end_of_line(module, statement)
    if end is None or _indentation(module, statement) is None:
        return None
    insertion = insert_before(module, target, module.text[statement.start : end])
    removal = Edit(module.path, line_start(module.text, statement.start) - 1, end, "")
    return None if insertion is None else (insertion, removal)


def drop_condition(module: nodes.Module, statement: nodes.If) -> Edit | None:
    """`if test: action` becomes `action`, unless that would lose a comment or another branch."""
    if len(statement.body) != 1 or statement.otherwise or not module.text.startswith("if", statement.start):
        return None
    action = statement.body[0]
    is_alone = module.text[statement.header_end : action.start].strip(" \t\n\f)") == ":" and action.end == statement.end
    return (
        Edit(module.path, statement.start, action.start, "")
        if is_alone and "#" not in module.text[statement.start : action.start]
        else None
    )


def remove(module: nodes.Module, statement: nodes.Stmt) -> Edit | None:
    """With its lines. It must not be the first of its block, nor hold a comment."""
    end = _end_of_line(module, statement)
    if end is None or _indentation(module, statement) is None or "#" in module.text[statement.start : end]:
        return None
    return Edit(module.path, line_start(module.text, statement.start) - 1, end, "")


def keep_other_branch(module: nodes.Module, statement: nodes.If) -> Edit | None:
    """`if test: a` with `else: b` becomes `b`, a statement of one line."""
    kept = statement.otherwise[0]
    is_plain = module.text.startswith("if", statement.start) and "#" not in module.text[statement.start : kept.start]
    return Edit(module.path, statement.start, kept.start, "") if is_plain and len(statement.otherwise) == 1 else None
