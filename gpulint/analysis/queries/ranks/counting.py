"""Tests that count the ranks, which a launcher's only process fails."""

from collections.abc import Iterator

from gpulint.analysis.queries.trace import Trace
from gpulint.semantic.everywhere.mentions import functions_named
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import uses_in
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def tells_one_from_several(trace: Trace, test: Site, depth: int = 2) -> bool:
    """The test does so itself, or a flag or helper that it reads does."""
    if any(map(_compares_with_count, nodes.walk(test.node))):
        return True
    flags = {nodes.last_name(each) for each in _operands(test.node)} - {""} if depth else set()
    return any(tells_one_from_several(trace, each, depth - 1) for flag in flags for each in _definitions(trace, flag))


def _compares_with_count(node: nodes.Node) -> bool:
    operands = node.operands if isinstance(node, nodes.Compare) else []
    return any(isinstance(each, nodes.Constant) and type(each.value) is int and each.value > 0 for each in operands)


def _operands(test: nodes.Node) -> list[nodes.Node]:
    if isinstance(test, nodes.Logical):
        return [*_operands(test.left), *_operands(test.right)]
    return _operands(test.operand) if isinstance(test, nodes.Unary) else [test]


def _definitions(trace: Trace, name: str) -> Iterator[Site]:
    """The functions of that name, the values assigned to it, and the tests that choose among those."""
    yield from functions_named(trace.project, name) or ()
    for module in (each for each in trace.modules if name in uses_in(each).words):
        found = occurrences_in(module)
        for store in found.assignments_to(found.named(name)):
            yield Site(module, store.value)
            yield from (Site(module, each.test) for each in found.ancestors(store) if isinstance(each, nodes.If))
