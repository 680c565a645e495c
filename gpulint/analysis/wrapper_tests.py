"""Whether the tests on the way to a line tell a wrapped model from a bare one."""

import keyword
import re
from collections.abc import Iterable

from gpulint.analysis.events import Event
from gpulint.analysis.state import Condition
from gpulint.analysis.traits import Trait
from gpulint.analysis.values import Likely, RankTest, Wrapper
from gpulint.knowledge import conventions

_WORD = re.compile(r"[A-Za-z_]\w*")
_COMMON_WORDS = {*keyword.kwlist, "self", "torch", "len", *conventions.OPTION_HOLDERS}


def is_told_apart(wrapper: Wrapper, use: Event, wants_module: bool = False) -> bool:
    """Whether the use may be reached only with the model that it expects: the wrapper if `wants_module`."""
    if use.context.fallback and (wrapper.only_if or not wrapper.wrap.context.fallback):
        return True
    earlier = set(wrapper.wrap.context.conditions())
    tests = [each for each in use.context.conditions() if each not in earlier or each.site in wrapper.only_if]
    if _is_for_another_run(wrapper, use) or _contradict(tests, earlier):
        return True
    return any(_may_tell(each, wrapper, use, wants_module) for each in tests)


def _contradict(tests: Iterable[Condition], earlier: Iterable[Condition]) -> bool:
    answers = {(each.site.text, each.holds) for each in earlier}
    return any((each.site.text, not each.holds) in answers for each in tests)


def _is_for_another_run(wrapper: Wrapper, use: Event) -> bool:
    """The wrapper gets here only in training, or under a strategy that has a wrapper of its own."""
    wrap, tests = wrapper.wrap, set(wrapper.only_if)
    if any(test.module is not use.site.module and conventions.PHASE_WORDS.search(test.text) for test in tests):
        return True
    later = tests - {wrap.site, *(each.site for each in wrap.context.conditions())}
    return any(conventions.OTHER_STRATEGY.search(test.text) for test in later)


def _may_tell(condition: Condition, wrapper: Wrapper, use: Event, wants_module: bool) -> bool:
    text, test = condition.site.text, condition.value
    if test.marked(Trait.TYPE_TEST):
        return True
    if conventions.TYPE_TESTS.search(text) and (condition.frame is use.frame or not condition.left_behind):
        return wants_module or not isinstance(test, Likely)
    if not wrapper.only_if or (isinstance(test, (Likely, RankTest)) and not wants_module):
        return False
    if isinstance(test, RankTest) and test.main and condition.holds and " or " in text:
        return False  # `not distributed or rank == 0` lets a single process through as well
    deciding = {word for each in wrapper.only_if for word in _WORD.findall(each.text)} - _COMMON_WORDS
    return conventions.PARALLEL_WORDS.search(text) is not None or not deciding.isdisjoint(_WORD.findall(text))
