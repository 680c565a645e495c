"""The result of moving a tensor is thrown away."""

from gpulint.analysis.events import Form, Meeting, Placement
from gpulint.analysis.trace import Trace
from gpulint.analysis.values import Tensor, Thing, Trait, Value
from gpulint.diagnostics import Edit
from gpulint.rules.reporting import WARNING, Report, Results, fix
from gpulint.syntax import nodes


def check(trace: Trace) -> Results:
    for placement in trace.events(Placement):
        subject, (module, node) = placement.subject, placement.site
        if not placement.discarded or placement.form not in (Form.CUDA, Form.TO) or subject is None:
            continue
        moved = getattr(getattr(node, "function", None), "value", None)
        if not _is_surely_tensor(subject) or placement.context.tried or nodes.dotted(moved) is None:
            continue
        origins = subject.device.placements if subject.device else ()
        meetings = [
            each for each in trace.events(Meeting) if each.frame is placement.frame and _involves(each, subject)
        ]
        name = nodes.dotted(moved)
        is_plain = isinstance(moved, nodes.Name) and not getattr(subject, "registered", False)
        yield Report(
            WARNING,
            placement.site,
            f"{placement.site.quote} returns a copy that is thrown away, so `{name}` stays where it was",
            f"Only modules move in place: write `{name} = {module.source(node)}`",
            fix=fix("keep the result", Edit(node.start, node.start, f"{name} = "), safe=False) if is_plain else None,
            explains=[each.site for each in (*origins, *meetings)],
        )


def _is_surely_tensor(value: Value) -> bool:
    if isinstance(value, Tensor):
        return value.sure
    is_used_as_one = isinstance(value, Thing) and value.handed is not None and bool(value.handed.tensor_in)
    # A whole batch may be an object that moves in place, as PyTorch Geometric's does.
    return is_used_as_one or bool(value.marked(Trait.UNPACKED))


def _involves(meeting: Meeting, tensor: Value) -> bool:
    return any(
        each is tensor or (each.device is not None and each.device is tensor.device)
        for each in (meeting.left, meeting.right)
    )
