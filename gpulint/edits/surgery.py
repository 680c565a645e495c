"""Edits that cut into an expression or statement, each refused where the layout is not the plain one."""

from gpulint.diagnostics import Edit
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def drop_members(module: nodes.Module, member: nodes.Attribute, callee: nodes.Expr) -> Edit | None:
    """`net.module.forward` becomes `net`, unless that would lose a comment."""
    start = module.text.rindex(".", member.value.end, member.end)
    is_plain = module.text[start : callee.end].replace(".", "").isidentifier()
    return Edit(module.path, start, callee.end, "") if is_plain else None


def drop_call(site: Site) -> Edit | None:
    """`x.cuda()` becomes `x`, unless that would lose a comment."""
    module, node = site
    if site.receiver is None:
        return None
    start = module.text.rindex(".", site.receiver.end, getattr(node, "function", node).end)
    is_plain = "#" not in module.text[start : node.end] and not module.text[site.receiver.end : start].strip(")")
    return Edit(module.path, start, node.end, "") if is_plain else None


def assignment_to_call(module: nodes.Module, statement: nodes.Assign, opening: str, closing: str) -> list[Edit | None]:
    between = module.text[statement.targets[0].end : statement.value.start]
    if between.strip() != "=" or statement.end != statement.value.end:
        return [None]
    return [
        Edit(module.path, statement.start, statement.value.start, opening),
        Edit(module.path, statement.end, statement.end, closing),
    ]


def move_call_inside(module: nodes.Module, outer: nodes.Node, inner: nodes.Call) -> list[Edit | None]:
    """`f(x).g()` becomes `f(x.g())`."""
    move, end = module.text[inner.end : outer.end], inner.arguments[0].end
    if not move.startswith(".") or outer.start != inner.start:
        return [None]
    return [Edit(module.path, end, end, move), Edit(module.path, inner.end, outer.end, "")]


def keep_first_choice(module: nodes.Module, choice: nodes.Conditional) -> Edit | None:
    """`a if test else b` becomes `a`."""
    rest = module.text[choice.then.end : choice.end]
    is_plain = choice.start == choice.then.start and "#" not in rest and rest.lstrip().startswith("if")
    return Edit(module.path, choice.then.end, choice.end, "") if is_plain else None


def is_bracketed(site: Site) -> bool:
    return site.code.startswith(("[", "("))


def may_hold_comment(site: Site) -> bool:
    return "#" in site.code


def quoted_inside(site: Site, value: str) -> str:
    """A string literal that can stand within the code, even if that is an f-string."""
    is_in_double_quotes = isinstance(site.node, nodes.FormattedText) and site.code.endswith('"')
    return f"'{value}'" if is_in_double_quotes else f'"{value}"'


def is_echoed(module: nodes.Module, offset: int) -> bool:
    """Whether the code there is printed as text, as the `x` of `f"{x=}"` is."""
    around = nodes.enclosing_statements(module, offset)
    if not around or "{" not in module.text[around[-1].start : offset]:
        return False
    texts = (each for each in nodes.walk(around[-1]) if isinstance(each, nodes.FormattedText))
    parts = (part for each in texts for part in each.parts if part.start <= offset <= part.end)
    return any(module.text[each.end : around[-1].end].lstrip(") ").startswith("=") for each in parts)
