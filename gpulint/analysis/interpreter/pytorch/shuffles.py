"""A shuffled loader that Accelerate has prepared begins each pass by broadcasting its sampler's random state."""

from gpulint.analysis.domain.events.ranks import SHUFFLE
from gpulint.analysis.domain.loaders import is_shuffled
from gpulint.analysis.domain.traits import NO_MARKS, Mark, Marks, Trait
from gpulint.analysis.domain.values import RankTest, Value, options_of
from gpulint.analysis.guesses import names
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries.accelerate import SHUFFLE_SETTINGS
from gpulint.semantic.scopes import uses_in, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def marks_when_prepared(flow: Flow, loader: Value, site: Site) -> Marks:
    modules = (each.module for each in flow.program.namespaces.values())
    is_shared = all(map(is_shuffled, options_of(loader))) and all(
        uses_in(each).words.isdisjoint(SHUFFLE_SETTINGS) for each in modules
    )
    return frozenset({Mark(Trait.SHARES_SHUFFLE, site)}) if is_shared else NO_MARKS


def drawing_from(*sources: Value) -> Marks:
    """The marks of an iterator that takes its items from these only when it is asked for them."""
    return frozenset(mark for each in sources if each.marks for mark in each.marked(Trait.SHARES_SHUFFLE))


def draw(flow: Flow, source: Value, site: Site) -> None:
    """It counts only where ranks have parted, since elsewhere it would pass for a meeting after each loop."""
    if not drawing_from(source):
        return
    tests = (each for each in flow.context.conditions() if not each.left_behind)
    splits = [each.site for each in tests if type(each.value) is RankTest and each.value.cause is None]
    iterator = _iterator_at(site)
    if flow.context.guard is None and not splits:
        flow.program.begun_passes.add(iterator)
    elif not (iterator and iterator in flow.program.begun_passes) and not any(
        _other_arm_has(each, site) for each in splits
    ):
        flow.perform(SHUFFLE, site)


def _iterator_at(site: Site) -> str:
    """The `it` of `next(it)`. Once all ranks have drawn from it, its pass has begun."""
    if not isinstance(site.node, nodes.Call) or nodes.last_name(site.node) != "next":
        return ""
    return nodes.dotted(site.node.argument(0, "")) or ""


def _other_arm_has(test: Site, draw: Site) -> bool:
    """It hands the loader to a call that the analysis does not know, such as a progress bar."""
    branch = test.statement
    if not isinstance(branch, nodes.If) or not test.at(branch).holds(draw):
        return False
    other = branch.otherwise if draw.node.start < branch.body[-1].end else branch.body
    loaders = set(filter(names.is_loader, uses_of(draw).words))
    return any(not loaders.isdisjoint(uses_of(test.at(each)).words) for each in other)
