"""The result of moving a tensor is thrown away."""

from gpulint.analysis.events import DiscardedMove, Meeting
from gpulint.analysis.evidence import source_of
from gpulint.analysis.trace import Trace
from gpulint.analysis.traits import Trait
from gpulint.analysis.values import Tensor, Thing, Value
from gpulint.diagnostics import Edit
from gpulint.rules.reporting import WARNING, Report, Results, fix
from gpulint.syntax import nodes


def check(trace: Trace) -> Results:
    for move in trace.events(DiscardedMove):
        subject, node = move.subject, move.site.node
        if not _is_surely_tensor(subject) or move.context.tried:
            continue
        name = nodes.dotted(move.site.receiver)
        if isinstance(move.site.receiver, nodes.Call) and not source_of(subject):
            continue  # nothing keeps the original either, as when CUDA is warmed up
        origins = subject.device.placements if subject.device else ()
        meetings = [each for each in trace.events(Meeting) if each.frame is move.frame and _involves(each, subject)]
        is_statement = getattr(move.site.statement, "value", None) is node
        can_rebind = is_statement and name is not None and not getattr(subject, "registered", False)
        yield Report(
            WARNING,
            move.site,
            f"{move.site.quote} returns a copy that is thrown away, so the tensor stays where it was",
            "Only modules move in place: assign the result",
            fix=fix("keep the result", Edit(node.start, node.start, f"{name} = "), safe=False) if can_rebind else None,
            explains=[each.site for each in (*origins, *meetings)],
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
