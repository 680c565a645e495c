"""For GPU503: training ends when a counter of steps reaches the length of the schedule."""

from gpulint.analysis.domain.events.frameworks import ScheduleMade
from gpulint.analysis.queries.stated_values import name_of, spelled_in_code, stated_for
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.schedules import DECAYS
from gpulint.semantic.local.bindings import is_bound
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import name_at, uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


def limit_of_steps(trace: Trace, made: ScheduleMade, step: Site, length: Site) -> Site | None:
    """The `counter >= length` that leaves the loop, if the counter moves no more often than the scheduler."""
    loop = next((each for each in reversed(step.around) if isinstance(each, nodes.Loop)), None)
    limit = nodes.dotted(length.node)
    if loop is None or limit is None or step.function_or_module is not length.function_or_module:
        return None
    for branch in nodes.statements_in_scope(loop.body):
        if not isinstance(branch, nodes.If) or getattr(branch.body[-1], "kind", "") != "break":
            continue
        test = branch.test
        if not isinstance(test, nodes.Compare) or test.operators != [">="] or nodes.dotted(test.operands[1]) != limit:
            continue
        if _counts_steps(test.operands[0], step, loop) and _keeps_value(trace, length) and may_decay(trace, made):
            return step.at(test)
    return None


def _counts_steps(counter: nodes.Expr, step: Site, loop: nodes.Loop) -> bool:
    inside = (each for each in nodes.statements_in_scope(loop.body) if isinstance(each, nodes.Update))
    updates = [each for each in inside if nodes.dotted(each.target) == nodes.dotted(counter)]
    if len(updates) != 1 or updates[0].operator != "+" or getattr(updates[0].value, "value", None) != 1:
        return False
    tests = _tests_around(step.at(updates[0]))
    # A prepared scheduler stands still while gradients accumulate.
    if "accumulate" in uses_of(step.at(loop)).called and "sync_gradients" not in tests:
        return False
    return _tests_around(step) <= tests


def _tests_around(site: Site) -> set[object]:
    tests = (each.test for each in site.around if isinstance(each, nodes.If))
    return {each.name if isinstance(each, nodes.Attribute) else each for each in tests}


def _keeps_value(trace: Trace, length: Site) -> bool:
    """Scripts count the steps anew after `prepare`, unless the launch gives their number."""
    name, found = nodes.last_name(length.node), occurrences_in(length.function_or_module)
    later = [length.at(each) for each in found.named(name) if each.start > length.node.start and is_bound(found, each)]
    if not later:
        return True
    launches = trace.launched.settings
    is_given = bool(launches) and all(
        any(flag == name and value.isdigit() for flag, value in each) for each in launches
    )
    return is_given and all(_tests_around(each) - _tests_around(length) for each in later)


def may_decay(trace: Trace, made: ScheduleMade) -> bool:
    """`get_scheduler` ignores the length for a constant rate, which is a common default."""
    if name_at(made.site) != "get_scheduler":
        return True
    kind = made.call.site_of(0, "name").node
    kinds = {spelled_in_code(kind)} if isinstance(kind, nodes.Constant) else stated_for(trace, name_of(kind))
    return not kinds.isdisjoint(DECAYS)
