"""The part of a sequence that a rank takes with `[rank::world]`."""

from msgspec.structs import replace

from gpulint.analysis.domain.marks import remarked
from gpulint.analysis.domain.objects import Instance, Tensor
from gpulint.analysis.domain.traits import Mark, Trait
from gpulint.analysis.domain.values import Value
from gpulint.analysis.guesses.variation import may_even_out, rounds
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.syntax.sites import Site


def share_of(flow: Flow, part: Value, site: Site) -> Value:
    """`part` is what any other slice would give."""
    part = remarked(part, add=frozenset({Mark(Trait.OWN_DATA, site)}))
    frame = flow.frame
    uses = frame.function.uses if frame.function else frame.namespace.scope.top_level
    code = [frame.function.node] if frame.function else site.module.body
    # A tensor's length tends to be a batch size, which the user picks to divide.
    if isinstance(part, (Tensor, Instance)) or may_even_out(uses) or any(map(rounds, code)):
        return part
    return replace(part, marks=part.marks | {Mark(Trait.UNEVEN, site)})
