"""Whether the source proves what a finding takes for granted: that a line runs, on what, and with nothing unseen."""

import sys

from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.events.calls import NotFollowed
from gpulint.analysis.domain.events.devices import Moved, Placement
from gpulint.analysis.domain.events.ranks import GroupStarted
from gpulint.analysis.domain.events.wrappers import Fitted, Wrapped
from gpulint.analysis.domain.values import Condition, Kind, Likely, RankTest, Route
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.others import BYSTANDERS, LOOP_OWNERS
from gpulint.semantic.scopes import uses_in
from gpulint.syntax import nodes


def is_always_reached(route: Route) -> bool:
    """From a program's first line, by every run on several GPUs that does not fail before."""
    return not route.is_assumed and all(map(_is_settled, route.conditions()))


def _is_settled(condition: Condition) -> bool:
    test, node = condition.value, condition.site.node
    if condition.by_raising or isinstance(test, Likely):
        return True
    # `rank == 0 and verbose` counts as a test of the rank, though it may hold on none.
    needs_more = isinstance(node, nodes.Logical) and (node.operator == "and") is condition.holds
    return isinstance(test, RankTest) and test.cause is None and not needs_more


def runs_on_several_ranks(trace: Trace) -> bool:
    """The project launches the program so, or the program starts its ranks itself or cannot do without them."""
    launched = trace.launched
    if launched.on_several_ranks or trace.events(Fitted):
        return True
    jobs = [each.process for each in trace.events(GroupStarted) if Milestone.ALONE not in each.process]
    return any(
        Milestone.SPAWNED in each or (Milestone.GROUP_REQUIRED in each and not launched.on_one_rank) for each in jobs
    )


def runs_on_gpu(trace: Trace) -> bool:
    """The program names a GPU, or hands its model to something that picks one."""
    placed = any(each.device.kind is Kind.CUDA for each in trace.events(Placement))
    return placed or bool(trace.events(Wrapped)) or bool(trace.events(Fitted))


def keeps_to_cpu(trace: Trace) -> bool:
    """Whether it is a program in which nothing could bring a model to a GPU."""
    if not trace.is_program or runs_on_gpu(trace) or trace.events(Moved):
        return False
    uses = [uses_in(each) for each in trace.modules]
    may_place = any(each.names_cuda or not each.packages.isdisjoint(LOOP_OWNERS) for each in uses)
    return not may_place and not trace.mentions("to", "device", "device_map") and is_all_in_sight(trace)


def is_all_in_sight(trace: Trace) -> bool:
    """No budget has cut off a call that matters, and no library is used that may act behind the program's back."""
    if any(each.may_matter for each in trace.events(NotFollowed)):
        return False
    return all(
        not package or trace.project.resolve(package, module.path) is not None
        for module in trace.modules
        for package in sorted(uses_in(module).packages - BYSTANDERS - sys.stdlib_module_names)
    )
