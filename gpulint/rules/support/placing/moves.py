"""The fix that the device rules share: follow a tensor or the module instead of naming a GPU."""

from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from gpulint.analysis.domain.events.devices import Form, Placement
from gpulint.analysis.domain.evidence import is_tensor
from gpulint.analysis.domain.objects import Context
from gpulint.analysis.domain.values import Kind
from gpulint.analysis.queries.anchors.choosing import PROVED_BY_USE, anchors_for
from gpulint.analysis.queries.anchors.spots import Anchor, Ground
from gpulint.analysis.queries.trace import Trace
from gpulint.diagnostics import Edit
from gpulint.edits import statements, surgery
from gpulint.libraries.torch.tensors import UNDRAWN_FACTORIES
from gpulint.rules.proposals import Precondition, Proposal
from gpulint.rules.support.placing import constructors, device_parameters, grounds
from gpulint.rules.support.placing.rewrites import rewrites_of
from gpulint.rules.support.reporting import fix, unproved
from gpulint.semantic.occurrences import shape_of
from gpulint.semantic.scopes import qualified_name
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

FOLLOW_THE_INPUT = "Take the device from a tensor that is already in the right place, as in `.to(x.device)`"
LEAVE_IT_TO_THE_CALLER = (
    "Build the module without naming a device and move it as a whole; keep constant tensors with `register_buffer`"
)


def advice(placement: Placement) -> str:
    return LEAVE_IT_TO_THE_CALLER if placement.frame.builds_module else FOLLOW_THE_INPUT


def stop_naming_gpu(trace: Trace, placement: Placement, by_use_only: bool) -> list[Proposal | None]:
    """`by_use_only` is for a GPU that may differ from the one that the rest of the model is on."""
    frame = placement.frame
    if (dropped := constructors.drop_idle_move(placement)) is not None:
        return [dropped]
    if frame.function is None or (frame.builds_module and by_use_only):
        return []
    if frame.builds_module and frame.name == "__init__":
        return list(constructors.leave_unplaced(trace, placement))

    same_gpu = _stays_on_its_gpu(placement)

    def usable(context: Context) -> list[Anchor]:
        found = anchors_for(placement, context)
        return [each for each in found if each.ground in PROVED_BY_USE or not by_use_only]

    def follow(anchor: Anchor, *more: Edit) -> list[Proposal | None]:
        needs = [*grounds.needs_of(trace, anchor, frame), *([] if anchor.ground in PROVED_BY_USE else same_gpu)]
        return retarget(placement, anchor, needs, *more)

    options = [(anchor, ()) for anchor in usable(placement.context)]
    own = [each for anchor, more in [*_without_test(placement, usable), *options] for each in follow(anchor, *more)]
    handed = [] if by_use_only else device_parameters.hand_device_in(trace, placement)
    return [*own, *(replace(each, needs=(*each.needs, *same_gpu)) for each in handed if each is not None)]


def _stays_on_its_gpu(placement: Placement) -> list[Precondition]:
    """An anchor that the tensor never meets is only known to be on some GPU, and each has its own random stream."""
    if placement.device.number is not None:
        return unproved(f"the tensor is not meant to be on {placement.device} while the model is on another")
    is_drawn = placement.form is Form.KEYWORD and placement.api not in UNDRAWN_FACTORIES
    return unproved("the model is on the current GPU, whose random stream this draws from") if is_drawn else []


def retarget(placement: Placement, anchor: Anchor, needs: Sequence[Precondition], *more: Edit) -> list[Proposal | None]:
    rank = 0 if more and anchor.ground <= Ground.COMPUTES else anchor.ground
    return [
        fix(f"use `{anchor.device}`", edit, *more, needs=[*needs, *own], rank=rank)
        for edit, own in rewrites_of(placement, anchor)
    ]


def _without_test(
    placement: Placement, usable: Callable[[Context], list[Anchor]]
) -> Iterator[tuple[Anchor, tuple[Edit, ...]]]:
    """`if torch.cuda.is_available(): t = t.cuda()` needs no test once it follows a tensor."""
    condition, subject = placement.context.condition, placement.subject
    if condition is None or not condition.holds or condition.left_behind or condition.frame is not placement.frame:
        return
    if placement.form is not Form.CUDA or subject is None or not is_tensor(subject):
        return
    test, outside = condition.site.node, replace(placement.context, condition=condition.outer)
    if qualified_name(condition.site) == "torch.cuda.is_available":
        anchors = [each for each in usable(outside) if each.ground is not Ground.MOVED_BEFORE]
    elif isinstance(test, nodes.Attribute) and test.name == "is_cuda" and isinstance(test.value, nodes.Name):
        # Only the tested tensor is on the CPU whenever the test fails, and only then is moving to it no move.
        is_on_cpu = subject.device is not None and subject.device.kind is Kind.CPU
        anchors = [Anchor(test.value.id, Ground.TESTED)] if is_on_cpu else []
    else:
        return
    cut = _cut_test(placement.site, test) if anchors else None
    yield from ((each, (cut,)) for each in anchors if cut is not None)


def _cut_test(move: Site, test: nodes.Node) -> Edit | None:
    module, node = move
    moved = shape_of(move.receiver)
    *outer, statement = nodes.enclosing_statements(module, node.start)
    for each in nodes.walk(statement):
        if isinstance(each, nodes.Conditional) and each.test is test and each.then is node:
            return surgery.keep_first_choice(module, each) if shape_of(each.otherwise) == moved else None
    if not (isinstance(statement, nodes.Assign) and statement.value is node and isinstance(outer[-1], nodes.If)):
        return None
    is_plain = outer[-1].test is test and list(map(shape_of, statement.targets)) == [moved]
    return statements.drop_condition(module, outer[-1]) if is_plain else None
