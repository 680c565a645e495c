"""For GPU201: code that keeps the ranks together without the wrapper's help."""

from functools import partial

from gpulint.analysis.domain.answers import implies
from gpulint.libraries.averaging import WEIGHT_WORDS
from gpulint.libraries.words import words
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.remembering import remembered
from gpulint.semantic.scopes import qualified_name, scope_of, uses_in, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_SUMMARIES = words("norm vector_norm sum mean std var min max numel item any all")
_STATISTICS = ("running_", "num_batches_tracked")


@remembered(200)
def averages_by_hand(module: nodes.Module) -> bool:
    """Gradients, or the weights as in local SGD. Or it arms DDP's reducer, as the wrapper's `forward` would."""
    called = uses_in(module).called
    if not called.isdisjoint(("prepare_for_backward", "average_parameters")):
        return True
    for name in {each for api in called & {"all_reduce", "reduce"} for each in scope_of(module).spellings_of(api)}:
        if any(_reduces_weight(Site(module, each), each) for each in occurrences_in(module).calls(name)):
            return True
    functions = [each for each in scope_of(module).definitions if "grad" in uses_of(Site(module, each)).words]
    places = [scope_of(module).top_level, *(uses_of(Site(module, each)) for each in functions)]
    return any("all_reduce" in each.called and "grad" in each.words for each in places)


def _reduces_weight(site: Site, call: nodes.Call) -> bool:
    reduced = call.argument(0, "tensor")
    if reduced is None or qualified_name(site.at(call.function)) in ("functools.reduce", "reduce"):
        return False
    held: set[str] = set()
    for outer in site.around:
        if isinstance(outer, nodes.If):
            holds = any(site.at(each).holds(site) for each in outer.body)
            if implies(outer.test, holds, partial(_picks_statistics, site)):
                return False
        elif isinstance(outer, nodes.Loop) and uses_of(site.at(outer.subject)).words & WEIGHT_WORDS:
            held |= _weights_in(site, outer)
    return _is_weight(reduced, held)


def _weights_in(site: Site, loop: nodes.Loop) -> set[str]:
    """The loop's variables, and those that its body assigns from them."""
    held = _names_in(loop.target)
    if "state_dict" in uses_of(site.at(loop.subject)).words:  # the variable may be a key
        items = (each for each in nodes.walk(loop) if isinstance(each, nodes.Subscript))
        held |= {name for each in items if nodes.dotted(each.index) in held for name in _names_in(each.value)}
    for each in nodes.statements_in_scope(loop.body):
        if isinstance(each, nodes.Assign) and _is_weight(each.value, held):
            held |= _names_in(each.targets[0])
        elif isinstance(each, nodes.Loop) and _is_weight(each.subject, held):
            held |= _names_in(each.target)
    return held


def _names_in(target: nodes.Node | None) -> set[str]:
    return {each.id for each in nodes.walk(target) if isinstance(each, nodes.Name)} if target else set()


def _is_weight(node: nodes.Node, held: set[str]) -> bool:
    """Not a number that sums one up, nor what a variable only looks up."""
    found = occurrences_in(node)
    return any(
        getattr(found.parents.get(use), "index", None) is not use
        and not any(
            isinstance(each, nodes.Call) and nodes.last_name(each) in _SUMMARIES for each in found.ancestors(use)
        )
        for name in held
        for use in found.names(name)
    )


def _picks_statistics(place: Site, test: nodes.Node, holds: bool) -> bool:
    is_negated = isinstance(test, nodes.Compare) and test.operators in (["not in"], ["!="])
    return holds != is_negated and any(part in each for each in uses_of(place.at(test)).strings for part in _STATISTICS)
