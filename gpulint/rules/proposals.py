"""Rewrites with the conditions that make them harmless, and the choice among them once all facts are in."""

from collections.abc import Container, Sequence

from msgspec import Struct

from gpulint.diagnostics import Edit, Fix, Safety

_SUITS_EVERY_PATH = "the rewrite suits every caller of this code"


class Precondition(Struct, frozen=True, array_like=True):
    wording: str
    """A plain clause, which the user is shown after "safe only if" where it is not proved."""
    holds: bool = True
    """As far as one trace can tell."""
    requires: tuple[str, ...] = ()
    """Facts that some module must state."""
    unless: tuple[str, ...] = ()
    """Facts that no module may state."""

    def is_proved(self, facts: Container[str]) -> bool:
        return (
            self.holds
            and all(each in facts for each in self.requires)
            and not any(each in facts for each in self.unless)
        )


class Proposal(Struct, frozen=True, array_like=True):
    title: str
    edits: tuple[Edit, ...]
    needs: tuple[Precondition, ...]
    rank: int = 0
    """Orders those that several reports pool: the lowest is tried first."""


def choose(by_path: Sequence[Sequence[Proposal]], facts: Container[str]) -> Fix | None:
    """The first rewrite that is proved harmless on every path to a finding; failing that, the least doubtful."""
    doubtful = []
    for candidate in (each for proposals in by_path for each in proposals):
        left_open = dict.fromkeys(text for proposals in by_path for text in _left_open(candidate, proposals, facts))
        if not left_open:
            return Fix(Safety.SAFE, candidate.title, candidate.edits)
        doubtful.append(Fix(Safety.UNSAFE, candidate.title, candidate.edits, tuple(left_open)))
    return min(doubtful, key=lambda each: len(each.open_conditions), default=None)


def _left_open(candidate: Proposal, proposals: Sequence[Proposal], facts: Container[str]) -> list[str]:
    """One path may offer a rewrite twice, on different grounds."""
    same = (each for each in proposals if each.edits == candidate.edits)
    grounds = ([need.wording for need in each.needs if not need.is_proved(facts)] for each in same)
    return min(grounds, key=len, default=[_SUITS_EVERY_PATH])
