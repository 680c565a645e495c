"""Compares the tests on the way to two lines. A test that is written twice is taken to have one answer."""

from collections.abc import Callable, Hashable, Iterable, Iterator

from gpulint.analysis.domain.values import Condition
from gpulint.semantic.occurrences import shape_of
from gpulint.syntax import nodes

Answer = tuple[Hashable, bool]


def contradict(these: Iterable[Condition], those: Iterable[Condition]) -> bool:
    """Whether the same test has one answer among these and the other among those."""
    answers = set(map(answer_of, those))
    return bool(answers) and any((shape, not holds) in answers for shape, holds in map(answer_of, these))


def are_among(these: Iterable[Condition], those: Iterable[Condition]) -> bool:
    """Whether each of these tests is among those, with the same answer."""
    return set(map(answer_of, these)) <= set(map(answer_of, those))


def answer_of(condition: Condition) -> Answer:
    return answer_to(condition.site.node, condition.holds)


def answer_to(test: nodes.Node, holds: bool) -> Answer:
    """The same for `not x` failing as for `x` holding."""
    while isinstance(test, nodes.Unary) and test.operator == "not":
        test, holds = test.operand, not holds
    return shape_of(test), holds


def settled_parts(test: nodes.Node, holds: bool) -> Iterator[tuple[nodes.Node, bool]]:
    """The test, and each part of it whose answer follows, as both sides' do from an `and` that holds."""
    yield test, holds
    if isinstance(test, nodes.Unary) and test.operator == "not":
        yield from settled_parts(test.operand, not holds)
    elif isinstance(test, nodes.Logical) and (test.operator == "and") is holds:
        yield from settled_parts(test.left, holds)
        yield from settled_parts(test.right, holds)


def implies(test: nodes.Node, holds: bool, is_wanted: Callable[[nodes.Node, bool], bool]) -> bool:
    """Whether every way for the test to have this answer gives some part of it a wanted one."""
    if isinstance(test, nodes.Unary) and test.operator == "not":
        return implies(test.operand, not holds, is_wanted)
    if isinstance(test, nodes.Logical):
        sides = (implies(each, holds, is_wanted) for each in (test.left, test.right))
        return any(sides) if (test.operator == "and") is holds else all(sides)
    return is_wanted(test, holds)
