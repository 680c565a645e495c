"""For GPU302: whether the cells of a notebook that start CUDA and set the mask run in one kernel."""

from bisect import bisect_right
from itertools import pairwise

from gpulint.analysis.domain.events.devices import MaskSet
from gpulint.analysis.queries.trace import Trace
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def cells_apart(trace: Trace, mask: MaskSet, started: Site) -> range:
    """The indices of a notebook's cells from CUDA's start up to the mask's. Empty if one cell does both."""
    module = trace.module
    places = (mask.site, *(each.call_site for each in mask.frame.stack()))
    own = [each.node.start for each in places if each is not None and each.module is module]
    if not module.cells or not own:
        return range(0)
    starts = [start for start, _ in module.cells]
    # Any earlier cell may have led to the module that starts CUDA.
    first = bisect_right(starts, started.node.start) - 1 if started.module is module else 0
    return range(first, bisect_right(starts, max(own)) - 1)


def starts_afresh(module: nodes.Module, apart: range) -> bool:
    """The execution counts fall on the way to the mask's cell. Without any, torch is imported again from there."""
    counts = [count for _, count in module.cells[apart.start : apart.stop] if count]
    counts += [count for _, count in module.cells[apart.stop :] if count][:1]
    if len(counts) > 1:
        return any(later <= earlier for earlier, later in pairwise(counts))
    imports = [
        each.start
        for each in nodes.statements_in_scope(module.body)
        if isinstance(each, nodes.Import) and any(alias.target == "torch" for alias in each.aliases)
    ]
    return bool(imports) and min(imports) < module.cells[apart.stop][0] <= max(imports)
