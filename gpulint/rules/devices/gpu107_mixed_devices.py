"""An operation or layer is fed from two devices that are both known."""

from msgspec.structs import replace

from gpulint.analysis.domain.events.devices import LayerCall, Meeting, Placement, placements_of
from gpulint.analysis.domain.models import holds_tensors, parts_of, place_of
from gpulint.analysis.domain.objects import Instance, Tensor
from gpulint.analysis.domain.values import Device, Kind, Rank, Value
from gpulint.analysis.queries.placements import moves_prepared
from gpulint.analysis.queries.ranks.processes import has_own_mask
from gpulint.analysis.queries.ranks.ranked_gpus import is_fixed_gpu
from gpulint.analysis.queries.tensors import gpu_of_output
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.torch import layers
from gpulint.rules.devices.hand_offs import hand_offs
from gpulint.rules.devices.moving_hooks import has_moving_hooks
from gpulint.rules.devices.placed_models import is_moved_once_built
from gpulint.rules.support import facts
from gpulint.rules.support.reporting import ERROR, NOTE, Fact, Pointer, Report, Results
from gpulint.semantic.everywhere.mentions import modules_mentioning
from gpulint.semantic.scopes import uses_of
from gpulint.syntax import nodes

SPECIFICITY = 2
_HELP = "Hand the tensor over with `.to(...)` before it is used on the other device"
_TO_SPLIT = f"{_HELP}. `gpulint plan` prints a split of a model, with every hand-off"
_LEAVE_IT = "Remove the moves to fixed GPUs: the framework places the model and the batch"


def check(trace: Trace) -> Results:
    if has_moving_hooks(trace):
        yield from (Fact(_hooked(each.path)) for each in trace.modules)
    layer_calls = {each.site for each in trace.events(LayerCall)}
    for found in _mismatches(trace):
        if isinstance(found, Report) and found.site in layer_calls:
            found = replace(found, unless=(*found.unless, _hooked(trace.module.path)))
        yield found


def _hooked(path: str) -> str:
    return f"runs with hooks that move:{path}"


def _mismatches(trace: Trace) -> Results:
    for meeting in trace.events(Meeting):
        a, b = meeting.left.device, meeting.right.device
        if a is None or b is None or meeting.context.fallback or meeting.context.replica is not None:
            continue
        if is_moved_once_built(meeting, a) or is_moved_once_built(meeting, b):
            continue
        yield from _fixed_beside_own(trace, meeting, a, b)
        if Kind.CPU in (a.kind, b.kind):
            a, b = gpu_of_output(trace, meeting.left) or a, gpu_of_output(trace, meeting.right) or b
        if _are_two_gpus(a, b) or any(
            _is_cpu_beside_gpu(meeting, *pair) for pair in ((meeting.left, b), (meeting.right, a))
        ):
            is_managed = _are_two_gpus(a, b) and _is_placed_by_framework(meeting, a, b)
            yield Report(
                NOTE if any(_is_dummy(trace, meeting, each) for each in (a, b)) else ERROR,
                meeting.site,
                f"{meeting.site.quote} combines tensors on {a} and {b}, which crashes",
                _LEAVE_IT if is_managed else _TO_SPLIT if _are_two_gpus(a, b) else _HELP,
                [*_placed(a), *_placed(b)],
                hand_offs(trace, meeting, b) if _are_two_gpus(a, b) and not is_managed else None,
                forbids_fix=is_managed,
                fails_on_one_gpu=not _are_two_gpus(a, b),
                reached_by=[meeting.context],
                unless=(
                    *([facts.DEFAULT_DEVICE_CHANGED] if Kind.CPU in (a.kind, b.kind) else []),
                    *_later_moves(meeting),
                ),
            )
    for call in trace.events(LayerCall):
        yield from _left_on_cpu(trace, call)


