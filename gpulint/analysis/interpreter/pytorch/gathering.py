"""What becomes of gradients when tensors are gathered from the ranks."""

from gpulint.analysis.domain.events.ranks import CopiesGathered
from gpulint.analysis.domain.marks import remarked
from gpulint.analysis.domain.objects import ClassValue, Invocation, Partial
from gpulint.analysis.domain.traits import Mark, Trait
from gpulint.analysis.domain.values import Library, Thing, Value
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries.torch.distributed import PLAIN_GATHERS
from gpulint.semantic.scopes import uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

GATHERING_APPLY = "torch.autograd.apply_gather"
"""Stands for the `apply` of such a function in the table of library calls."""
REDUCING_APPLY = "torch.autograd.apply_reduce"


def applier_of(owner: ClassValue, site: Site) -> Partial | None:
    """The `apply` of an autograd function whose forward pass gathers or reduces."""
    forward = owner.cls.method("forward")
    if forward is None or "torch.autograd.Function" not in owner.cls.library_bases:
        return None
    called = uses_of(forward).called
    if not called.isdisjoint(PLAIN_GATHERS):
        return Partial(Library(GATHERING_APPLY), Invocation(site, [owner]))
    return Partial(Library(REDUCING_APPLY), Invocation(site)) if "all_reduce" in called else None


def as_copies(flow: Flow, result: Value, given: Value, site: Site, buffers: Site | None = None) -> Value:
    """The result of a gather holds plain copies, whatever history the input had."""
    return remarked(result, add=frozenset({Mark(Trait.CUT, site, flow.emit(CopiesGathered, site, given, buffers))}))


def fill_with_copies(flow: Flow, call: Invocation) -> None:
    buffers = call.site_of(0, "tensor_list")
    if isinstance(buffers.node, nodes.Name) and (value := flow.frame.slots.get(buffers.node.id)) is not None:
        copies = as_copies(flow, value, call.get(1, "tensor") or Thing(), call.site, buffers)
        flow.journal.store(flow.frame.slots, buffers.node.id, copies)


def outside_graph(flow: Flow, value: Value) -> Value:
    """What is computed under `no_grad` from copies that were gathered outside it is meant to be constant."""
    gathers = (each.about for each in value.marked(Trait.CUT))
    is_meant = any(isinstance(each, CopiesGathered) and not each.context.no_grad for each in gathers)
    return remarked(value, drop=(Trait.CUT,)) if is_meant else value
