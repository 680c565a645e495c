"""What differs between ranks: a value, a mask made from it, or a length."""

from collections.abc import Iterable

from gpulint.analysis.domain.marks import PER_RANK, history
from gpulint.analysis.domain.traits import NO_MARKS, Mark, Marks, Trait
from gpulint.analysis.domain.values import RankTest, Value
from gpulint.libraries.torch.distributed import RankScope
from gpulint.syntax.sites import Site

CAUSES = {
    Trait.OWN_DATA: "each rank's own data",
    Trait.CLOCK: "each rank's own clock",
    Trait.OWN_CHANCE: "each rank's own random numbers",
    Trait.ONE_SIDED: "only some ranks update it",
    Trait.UNEVEN: "its length differs between ranks",
}


def cause_in(marks: Marks) -> Mark | None:
    """The first reason why a value with these marks differs between ranks."""
    causes = [mark for mark in marks if mark.trait in PER_RANK]
    return min(causes, key=lambda mark: (mark.site.span, mark.trait.value)) if causes else None


def depends_on_rank(values: Iterable[Value]) -> bool:
    return any(mark.trait is Trait.RANKED for mark in history(values))


def perhaps_one_rank(site: Site) -> RankTest:
    """Stands for a test that may let a single rank through. No finding rests on it."""
    return RankTest(site, RankScope.UNKNOWN, main=True, always_splits=False)


def unevenness(value: Value) -> Mark | None:
    found = value.marked(Trait.UNEVEN) if value.marks else None
    return found[0] if found else None


def same_length_as(value: Value) -> Marks:
    return frozenset(value.marked(Trait.UNEVEN)) if value.marks else NO_MARKS


def picked_by(chooser: Value, site: Site) -> Marks:
    """The marks of a tensor that holds as many items as the chooser has true or distinct ones."""
    return frozenset({Mark(Trait.UNEVEN, site)}) if chooser.marks and cause_in(chooser.marks) else NO_MARKS
