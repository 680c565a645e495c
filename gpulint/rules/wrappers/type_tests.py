"""Tests that mean to ask about a model, and get their answer from its wrapper."""

from collections.abc import Iterator, Sequence

from gpulint.analysis.domain.events.base import Event
from gpulint.analysis.domain.events.wrappers import ClassTested, MemberTested
from gpulint.analysis.domain.objects import ClassValue, Instance, Wrapper, bare
from gpulint.analysis.domain.values import Library, options_of
from gpulint.analysis.guesses.wrapper_tests import is_told_apart
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.names import canonical
from gpulint.libraries.python import TYPE_TESTS
from gpulint.libraries.strategies import WRAPPERS
from gpulint.semantic.everywhere.mentions import methods_named
from gpulint.semantic.hierarchy import Class
from gpulint.semantic.occurrences import occurrences_in, shape_of
from gpulint.semantic.scopes import scope_around, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def always_false(trace: Trace) -> Iterator[ClassTested | MemberTested]:
    """The tests that guard a use of the model's own members, and that the model might have passed."""
    for by_class in trace.events(ClassTested):
        classes = [each.cls for each in by_class.classes if isinstance(each, ClassValue)]
        are_models = len(classes) == len(by_class.classes) and all(
            each.is_module and not each.strategy for each in classes
        )
        if are_models and _hides_model(by_class.wrapper, by_class):
            known = classes_inside(by_class.wrapper)
            if known is None or any(each in cls.ancestry for cls in known for each in classes):
                yield by_class
    for by_member in trace.events(MemberTested):
        wrap, name = by_member.wrapper.wrap, by_member.name
        if name in wrap.strategy.members or name in wrap.fields or wrap.has_unknown_fields or wrap.cls:
            continue
        if not wrap.forwards_attributes and _hides_model(by_member.wrapper, by_member):
            known = classes_inside(by_member.wrapper)
            if known is None:
                known = [
                    cls for site, _ in methods_named(trace.project, name) if (cls := trace.class_at(site)).is_module
                ]
            if any(cls.defines(name) or cls.fields(name) for cls in known):
                yield by_member


def classes_inside(wrapper: Wrapper) -> list[Class] | None:
    """None if the model may be of any class."""
    models = options_of(bare(wrapper))
    known = [each.cls for each in models if isinstance(each, Instance) and each.cls and not each.generic]
    return known if len(known) == len(models) else None


def _hides_model(wrapper: Wrapper, test: Event) -> bool:
    """Not if the function also looks under the wrapper, or the test guards no use of the model."""
    around = test.site.around
    guarded, call = around[-1], test.site.node
    if not isinstance(guarded, nodes.If) or not isinstance(call, nodes.Call) or wrapper.is_guessed:
        return False
    if guarded.test is not call or not call.arguments or is_told_apart(wrapper, test):
        return False
    chain = next((each for each in around if isinstance(each, nodes.If) and guarded in each.otherwise), guarded)
    block = test.site.function or chain
    uses, subject = uses_of(test.site.at(block)), shape_of(call.arguments[0])
    if "module" in uses.strings or any(
        shape_of(each.value) == subject for each in occurrences_in(block).attributes("module")
    ):
        return False
    inside = (each for statement in guarded.body for each in nodes.walk(statement))
    members = [each.name for each in inside if isinstance(each, nodes.Attribute) and shape_of(each.value) == subject]
    return any(name not in wrapper.wrap.strategy.members for name in members)


def missed_unwrappings(trace: Trace) -> Iterator[ClassTested]:
    """Tests for other wrappers than the one at hand, under which `.module` is taken."""
    for test in trace.events(ClassTested):
        wrap = test.wrapper.wrap
        if test.wrapper.alternatives or wrap.cls or wrap.strategy.by_framework or not wrap.strategy.prefixes_keys:
            continue
        certain = [each.name for each in test.classes if isinstance(each, Library) and not each.others]
        named = [WRAPPERS.get(canonical(name)) for name in certain]
        if len(named) < len(test.classes) or None in named or wrap.strategy in named or test.context.fallback:
            continue
        if _takes_module(test.site) and _is_only_test(test.site):
            yield test


def _is_only_test(test: Site) -> bool:
    """Another test of the same model in its function may catch the wrapper."""
    found = occurrences_in(scope_around(test))
    calls = [call for name in TYPE_TESTS for call in found.calls(name) if call.arguments]
    assert isinstance(test.node, nodes.Call)
    alike = {shape_of(each) for each in calls if shape_of(each.arguments[0]) == shape_of(test.node.arguments[0])}
    return len(alike) == 1


def _takes_module(test: Site) -> bool:
    statement = test.statement
    choice = occurrences_in(statement).parents.get(test.node)
    if isinstance(choice, nodes.Conditional) and choice.test is test.node:
        return _has_module(test, [choice.then]) and not _has_module(test, [choice.otherwise])
    return isinstance(choice, nodes.If) and _has_module(test, choice.body) and not _has_module(test, choice.otherwise)


def _has_module(site: Site, code: Sequence[nodes.Node]) -> bool:
    return any("module" in uses_of(site.at(each)).words for each in code)
