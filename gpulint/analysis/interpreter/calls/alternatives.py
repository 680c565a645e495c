"""Calls of one of several objects or classes, which a test of the strategy has picked between."""

from collections.abc import Callable

from msgspec.structs import replace

from gpulint.analysis.domain.objects import ClassValue, Instance
from gpulint.analysis.domain.preference import any_of
from gpulint.analysis.domain.values import Condition, Either, Value, is_none, is_unknown
from gpulint.analysis.guesses.conditions import chooses_other_strategy
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.semantic.scopes import uses_of


def call_each(flow: Flow, callee: Either, call_one: Callable[[Value], Value]) -> Value:
    """Each runs under the tests that picked it, as if they were written around the call."""
    options = [each for each in callee.options if not is_none(each)]
    tests = [list(filter(_is_about_strategy, _tests_behind(each))) for each in options]
    results = []
    for option, own in zip(options, tests, strict=True):
        picking = [test for test in own if not all(test in each for each in tests)]
        outer = flow.context
        for test in reversed(picking):
            flow.context = replace(flow.context, condition=replace(test, outer=flow.context.condition))
        results.append(call_one(option))
        if picking:
            flow.context = outer
    return any_of(results)


def _tests_behind(option: Value) -> list[Condition]:
    if type(option) is ClassValue:
        return list(option.chosen_by)
    made_in = option.made_in if type(option) is Instance and not option.is_module else None
    return list(made_in.conditions()) if made_in is not None else []


def _is_about_strategy(test: Condition) -> bool:
    return is_unknown(test.value) and chooses_other_strategy(uses_of(test.site))
