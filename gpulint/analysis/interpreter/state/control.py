"""The ways out of the running functions and loops, and the collectives performed so far."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct, field

from gpulint.analysis.domain.events.ranks import Collective, Exit, Split
from gpulint.analysis.interpreter.state.journal import Write
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site


class Region(Struct, eq=False):
    """A function body or loop body: what `return`, or `break` and `continue`, jump to the end of."""

    first_collective: int
    writes: list[tuple[Write, bool]] = []
    """Stores made on paths that jumped, and whether each path was a fallback."""
    splits: list[tuple[Split, list[Collective], int]] = []
    """Early exits of some ranks: the side that stays, and the first collective that it alone performs."""


class Jump(NamedTuple):
    kind: Exit
    site: Site
    region: Region


class Control(Struct, eq=False):
    """Each run of a function has its own."""

    regions: list[Region] = field(default_factory=lambda: [Region(0)])
    """The body, then each open loop."""
    collectives: list[Collective] = []
    jumps: list[Jump] = []
    discarding: Sequence[nodes.Node] = ()
    """The expressions whose values the current statement throws away."""

    def region_left_by(self, exit: Exit) -> Region:
        return self.regions[0 if exit == "return" else -1]
