"""Why the ranks may never part at a test, although it looks as if they could."""

from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.events.frameworks import TrainerBuilt
from gpulint.analysis.domain.events.ranks import GroupStarted, Split
from gpulint.analysis.domain.events.wrappers import WrapperCall
from gpulint.analysis.domain.marks import history
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Happened, RankTest
from gpulint.analysis.queries.ranks.variation import shares_in
from gpulint.analysis.queries.trace import Trace, between
from gpulint.semantic.local.bindings import values_of
from gpulint.syntax import nodes


def doubt_about(trace: Trace, split: Split) -> str | None:
    if _evaluates_unknown_data(trace, split):
        return "nothing shows that the ranks evaluate different data"
    if _leaves_only_if_empty(split):
        return "the ranks part only if that is empty"
    if _asks_for_presence(split):
        return "the test may only ask whether there is anything, which all ranks answer alike"
    return "the process group is seen to start only later" if _precedes_group(trace, split) else None


def _evaluates_unknown_data(trace: Trace, split: Split) -> bool:
    """Ranks train on their own batches, but often all go through the whole validation set."""
    cause = split.test.cause
    if cause is None or cause.trait is not Trait.OWN_DATA:
        return False
    calls = [each for each in trace.events(WrapperCall) if each.site == cause.site and each.process is split.process]
    return bool(calls) and all(
        each.context.no_grad and not shares_in(trace, history(each.call.values)) for each in calls
    )


def _leaves_only_if_empty(split: Split) -> bool:
    """As in `if len(loader) == 0 and is_main: continue`, where the other ranks have nothing to work on either."""
    return split.exit is not None and split.test.cause is None and _needs_emptiness(split.site.node)


def _needs_emptiness(test: nodes.Node) -> bool:
    if isinstance(test, nodes.Logical):
        return test.operator == "and" and (_needs_emptiness(test.left) or _needs_emptiness(test.right))
    if not isinstance(test, nodes.Compare) or test.operators != ["=="]:
        return False
    length, limit = test.operands
    return nodes.last_name(length) == "len" and isinstance(limit, nodes.Constant) and limit.value == 0


def _asks_for_presence(split: Split) -> bool:
    """Of a batch, or of one of a call's results. A flag comes from a comparison, or has an assignment of its own."""
    node = split.site.node
    node = node.operand if isinstance(node, nodes.Unary) and node.operator == "not" else node
    if split.test.cause is None or not isinstance(node, nodes.Name) or node.id in split.frame.inputs:
        return False
    held = split.frame.slots.get(node.id)
    is_flag = held is not None and (isinstance(held, RankTest) or bool(held.marked(Trait.OWN_MASK)))
    return not is_flag and None in values_of(split.site.at(node))


def _precedes_group(trace: Trace, split: Split) -> bool:
    """Until then a collective is skipped by its helper's test, or crashes, which is GPU408's."""
    group = split.process.get(Milestone.GROUP)
    if not isinstance(group, Happened) or split.context.is_assumed or group.route.is_optional:
        return False
    starts = [each for each in trace.events(GroupStarted) if each.process is split.process]
    if starts:
        return starts[0].serial > split.serial and starts[0].context.condition is None
    # It is a `Trainer`'s arguments that start the group, and these are made on the spot.
    built = (each for each in between(trace.events(TrainerBuilt), split.serial) if each.site == group.site)
    calls = (site.node for each in built for site in each.way_there)
    return any(isinstance(each, nodes.Call) and isinstance(each.argument(1, "args"), nodes.Call) for each in calls)
