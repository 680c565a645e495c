"""What a test means for ranks and for a multi-GPU run."""

import operator
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from gpulint.analysis.domain.marks import PER_RANK, derived, history
from gpulint.analysis.domain.objects import Instance, Tensor
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import (
    FIRST_RANKS,
    Const,
    Count,
    Device,
    Either,
    Entries,
    Items,
    Kind,
    Library,
    Likely,
    Number,
    Rank,
    RankTest,
    Thing,
    Value,
    is_none,
    is_unknown,
    text_of,
)
from gpulint.analysis.domain.variation import cause_in
from gpulint.libraries.accelerate import NOT_DISTRIBUTED
from gpulint.libraries.torch.data import LOADER
from gpulint.libraries.torch.distributed import RANK_VARIABLES, SIZE_VARIABLES, RankScope
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "is": operator.eq,
    "is not": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "in": lambda item, items: item in items,
    "not in": lambda item, items: item not in items,
}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_SAMPLE_RANKS = (0, 1, 2, 7)
_SAMPLE_COUNTS = (2, 4, 8)


def truth(value: Value, site: Site) -> Value:
    """A sure `Const`, a `Likely`, a `RankTest`, or else an unknown."""
    if isinstance(value, (Likely, RankTest)) or (type(value) is Const and value.sure):
        return value
    if type(value) is Rank:
        return RankTest(site, value.scope, False, passed_by=_passing("!=", value, 0), certainty=value.certainty)
    if type(value) is Count:
        return Likely(True, certainty=value.certainty)
    if type(value) is Either and value.present_if is not None:
        return value.present_if
    if value.marks and not value.marked(Trait.PLACEHOLDER) and (cause := cause_in(value.marks)) is not None:
        return Thing() if _is_loader(value, site) else RankTest(site, RankScope.GLOBAL, None, cause=cause)
    return value if is_unknown(value) else Thing(marks=value.marks)


def _is_loader(value: Value, site: Site) -> bool:
    """Its batches differ between ranks, but not whether it has any."""
    if isinstance(value, Instance):
        return value.library == LOADER
    prepared = {mark.site for mark in value.marked(Trait.PREPARED)}
    is_only_prepared = all(mark.site in prepared for mark in value.marks if mark.trait in PER_RANK)
    is_variable = isinstance(site.node, (nodes.Name, nodes.Attribute))
    return is_variable and is_only_prepared and not value.marked(Trait.PREPARED_BATCH)


def negated(test: Value) -> Value:
    if isinstance(test, Const):
        return Const(not test.value, test.site)
    if isinstance(test, Likely):
        return replace(test, holds=not test.holds)
    if isinstance(test, RankTest):
        others = None if test.passed_by is None else FIRST_RANKS - test.passed_by
        return replace(test, main=None if test.main is None else not test.main, passed_by=others)
    return Thing(marks=test.marks)


def both(a: Value, b: Value) -> Value:
    """The truth of `a and b`, given that of each."""
    for first, second in ((a, b), (b, a)):
        if isinstance(first, Const):
            return second if first.value else first
    for first in (a, b):
        if isinstance(first, Likely) and not first.holds:
            return first
    for first, second in ((a, b), (b, a)):
        if isinstance(first, Likely):
            return second
    tests = [test for test in (a, b) if isinstance(test, RankTest)]
    if not tests:
        return derived((a, b))
    # `setting and rank != 0` is the negation of `not setting or rank == 0`, which may let every rank through.
    test = next((test for test in tests if test.main), tests[0])
    if len(tests) == 2 and tests[0].scope is not tests[1].scope:
        test = replace(test, scope=RankScope.UNKNOWN)
    if len(tests) == 2:
        these, those = (each.passed_by for each in tests)
        test = replace(test, passed_by=None if these is None or those is None else these & those)
    elif test.main is not None:
        test = replace(test, main_may_follow=True) if test.main else replace(test, always_splits=False)
    return test


def either(a: Value, b: Value) -> Value:
    return negated(both(negated(a), negated(b)))


