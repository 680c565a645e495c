"""What checking one module yields, and how the outcomes of a whole project become its diagnostics."""

import posixpath
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from gpulint.diagnostics import Diagnostic, Related, Severity, Span
from gpulint.rules.proposals import Proposal, choose

EACH_CALLER = "one of the calls that reach it"
"""Places with this label are gathered from all traces, since each of them may need the remedy."""
_MOST_CALLERS = 12
_GRAVITY = {Severity.NOTE: 0, Severity.WARNING: 1, Severity.ERROR: 2}


class Claim(Struct, frozen=True):
    """A diagnostic that may still depend on facts found in other modules."""

    diagnostic: Diagnostic
    specificity: int
    requires: tuple[str, ...] = ()
    unless: tuple[str, ...] = ()
    explains: tuple[Span, ...] = ()
    """Other places with the same cause, where less specific rules must stay silent."""
    proposals: tuple[Proposal, ...] = ()
    stands_alone: bool = False
    forbids_fix: bool = False
    """On this path the fix that another path offers would do harm."""


class Outcome(Struct):
    claims: list[Claim] = []
    facts: dict[str, Related | None] = {}
    faults: list[str] = []
    cuts: list[Related] = []
    """The calls at which a budget ended the analysis."""
    trains_on_a_gpu: bool = False
    may_use_several_gpus: bool = False


def conclude(outcomes: Iterable[Outcome]) -> list[Diagnostic]:
    outcomes = list(outcomes)
    facts: dict[str, list[Related]] = {}
    for outcome in outcomes:
        for name, place in outcome.facts.items():
            facts.setdefault(name, []).extend([place] if place else [])
    claims = [
        claim
        for outcome in outcomes
        for claim in outcome.claims
        if all(name in facts for name in claim.requires) and not any(name in facts for name in claim.unless)
    ]
    best: dict[Span, int] = {}
    for claim in claims:
        for span in (claim.diagnostic.span, *claim.explains):
            best[span] = max(best.get(span, 0), claim.specificity)
    groups: dict[tuple[Span, str], list[Claim]] = {}
    for claim in claims:
        if claim.specificity == best[claim.diagnostic.span]:
            groups.setdefault((claim.diagnostic.span, claim.diagnostic.code), []).append(claim)
    unfixable = {claim.diagnostic.span for outcome in outcomes for claim in outcome.claims if claim.forbids_fix}
    return [_merged(groups[key], facts, can_fix=key[0] not in unfixable) for key in sorted(groups)]


def _merged(claims: list[Claim], facts: dict[str, list[Related]], can_fix: bool) -> Diagnostic:
    """Several traces may reach one place. The gravest account wins, whatever order they came in."""
    claims.sort(key=lambda claim: _order(claim, facts))
    first = claims[0]
    pooled = sorted(
        {each: None for claim in claims if claim.stands_alone for each in claim.proposals},
        key=lambda each: each.rank,
    )
    by_path = [claim.proposals for claim in claims if not claim.stands_alone]
    fix = choose([*by_path, pooled] if pooled else by_path, facts) if can_fix else None
    own = first.diagnostic.related
    callers = {each: None for claim in claims for each in claim.diagnostic.related if each.message == EACH_CALLER}
    others = [each for each in callers if each not in own][:_MOST_CALLERS]
    return replace(first.diagnostic, fix=fix, related=(*own, *others, *_shown_for(first, facts)))


def _shown_for(claim: Claim, facts: dict[str, list[Related]]) -> list[Related]:
    """Of the places that state a required fact, the nearest is the likeliest to belong to the same program."""
    stated = filter(None, (facts[name] for name in claim.requires))
    return list({min(places, key=lambda each: _distance(claim, each)): None for places in stated})


def _distance(claim: Claim, place: Related) -> tuple[int, Span, str]:
    shared = posixpath.commonprefix([claim.diagnostic.span.path.split("/"), place.span.path.split("/")])
    return -len(shared), place.span, place.message


def _order(claim: Claim, facts: dict[str, list[Related]]) -> tuple[object, ...]:
    diagnostic = claim.diagnostic
    distances = [_distance(claim, each) for each in _shown_for(claim, facts)]
    return (-_GRAVITY[diagnostic.severity], diagnostic.message, [each.span for each in diagnostic.related], distances)
