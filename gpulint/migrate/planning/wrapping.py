"""Whether DistributedDataParallel can follow all that a program does with a network."""

from gpulint.libraries.torch import layers
from gpulint.libraries.torch.parallel import DDP
from gpulint.libraries.words import words
from gpulint.migrate.tracing.domain.events import Backward, Called, Changed, Run, Trace, Used
from gpulint.migrate.tracing.domain.marks import Forward, SomeLayers, Weights, has, of_kind
from gpulint.migrate.tracing.domain.values import Kind, Object, Wrapped, tree_of
from gpulint.migrate.tracing.library.dispatch import DATA_PARALLEL
from gpulint.migrate.tracing.library.networks import has_weights
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_SAME_ON_WRAPPER = words(
    "train eval training parameters named_parameters buffers zero_grad state_dict load_state_dict modules apply module"
)
_DEPEND_ON_NAMES = words("state_dict load_state_dict named_parameters named_modules named_buffers named_children")


def runs_in(backward: Backward) -> list[Run]:
    runs = (each.run for each in of_kind(backward.marks, Forward))
    return sorted({each for each in runs if isinstance(each, Run)}, key=lambda run: run.moment.time)


def training_runs(trace: Trace, network: Object) -> list[Run]:
    return [run for backward in trace.of(Backward) for run in runs_in(backward) if run.module is network]


def is_plain(trace: Trace, network: Object) -> bool:
    """One call of the whole network for each backward pass, and no other way from its weights to a loss."""
    tree, own = set(tree_of(network)), training_runs(trace, network)
    start = min((each.moment.time for each in own), default=None)
    if start is None or any(each.module in tree and each.moment.time > start for each in trace.of(Changed)):
        return False
    if any(each.name == "checkpoint" for each in trace.of(Called)):
        return False
    fed: dict[Run, Backward] = {}
    for backward in trace.of(Backward):
        runs = runs_in(backward)
        others = [each.module for each in runs if each.module is not network]
        if any(each.owner in tree for each in of_kind(backward.marks, Weights)):
            return False
        if any(layer in tree and has_weights(layer) for each in others for layer in tree_of(each)):
            return False
        for run in (each for each in runs if each.module is network):
            earlier = fed.setdefault(run, backward)
            if not _leads_straight_to(trace, run, backward):
                return False
            if earlier is not backward and not earlier.moment.excludes(backward.moment):
                return False
    return True


def _leads_straight_to(trace: Trace, run: Run, backward: Backward) -> bool:
    start, end = run.moment, backward.moment
    between = (each for each in trace.of(Run) if start.time < each.moment.time < end.time)
    return start.loops == end.loops and all(
        each.module is not run.module or each.moment.excludes(start) or each.moment.excludes(end) for each in between
    )


def uses_every_layer(trace: Trace, network: Object) -> bool:
    weighted = {each for each in tree_of(network) if has_weights(each)}
    if any(each.kind is Kind.FOREIGN and not layers.VISION_MODEL.match(each.name) for each in weighted):
        return False
    for backward in trace.of(Backward):
        own = [each for each in of_kind(backward.marks, Forward) if getattr(each.run, "module", None) is network]
        if own and (has(backward.marks, SomeLayers) or weighted - frozenset().union(*(each.layers for each in own))):
            return False
    return True


def bare_uses(trace: Trace, network: Object) -> list[Site] | None:
    """In a trace that has wrapped it: the expressions that need the network itself, since they could tell.

    None if training would miss the wrapper, or if no edit can hide it.
    """
    runs = training_runs(trace, network)
    if not runs or not all(each.is_wrapped for each in runs) or not is_plain(trace, network):
        return None
    found: list[Site] = []
    for use in trace.of(Used):
        is_own = use.member and use.member not in DDP.members and not use.member.startswith("__")
        if use.module is not network:
            if (use.member in _DEPEND_ON_NAMES or not use.member) and network in tree_of(use.module):
                return None
        elif use.is_wrapped and not (is_own or use.member in _SAME_ON_WRAPPER):
            operands = [each for each in _operands(use.site) if Wrapped(network) in trace.things.get(each.node, ())]
            # A wrapper that has replaced DataParallel cannot give that back.
            if not operands or trace.calls(DATA_PARALLEL):
                return None
            found += operands
    return found


def _operands(use: Site) -> list[Site]:
    node = use.node
    if isinstance(node, nodes.Call):
        given = [use.receiver, *node.arguments, *(each.value for each in node.keywords)]
        return [use.at(each) for each in given if each is not None]
    return [use.at(node.value)] if isinstance(node, nodes.Attribute | nodes.Subscript) else [use]
