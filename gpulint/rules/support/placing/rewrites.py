"""How each spelling of a GPU is rewritten to follow an anchor."""

from collections.abc import Iterator

from gpulint.analysis.domain.events.devices import Form, Placement
from gpulint.analysis.domain.objects import Tensor
from gpulint.analysis.queries.anchors.spots import Anchor, Ground
from gpulint.analysis.queries.placements import parameters_of
from gpulint.diagnostics import Edit
from gpulint.edits import expressions
from gpulint.rules.proposals import Precondition
from gpulint.rules.support import facts
from gpulint.rules.support.placing import legacy_types
from gpulint.syntax import nodes


def rewrites_of(placement: Placement, anchor: Anchor) -> Iterator[tuple[Edit, list[Precondition]]]:
    module, node = placement.site
    if not isinstance(node, nodes.Call) or node.unpacks:
        return
    if placement.form in (Form.LEGACY_CONSTRUCTOR, Form.LEGACY_TYPE):
        yield from legacy_types.rewrites(placement, anchor)
    elif placement.form is Form.CUDA:
        is_torch = isinstance(placement.subject, Tensor)
        has_to = Precondition("what is moved has a `to` method", unless=() if is_torch else (facts.DEFINES_CUDA,))
        yield expressions.move_to(module, node, anchor.device), [has_to]
    else:
        named = placement.named_by.node if placement.named_by is not None else node
        if named is not node and nodes.dotted(named) not in parameters_of(placement.frame):  # callers may choose
            is_tied = placement.device.sure or anchor.ground not in (Ground.MOVED_BEFORE, Ground.MODULE_ARGUMENT)
            yield (
                expressions.replace_with(module, named, anchor.device),
                [Precondition("the device is never the CPU", is_tied)],
            )