def compare(symbol: str, left: Value, right: Value, site: Site) -> Value | None:
    """The result of a comparison that says something about ranks, GPUs or constants."""
    if isinstance(right, (Rank, Count)) and type(left) is not Rank and "in" not in symbol:
        symbol, left, right = _MIRRORED.get(symbol, symbol), right, left
    if is_none(right) and symbol in ("is", "is not", "==", "!="):
        absent = _is_absent(left, site)
        return absent if symbol in ("is", "==") else negated(absent)
    if type(right) is Library and right.name == "os.environ":
        name = text_of(left)
        return Likely(symbol == "in") if name in RANK_VARIABLES or name in SIZE_VARIABLES else Thing()
    if type(right) is Library and right.name.endswith(NOT_DISTRIBUTED) and symbol in ("is", "is not", "==", "!="):
        return Likely(symbol in ("is not", "!="))
    if type(left) is Device and left.kind is Kind.CUDA and text_of(right) == "cpu":
        return Likely(symbol == "!=")
    known = _plain(right)
    if type(left) is Rank:
        return replace(_compare_rank(symbol, left, right, known, site), certainty=left.certainty)
    if type(right) is Const and symbol in ("==", "!=") and left.marked(Trait.PLACEHOLDER):
        return Thing()  # it asks which path was taken, not what the data hold
    if known is None:
        return None
    if type(left) is Count:
        answers = _answers(symbol, _SAMPLE_COUNTS, known)
        return Likely(answers[0], certainty=left.certainty) if answers and len(set(answers)) == 1 else Thing()
    if type(left) is Const and left.sure and (answers := _answers(symbol, (left.value,), known)):
        return Const(answers[0], left.site)
    return None


def _is_absent(value: Value, site: Site) -> Value:
    if isinstance(value, Const):
        return Const(value.value is None, value.site) if value.sure else Thing()
    if isinstance(value, (Rank, Count)) or value.marked(Trait.SCATTERED):
        return Likely(False)
    if isinstance(value, Number) and value.sure:
        return Const(False, site)
    if isinstance(value, Instance) and value.site is not None and not value.generic:
        return Const(False, value.site)
    if isinstance(value, (Items, Entries)) and value.site is not None:
        return Const(False, value.site)
    if isinstance(value, Either) and value.present_if is not None:
        return negated(value.present_if)
    return Thing()


def _plain(value: Value) -> object:
    if isinstance(value, Const) and value.sure:
        return value.value
    if isinstance(value, Items) and value.exact and all(isinstance(item, Const) for item in value.items):
        return [item.value for item in value.items if isinstance(item, Const)]
    return None


def _answers(symbol: str, samples: tuple[object, ...], known: object) -> list[bool]:
    try:
        return [_OPERATORS[symbol](sample, known) for sample in samples]
    except TypeError:
        return []


def _compare_rank(symbol: str, rank: Rank, other: Value, known: object, site: Site) -> Value:
    if isinstance(other, Const) and known is None:
        known = other.value
    if known in ("0", ["0"]):
        known = 0 if known == "0" else [0]
    answers = _answers(symbol, _SAMPLE_RANKS, known) if known is not None else []
    if not answers:
        if isinstance(other, (Rank, Count, Tensor)):
            return Thing(marks=history([rank]))
        return RankTest(site, rank.scope, None, always_splits=symbol in ("==", "!="))
    passing = _passing(symbol, rank, known)
    if len(set(answers)) == 1:
        splits = rank.modulus and passing and passing != FIRST_RANKS  # the samples lack some remainders
        return RankTest(site, rank.scope, None, passed_by=passing) if splits else Likely(answers[0])
    return RankTest(site, rank.scope, answers[0] if len(set(answers[1:])) == 1 else None, passed_by=passing)


def _passing(symbol: str, rank: Rank, known: object) -> frozenset[int]:
    holds = _OPERATORS[symbol]
    return frozenset(each for each in FIRST_RANKS if holds(each % rank.modulus if rank.modulus else each, known))
