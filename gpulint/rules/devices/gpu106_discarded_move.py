"""The result of moving a tensor is thrown away."""

from collections.abc import Iterator

from gpulint.analysis.domain.events.devices import DiscardedMove, Meeting, placements_of
from gpulint.analysis.domain.events.wrappers import WrapperCall
from gpulint.analysis.domain.evidence import source_of
from gpulint.analysis.domain.objects import Tensor
from gpulint.analysis.domain.traits import Trait
from gpulint.analysis.domain.values import Kind, Thing, Value, is_none
from gpulint.analysis.queries.callers import is_on_gpu
from gpulint.analysis.queries.trace import Trace
from gpulint.edits import statements
from gpulint.rules.support.reporting import NOTE, WARNING, Report, Results, as_note, fix, unproved
from gpulint.semantic.everywhere.mentions import attributes_named
from gpulint.semantic.local.bindings import values_of
from gpulint.semantic.occurrences import occurrences_in, shape_of
from gpulint.syntax import nodes

_NOT_NEEDED_THERE = "no later line needs the tensor where it was"


def check(trace: Trace) -> Results:
    for move in trace.events(DiscardedMove):
        subject, node = move.subject, move.site.node
        if not _is_surely_tensor(subject) or move.context.catches(RuntimeError):
            continue
        name = nodes.dotted(move.site.receiver)
        if isinstance(move.site.receiver, nodes.Call) and not source_of(subject):
            continue  # nothing keeps the original either, as when CUDA is warmed up
        origins = placements_of(subject.device)
        meetings = [each for each in trace.events(Meeting) if each.frame is move.frame and _involves(each, subject)]
        if _changes_nothing(move):
            continue
        is_statement = getattr(move.site.statement, "value", None) is node
        can_rebind = is_statement and name is not None and not getattr(subject, "registered", False)
        may_be_there = _may_be_there(move)
        doubt = None if may_be_there or trace.project.is_snippet else _doubt(trace, move)
        report = Report(
            WARNING if _is_computed_with(move) and not may_be_there else NOTE,
            move.site,
            f"{move.site.quote} has no effect, since its result is thrown away"
            if may_be_there
            else f"{move.site.quote} returns a copy that is thrown away, so the tensor stays where it was",
            "Only modules move in place: assign the result",
            fix=fix("keep the result", statements.prepend(move.site, f"{name} = "), needs=unproved(_NOT_NEEDED_THERE))
            if can_rebind
            else None,
            explains=[each.site for each in (*origins, *meetings)],
            reached_by=[move.context],
            fails_on_one_gpu=True,
        )
        yield as_note(report, doubt) if doubt else report


def _doubt(trace: Trace, move: DiscardedMove) -> str | None:
    """Why no later line may miss the move."""
    found = occurrences_in(move.frame.function_or_module)
    if move.target.kind is Kind.CPU:
        is_converted = any(each.start > move.site.node.end for each in found.named("numpy"))
        return None if is_converted and is_on_gpu(move.subject) else "no later line is seen to need it on the CPU"
    if not _is_elsewhere(move):
        return "no program is seen to bring a tensor here from another device"
    return None if _is_needed_there(trace, move) else "no later line is seen to need it there"


def _is_elsewhere(move: DiscardedMove) -> bool:
    """It is on the CPU or on another GPU, or as a loader has made it."""
    here, target = move.subject.device, move.target
    if here is not None and here.kind is Kind.CPU:
        return True
    if here is not None and (here.kind is Kind.CUDA or here.placements):
        return None not in (here.number, target.number) and here.number != target.number
    is_from_loader = bool(move.subject.marked(Trait.UNPACKED)) and not move.subject.marked(Trait.PREPARED)
    return is_from_loader and (not target.borrowed or target.kind in (Kind.CUDA, Kind.MODEL))


def _is_needed_there(trace: Trace, move: DiscardedMove) -> bool:
    """A field may be used by any method. A wrapper that knows its GPUs moves its arguments itself."""
    moved = move.site.receiver
    if moved is None:
        return True
    if (nodes.dotted(moved) or "").startswith("self."):
        return _is_read_elsewhere(trace, moved)
    found, shape = occurrences_in(move.frame.function_or_module), shape_of(moved)
    later = (each for each in found.parents if type(each) is type(moved) and each.start > move.site.node.end)
    movers = {
        each.site.node
        for each in trace.events(WrapperCall)
        if each.wrap.strategy.splits_batch or not is_none(each.wrap.call.get(1, "device_ids"))
    }
    return any(shape_of(each) == shape and found.call_taking(each) not in movers for each in later)


