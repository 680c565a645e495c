"""Fields that hold a test of the rank, which code that the trace has not run puts there."""

from collections.abc import Iterator

from gpulint.analysis.domain.values import Route, is_unknown
from gpulint.analysis.guesses.ranks import is_main_test, names_rank
from gpulint.semantic.everywhere.mentions import modules_mentioning
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.project import Project
from gpulint.semantic.scopes import name_at, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def tests_ranked_field(project: Project, route: Route) -> bool:
    """As `if args.writes:` does, where some module has `args.writes = args.logs and rank == 0`."""
    tests = (each.site.node for each in route.conditions() if is_unknown(each.value) and not each.by_raising)
    fields = {each.name for test in tests for each in _operands(test) if isinstance(each, nodes.Attribute)}
    return any(_tests_rank(value) for name in sorted(fields) for value in _stored_in(project, name))


def _operands(test: nodes.Node) -> Iterator[nodes.Node]:
    """The parts on whose truth it depends."""
    if isinstance(test, nodes.Logical):
        yield from (*_operands(test.left), *_operands(test.right))
    elif isinstance(test, nodes.Unary):
        yield from _operands(test.operand)
    elif isinstance(test, nodes.Conditional):
        yield from _operands(test.test)
    elif isinstance(test, nodes.Compare) and test.operators in (["is"], ["is not"]):
        yield test.operands[0]
    else:
        yield test


def _stored_in(project: Project, field: str) -> Iterator[Site]:
    for module in modules_mentioning(project, field) or ():
        found = occurrences_in(module)
        yield from (Site(module, each.value) for each in found.assignments_to(found.attributes(field)))


def _tests_rank(value: Site) -> bool:
    return any(
        names_rank(uses_of(each)) if isinstance(each.node, nodes.Compare) else is_main_test(name_at(each))
        for each in map(value.at, _operands(value.node))
    )
