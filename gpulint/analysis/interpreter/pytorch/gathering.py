"""What becomes of gradients when tensors are gathered from the ranks."""

from gpulint.analysis.domain.marks import remarked
from gpulint.analysis.domain.objects import ClassValue, Invocation, Partial
from gpulint.analysis.domain.rank_events import GroupCall
from gpulint.analysis.domain.traits import Mark, Trait
from gpulint.analysis.domain.values import Library, Value
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries.torch.distributed import PLAIN_GATHERS
from gpulint.semantic.scopes import uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

GATHERING_APPLY = "torch.autograd.apply_gather"
"""Stands for the `apply` of such a function in the table of library calls."""


def applier_of(owner: ClassValue, site: Site) -> Partial | None:
    """The `apply` of an autograd function whose forward pass gathers."""
    forward = owner.cls.method("forward")
    if forward is None or "torch.autograd.Function" not in owner.cls.library_bases:
        return None
    gathers = not uses_of(forward).called.isdisjoint(PLAIN_GATHERS)
    return Partial(Library(GATHERING_APPLY), Invocation(site, [owner])) if gathers else None


def fill_with_copies(flow: Flow, gather: GroupCall, call: Invocation) -> None:
    """The output of a gather holds plain copies, whatever history the input had."""
    output = call.site_of(0, "tensor_list").node
    if isinstance(output, nodes.Name) and (value := flow.frame.slots.get(output.id)) is not None:
        copies = remarked(value, add=frozenset({Mark(Trait.CUT, call.site, gather)}))
        flow.journal.store(flow.frame.slots, output.id, copies)


def outside_graph(flow: Flow, value: Value) -> Value:
    """What other code than the gather's own computes from copies under `no_grad` is meant to be constant."""
    cuts = value.marked(Trait.CUT)
    is_elsewhere = any(isinstance(each.about, GroupCall) and not each.about.context.no_grad for each in cuts)
    return remarked(value, drop=(Trait.CUT,)) if is_elsewhere else value