def _is_read_elsewhere(trace: Trace, field: nodes.Node) -> bool:
    uses = attributes_named(trace.project, nodes.last_name(field))
    return uses is None or any(
        each.node is not field and not occurrences_in(each.module).assignment_to(each.node) for each in uses
    )


def _is_surely_tensor(value: Value) -> bool:
    if isinstance(value, Tensor):
        return value.sure
    is_used_as_one = (
        isinstance(value, Thing)
        and value.handed is not None
        and bool(value.handed.tensor_in or value.handed.given_tensor)
    )
    # A whole batch may be an object that moves in place, as PyTorch Geometric's does.
    return is_used_as_one or bool(value.marked(Trait.UNPACKED))


def _involves(meeting: Meeting, tensor: Value) -> bool:
    return any(
        each is tensor or (each.device is not None and each.device is tensor.device)
        for each in (meeting.left, meeting.right)
    )


def _changes_nothing(move: DiscardedMove) -> bool:
    """The tensor is already where it is sent, or is needed on the CPU."""
    device, node = move.subject.device, move.site.node
    if device is None or not isinstance(node, nodes.Call):
        return False
    if device.kind is not Kind.CPU and _is_computed_there(move, node):
        return True
    named = [shape_of(each.named_by.node) for each in placements_of(device) if each.named_by is not None]
    is_there = shape_of(node.argument(0, "device")) in named or (
        device.kind is Kind.CUDA and not node.arguments and not node.keywords
    )
    return is_there or (device.source is not None and device.source.on_host)


def _is_computed_there(move: DiscardedMove, call: nodes.Call) -> bool:
    """Its statement uses a variable that was made with the same `device=`."""
    target = shape_of(call.argument(0, "device"))

    def sources(name: nodes.Node | None) -> list[nodes.Node]:
        assigned = values_of(move.site.at(name)) if isinstance(name, nodes.Name) else []
        return [each for value in assigned if value is not None for each in nodes.walk(value)]

    made = (each for used in sources(move.site.receiver) for each in sources(used))
    return any(
        isinstance(each, nodes.Keyword) and each.name == "device" and shape_of(each.value) == target for each in made
    )


def _may_be_there(move: DiscardedMove) -> bool:
    """It moves with its module, or is computed from what was sent to the same device."""
    device, call = move.subject.device, move.site.node
    if (device is not None and device.kind is Kind.CPU) or not isinstance(call, nodes.Call):
        return False
    target = call.argument(0, "device")
    if getattr(move.subject, "registered", False):
        return isinstance(target, nodes.Attribute) and target.name == "device"
    moves = (each for each in _ingredients(move) if isinstance(each, nodes.Call) and nodes.last_name(each) == "to")
    return target is not None and any(shape_of(each.argument(0, "device")) == shape_of(target) for each in moves)


def _ingredients(move: DiscardedMove) -> Iterator[nodes.Node]:
    """The parts of the variable's last assignment, and of those before it that this one builds on."""
    moved = move.site.receiver
    if not isinstance(moved, nodes.Name):
        return
    found = occurrences_in(move.frame.function_or_module)
    earlier = (each for each in found.assignments_to(found.names(moved.id)) if each.end <= moved.start)
    for store in sorted(earlier, key=lambda each: -each.start):
        parts = list(nodes.walk(store.value))
        yield from parts
        if not any(isinstance(each, nodes.Name) and each.id == moved.id for each in parts):
            return


def _is_computed_with(move: DiscardedMove) -> bool:
    """One that is only packed away afterwards, or not used at all, may be moved by whoever unpacks it."""
    moved = move.site.receiver
    if not isinstance(moved, nodes.Name):
        return True
    found = occurrences_in(move.frame.function_or_module)
    later = [found.parents[each] for each in found.names(moved.id) if each.start > move.site.node.end]
    return any(not isinstance(each, (nodes.DictDisplay, nodes.Assign)) for each in later)
