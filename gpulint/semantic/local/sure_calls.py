"""What every run of a method gets to."""

from collections.abc import Iterator

from gpulint.semantic.scopes import uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_BRANCHES = (nodes.Compound, nodes.Conditional, nodes.Logical, nodes.Lambda, nodes.Comprehension)


def always_called(method: Site) -> Iterator[tuple[str, str]]:
    """The names in each `self.a(...)` or `self.a.b(...)` that no test lets the method pass by.

    A `for` loop is taken to run.
    """
    assert isinstance(method.node, nodes.FunctionDef)
    for outer in method.node.body:
        for statement in outer.body if isinstance(outer, nodes.Loop) and outer.target is not None else [outer]:
            inside = list(nodes.walk(statement))
            if not any(isinstance(each, _BRANCHES) for each in inside):
                spelled = (each.split(".") for each in uses_of(method.at(statement)).spelled_calls)
                yield from ((each[1], "".join(each[2:])) for each in spelled if each[0] == "self" and 1 < len(each) < 4)
            if any(
                isinstance(each, nodes.Return) or getattr(each, "kind", "") in ("break", "continue") for each in inside
            ):
                return
