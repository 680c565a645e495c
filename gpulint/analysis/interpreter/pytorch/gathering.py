"""What becomes of gradients when tensors are gathered from the ranks."""

from gpulint.analysis.domain.events.ranks import CopiesGathered
from gpulint.analysis.domain.marks import remarked
from gpulint.analysis.domain.models import may_be_frozen
from gpulint.analysis.domain.objects import ClassValue, Invocation, Partial
from gpulint.analysis.domain.traits import Mark, Trait
from gpulint.analysis.domain.values import Library, Thing, Value
from gpulint.analysis.guesses.names import is_preprocessor
from gpulint.analysis.guesses.variation import gathers
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries.torch.distributed import PLAIN_GATHERS
from gpulint.libraries.transformers import TRAINERS
from gpulint.semantic.scopes import uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

GATHERING_APPLY = "torch.autograd.apply_gather"
"""Stands for the `apply` of such a function in the table of library calls."""
REDUCING_APPLY = "torch.autograd.apply_reduce"
_NETWORK_KEYWORDS = frozenset({"attention_mask", "return_dict"})


def applier_of(owner: ClassValue, site: Site) -> Partial | None:
    """The `apply` of an autograd function whose forward pass gathers or reduces."""
    forward = owner.cls.method("forward")
    if forward is None or "torch.autograd.Function" not in owner.cls.library_bases:
        return None
    called = uses_of(forward).called
    if not called.isdisjoint(PLAIN_GATHERS):
        return Partial(Library(GATHERING_APPLY), Invocation(site, [owner]))
    return Partial(Library(REDUCING_APPLY), Invocation(site)) if "all_reduce" in called else None


def as_learned(flow: Flow, result: Value, callee: Value, call: Invocation) -> Value:
    """The output of a model's pretrained part, or of the model that a `Trainer` hands to `compute_loss`."""
    owner = flow.frame.owner
    if owner is None or flow.context.no_grad or type(result) is not Thing:
        return result
    name = nodes.dotted(getattr(call.site.node, "function", None)) or ""
    if flow.frame.in_model:
        takes_tokens = (call.open and not call.arguments) or not _NETWORK_KEYWORDS.isdisjoint(call.keywords)
        is_network = name.startswith("self.") and takes_tokens and not _prepares_inputs(name)
    else:
        is_network = (
            name == "model" and flow.frame.name == "compute_loss" and not TRAINERS.isdisjoint(owner.library_bases)
        )
    if not is_network or may_be_frozen(callee) or owner.mentions("requires_grad", "requires_grad_"):
        return result
    # Only a gather asks for the mark, so other classes' values are spared it.
    is_wanted = any(map(gathers, owner.uses))
    return remarked(result, add=frozenset({Mark(Trait.LEARNED, call.site)})) if is_wanted else result


def _prepares_inputs(name: str) -> bool:
    return "tokenizer" in name or is_preprocessor(name)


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
