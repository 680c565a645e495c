"""A shuffled loader that Accelerate has prepared begins each pass by broadcasting its sampler's random state."""

from gpulint.analysis.domain.events.ranks import SHUFFLE
from gpulint.analysis.domain.loaders import is_shuffled
from gpulint.analysis.domain.traits import NO_MARKS, Mark, Marks, Trait
from gpulint.analysis.domain.values import RankTest, Value, options_of
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries.accelerate import SHUFFLE_SETTINGS
from gpulint.semantic.scopes import uses_in
from gpulint.syntax.sites import Site


def marks_when_prepared(flow: Flow, loader: Value, site: Site) -> Marks:
    is_shared = any(map(is_shuffled, options_of(loader))) and uses_in(flow.module).words.isdisjoint(SHUFFLE_SETTINGS)
    return frozenset({Mark(Trait.SHARES_SHUFFLE, site)}) if is_shared else NO_MARKS


def drawing_from(*sources: Value) -> Marks:
    """The marks of an iterator that takes its items from these only when it is asked for them."""
    return frozenset(mark for each in sources if each.marks for mark in each.marked(Trait.SHARES_SHUFFLE))


def draw(flow: Flow, source: Value, site: Site) -> None:
    """It counts only where ranks have parted, since elsewhere it would pass for a meeting after each loop."""
    if not drawing_from(source):
        return
    tests = (each.value for each in flow.context.conditions() if not each.left_behind)
    if flow.context.guard is not None or any(type(each) is RankTest and each.cause is None for each in tests):
        flow.perform(SHUFFLE, site)
