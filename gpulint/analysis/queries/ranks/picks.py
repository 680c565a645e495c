"""Times, names and numbers that a process picks for itself, and on which the ranks therefore disagree."""

from collections.abc import Iterator
from typing import NamedTuple

from gpulint.analysis.domain.events.base import Event, Milestone
from gpulint.analysis.domain.events.ranks import UNNAMED_COLLECTIVE, Picked, Waited
from gpulint.analysis.domain.events.training import Backward
from gpulint.analysis.domain.marks import history
from gpulint.analysis.domain.traits import Mark, Trait
from gpulint.analysis.domain.values import Value
from gpulint.analysis.queries.trace import Trace, between
from gpulint.libraries.python import FINE_CLOCKS, MINUTE_FIELDS, SECOND_FIELDS
from gpulint.semantic.scopes import qualified_name
from gpulint.syntax.sites import Site

_TIMES = (Trait.CLOCK, Trait.TIMESTAMP)
_PICKS = (*_TIMES, Trait.RANKED, Trait.PICKED)
_SHARING = ("broadcast", "object", "reduce", "gather")


class Pick(NamedTuple):
    made: Picked
    mark: Mark

    @property
    def is_time(self) -> bool:
        return self.mark.trait in _TIMES

    @property
    def changes_each_second(self) -> bool:
        return self._shows(SECOND_FIELDS) or (qualified_name(self.made.site) == "time.time" and self.mark.about is None)

    @property
    def changes_each_minute(self) -> bool:
        return self._shows(MINUTE_FIELDS)

    @property
    def never_repeats(self) -> bool:
        return qualified_name(self.made.site) in FINE_CLOCKS and self.mark.about is None

    @property
    def is_coarse(self) -> bool:
        return isinstance(self.mark.about, str) and not self._shows(SECOND_FIELDS | MINUTE_FIELDS)

    def _shows(self, fields: frozenset[str]) -> bool:
        layout = self.mark.about
        return isinstance(layout, str) and any(each in layout for each in fields)


def picks_in(trace: Trace, value: Value, use: Event) -> Iterator[Pick]:
    """What the value was computed from, in the order of the source."""
    marks = [each for each in history([value]) if each.trait in _PICKS]
    for mark in sorted(marks, key=lambda each: (each.site.span, str(each.about))):
        earlier = between(trace.once(_by_site).get(mark.site, ()), -1, use.serial)
        if earlier:
            yield Pick(earlier[-1], mark)


def _by_site(trace: Trace) -> dict[Site, list[Picked]]:
    found: dict[Site, list[Picked]] = {}
    for each in trace.events(Picked):
        found.setdefault(each.site, []).append(each)
    return found


def is_own(trace: Trace, pick: Pick, use: Event) -> bool:
    """Each rank has picked for itself, and none has told the others since."""
    made = pick.made
    if made.process is not use.process or made.context.guard is not None or made.context.fallback:
        return False
    # What is exchanged once the training runs is its results.
    passes = between(trace.events(Backward), made.serial, use.serial)
    waits = between(trace.events(Waited), made.serial, passes[0].serial if passes else use.serial)
    operations = (each.operation for wait in waits for each in wait.collectives)
    return not any(each == UNNAMED_COLLECTIVE or any(word in each for word in _SHARING) for each in operations)


def is_inherited(pick: Pick, use: Event) -> bool:
    """The parent has picked before it spawned the ranks. Code at the top level runs again in each of them."""
    made = pick.made
    is_parents = Milestone.SPAWNED in use.process and Milestone.SPAWNED not in made.process
    return is_parents and (made.frame.function is not None or made.context.condition is not None)
