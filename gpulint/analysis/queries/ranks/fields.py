"""Fields that hold a test of the rank or are stored under one, where the trace has not seen or kept that."""

from collections.abc import Iterator

from gpulint.analysis.domain.values import Route, is_unknown
from gpulint.analysis.guesses.ranks import is_main_test, reads_process_rank
from gpulint.semantic.everywhere.mentions import modules_mentioning
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.project import Project
from gpulint.semantic.scopes import name_at, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def tests_ranked_field(project: Project, route: Route) -> bool:
    """As `if args.writes:` does, where some module has `args.writes = args.logs and rank == 0`.

    Or `if rank != 0: args.writes = False`.
    """
    tests = (each.site.node for each in route.conditions() if is_unknown(each.value) and not each.by_raising)
    fields = {each.name for test in tests for each in _operands(test) if isinstance(each, nodes.Attribute)}
    return any(_depends_on_rank(value) for name in sorted(fields) for value in _stored_in(project, name))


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


def _depends_on_rank(value: Site) -> bool:
    return _tests_rank(value) or any(map(_tests_rank, _tests_before(value)))


def _tests_before(value: Site) -> Iterator[Site]:
    """Those of the `if`s around it, and of the earlier ones by which its function may have returned."""
    yield from (value.at(each.test) for each in value.around if isinstance(each, nodes.If))
    for each in nodes.statements_in_scope(value.function.body if value.function else []):
        if isinstance(each, nodes.If) and each.end <= value.node.start and nodes.Return in map(type, each.body):
            yield value.at(each.test)


def _tests_rank(value: Site) -> bool:
    return any(
        _compares_rank(each) if isinstance(each.node, nodes.Compare) else is_main_test(name_at(each))
        for each in map(value.at, _operands(value.node))
    )


def _compares_rank(comparison: Site) -> bool:
    """`local_rank != -1`, `rank >= 0` and `"RANK" in os.environ` get one answer from all ranks."""
    assert isinstance(comparison.node, nodes.Compare)
    literals = [each.value for each in comparison.node.operands if isinstance(each, nodes.Constant)]
    operators = comparison.node.operators
    asks_sign = literals == [-1] or (literals == [0] and operators in ([">="], ["<"]))
    is_mode = asks_sign or (operators in (["in"], ["not in"]) and any(isinstance(each, str) for each in literals))
    return not is_mode and reads_process_rank(uses_of(comparison))
