"""The part of a sequence that a rank takes by its own number."""

from collections.abc import Sequence

from msgspec.structs import replace

from gpulint.analysis.domain.marks import remarked
from gpulint.analysis.domain.objects import Instance, Tensor
from gpulint.analysis.domain.traits import NO_MARKS, Mark, Marks, Trait
from gpulint.analysis.domain.values import Count, Rank, Value
from gpulint.analysis.guesses.variation import may_even_out, rounds
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.syntax.sites import Site


def stride_marks(flow: Flow, bounds: Sequence[Value], site: Site) -> Marks:
    """For `[rank::world]` and `range(rank, total, world)`."""
    if len(bounds) < 2 or not isinstance(bounds[0], Rank) or not isinstance(bounds[-1], Count):
        return NO_MARKS
    frame = flow.frame
    uses = frame.function.uses if frame.function else frame.namespace.scope.top_level
    code = [frame.function.node] if frame.function else site.module.body
    is_even = may_even_out(uses) or any(map(rounds, code))
    return frozenset(Mark(each, site) for each in (Trait.OWN_DATA, *(() if is_even else (Trait.UNEVEN,))))


def share_of(part: Value, stride: Marks) -> Value:
    """`part` is what any other slice would give."""
    part = remarked(part, add=frozenset(each for each in stride if each.trait is Trait.OWN_DATA))
    # A tensor's length tends to be a batch size, which the user picks to divide.
    if isinstance(part, (Tensor, Instance)) or (part.device is not None and part.device.placements):
        return part
    return replace(part, marks=part.marks | stride)