def _fixed_beside_own(trace: Trace, meeting: Meeting, a: Device, b: Device) -> Results:
    for fixed, other in ((a, meeting.right), (b, meeting.left)):
        if not is_fixed_gpu(fixed) or meeting.context.guard is not None or has_own_mask(meeting):
            continue
        own = gpu_of_output(trace, other) or other.device
        if own is not None and isinstance(own.index, Rank) and isinstance(other, Tensor):
            yield Report(
                ERROR,
                meeting.site,
                f"{meeting.site.quote} combines tensors on {fixed} and on the rank's own GPU, "
                "which crashes on the other ranks",
                "Use the rank's own GPU for both",
                [*_placed(fixed), (own.site, "the rank's own GPU")],
                rests_on=[own.index],
                reached_by=[meeting.context],
            )


def _are_two_gpus(a: Device, b: Device) -> bool:
    is_chosen_by_user = any(device.marks for device in (a, b))
    return a.number is not None and b.number is not None and a.number != b.number and not is_chosen_by_user


def _is_dummy(trace: Trace, meeting: Meeting, device: Device) -> bool:
    """Under `__main__`, a function that other modules use is tried on a CPU tensor that is made in the call."""
    frames = [each for each in meeting.frame.stack() if each.function]
    call = frames[-1].call_site if frames and not frames[-1].is_entry else None
    if call is None or device.kind is not Kind.CPU or device.site is None or not call.holds(device.site):
        return False
    block = call.around[0]
    if not isinstance(block, nodes.If) or "__main__" not in uses_of(call.at(block.test)).strings:
        return False
    return any(each.path != call.module.path for each in modules_mentioning(trace.project, frames[-1].name) or ())


def _later_moves(meeting: Meeting) -> list[str]:
    """A stand-in is as its constructor left it. Where the project moves the real one, that one is judged."""
    owners = [frame.receiver for frame in meeting.frame.stack()]
    return [facts.moves_whole(each.cls) for each in owners if each is not None and each.generic and each.cls]


def _is_cpu_beside_gpu(meeting: Meeting, value: Value, other: Device) -> bool:
    if not isinstance(value, Tensor) or value.device is None or value.device.kind is not Kind.CPU or value.stored:
        return False
    if any(each.context.fallback for each in placements_of(value.device)):
        return False
    if other.kind is not Kind.CUDA or other.marks or (meeting.accepts_scalar and value.scalar is not False):
        return False
    # A move under a test of unknown outcome leaves the device unknown, so both sides here are certain.
    return all(
        each.context.condition in (None, *meeting.context.conditions()) or other.sure for each in placements_of(other)
    )


def _placed(device: Device) -> list[Pointer]:
    return [(each.site, f"put on {device}") for each in placements_of(device)[:1]]


def _is_placed_by_framework(meeting: Meeting, *devices: Device) -> bool:
    """There it is the placement that is wrong, and a hand-off would only entrench it."""
    placements = [each for device in devices for each in placements_of(device)]
    frames = [frame for each in (meeting, *placements) for frame in each.frame.stack()]
    is_lightning = any(each.owner is not None and each.owner.is_lightning for each in frames)
    return is_lightning or any(map(moves_prepared, placements))


def _left_on_cpu(trace: Trace, call: LayerCall) -> Results:
    """A layer that a model split by hand has forgotten to place."""
    layer, given = call.layer, call.call.get(0)
    parent = layer.parent
    while parent is not None and parent.layer in layers.CONTAINERS:
        parent = parent.parent
    if parent is None or parent.generic or parent.escaped or call.context.replica or not holds_tensors(layer):
        return
    if call.device or place_of(layer) or given is None or given.device is None or given.device.number is None:
        return
    siblings = set(parts_of(parent))
    placed = [
        each for each in trace.events(Placement) if isinstance(each.subject, Instance) and each.subject in siblings
    ]
    if any(each.device.number is not None for each in placed):
        yield Report(
            ERROR,
            call.site,
            f"{call.site.quote} feeds a tensor on {given.device} to a layer that was left on the CPU, which crashes",
            f"Put the layer on {given.device} where the others are placed",
            [(layer.site, "never moved"), *((each.site, f"put on {each.device}") for each in placed[:4])],
            unless=(facts.DEFAULT_DEVICE_CHANGED,),
            reached_by=[call.context],
            rests_on_absence=True,
        )
