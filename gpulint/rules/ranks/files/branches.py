"""A test of the rank that has the same write on both arms, and so keeps no rank from it."""

from msgspec.structs import replace

from gpulint.analysis.domain.events.files import PathUsed, Saved
from gpulint.analysis.domain.events.ranks import Split, Waited
from gpulint.analysis.domain.values import RankTest
from gpulint.analysis.queries.trace import Trace, between
from gpulint.semantic.occurrences import shape_of
from gpulint.semantic.scopes import names_bound_by, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def as_unguarded(trace: Trace, saved: Saved) -> tuple[Saved, Site] | None:
    """The other ranks' write as if no test stood around it, and the main process's write of the same path."""
    test = saved.context.condition
    if test is None or test.frame is not saved.frame or not isinstance(test.value, RankTest):
        return None
    if test.value.main is not (not test.holds) or test.value.cause is not None or test.left_behind:
        return None
    split = next((each for each in between(trace.events(Split), saved.serial) if each.site == test.site), None)
    path = _path_of(trace, saved)
    if split is None or not _stays_the_same(path, split.site.statement):
        return None
    for other in trace.events(Saved):
        theirs = other.context.condition
        if other.frame is not saved.frame or not theirs or theirs.site != test.site or theirs.holds is test.holds:
            continue
        if between(trace.events(Waited), *sorted((other.serial, saved.serial))):
            continue  # the arms may take turns
        if shape_of(_path_of(trace, other).node) == shape_of(path.node):
            return replace(saved, context=split.context), other.site
    return None


def _path_of(trace: Trace, saved: Saved) -> Site:
    uses = between(trace.events(PathUsed), saved.serial)
    return next((each.named_by for each in uses if each.site == saved.site), saved.site)


def _stays_the_same(path: Site, branch: nodes.Stmt) -> bool:
    """Neither arm sets a variable of which the path is made."""
    inside = nodes.statements_in_scope([branch])
    return uses_of(path).words.isdisjoint(name for each in inside for name in names_bound_by(each))
