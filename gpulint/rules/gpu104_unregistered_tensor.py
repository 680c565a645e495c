"""A module keeps a tensor where `.to()`, replication and checkpoints do not see it."""

import re

from gpulint.analysis import questions
from gpulint.analysis.events import FieldWritten, Form, Meeting, Placement
from gpulint.analysis.evidence import is_on_compute_device
from gpulint.analysis.searching import occurs
from gpulint.analysis.sites import Site
from gpulint.analysis.trace import Trace
from gpulint.analysis.traits import Trait
from gpulint.analysis.values import Entries, Items, Kind, Stored, Tensor
from gpulint.diagnostics import Edit, Fix
from gpulint.rules import facts
from gpulint.rules.reporting import ERROR, Fact, Report, Results, fix
from gpulint.syntax import nodes

_CASTS = re.compile(r"\.half\(|\.double\(|float16|float64")


def check(trace: Trace) -> Results:
    for written in trace.events(FieldWritten):
        if written.owner is not written.frame.receiver:
            yield Fact(_set_from_outside(written.name))
    refreshed = {(each.owner, each.name) for each in trace.events(FieldWritten) if each.frame.in_model}
    for meeting in trace.events(Meeting):
        for tensor, other in ((meeting.left, meeting.right), (meeting.right, meeting.left)):
            if not isinstance(tensor, Tensor) or tensor.stored is None or not is_on_compute_device(other):
                continue
            if (tensor.stored.owner, tensor.stored.name) not in refreshed:
                yield from _left_behind(meeting, tensor, tensor.stored)
    for placement in trace.events(Placement):
        yield from _moved_parameter(placement)


def _set_from_outside(name: str) -> str:
    return f"attribute set from outside:{name}"


def _left_behind(meeting: Meeting, tensor: Tensor, stored: Stored) -> Results:
    device, cls, wrap = tensor.device, stored.owner.cls, questions.data_parallel_replica(meeting)
    if (
        device is None
        or cls is None
        or (meeting.accepts_scalar and tensor.scalar is not False and device.kind is Kind.CPU)
    ):
        return
    if meeting.frame.builds_module or meeting.context.fallback or questions.is_data_pipeline(meeting.frame):
        return
    if not meeting.frame.in_model and not questions.computes_on_arguments(meeting.frame):
        return
    if any(getattr(each.subject, "trainable", False) for each in device.placements):
        return  # reported where the parameter is moved
    if any(map(cls.defines, ("_apply", "to", "cuda"))) or _is_moved_by_hand(cls.text, stored.name):
        return
    if device.kind is Kind.CPU:
        consequence = "it stays on the CPU when the model moves"
    elif wrap is not None and device.placements:
        consequence = "it stays on one GPU while DataParallel runs copies on the others"
    else:
        return
    yield Report(
        ERROR,
        stored.site,
        f"`self.{stored.name}` is a plain attribute, so {consequence} and {meeting.site.quote} crashes",
        _advice(stored),
        [(meeting.site, "meets the input here"), (wrap.site if wrap else None, "replicated here")],
        _register(stored, tensor),
        unless=(facts.DEFAULT_DEVICE_CHANGED, _set_from_outside(stored.name)),
        explains=[meeting.site, *(each.site for each in device.placements)],
    )


def _advice(stored: Stored) -> str:
    if isinstance(stored.owner.fields.get(stored.name), (Items, Entries)):
        return "Register each of its tensors with `register_buffer`, so that they move with the model"
    return f'Use `self.register_buffer("{stored.name}", ..., persistent=False)`, so that it moves with the model'


def _is_moved_by_hand(text: str, name: str) -> bool:
    name = re.escape(name)
    return re.search(rf"self\.{name}(\[.*\]|\.data)? *= *.*self\.{name}\b|self\.{name}\.device\b", text) is not None


def _register(stored: Stored, tensor: Tensor) -> Fix | None:
    module, name, cls = stored.site.module, stored.name, stored.owner.cls
    statement = stored.site.statement
    held = stored.owner.fields.get(name)
    if cls is None or not isinstance(statement, nodes.Assign) or statement.targets != [stored.site.node]:
        return None
    if not isinstance(held, Tensor) or len(re.findall(rf"self\.{name} *=[^=]", cls.text)) != 1 or cls.defines(name):
        return None
    if re.search(r"requires_grad( *= *True|_\()", module.source(statement)):
        return None  # it is meant to be trained, which a buffer is not
    if _precedes_base_constructor(stored.site):
        return None
    between = module.text[stored.site.node.end : statement.value.start]
    if between.strip() != "=" or statement.end != statement.value.end:
        return None
    opening = Edit(statement.start, statement.value.start, f'self.register_buffer("{name}", ')
    closing = Edit(statement.end, statement.end, ", persistent=False)")
    # A buffer also follows `.half()` and DDP's broadcasts, and every other use of it now finds it on the GPU.
    placements = tensor.device.placements if tensor.device else ()
    is_only_use = len(re.findall(rf"self\.{name}\b", cls.text)) == 2 and not any(p.needed_on_host for p in placements)
    is_alike = not tensor.marked(Trait.RANKED) and not occurs(_CASTS, module.text)
    doubts = (facts.CASTS_MODEL, facts.replaces(name))
    return fix("register it as a buffer", opening, closing, safe=is_only_use and is_alike, unsafe_if=doubts)


def _precedes_base_constructor(site: Site) -> bool:
    """A plain attribute may be set before `Module.__init__`, but no buffer."""
    functions = [
        e for e in nodes.enclosing_statements(site.module, site.node.start) if isinstance(e, nodes.FunctionDef)
    ]
    return bool(functions) and ".__init__(" in site.module.text[site.node.end : functions[-1].end]


def _moved_parameter(placement: Placement) -> Results:
    subject, node = placement.subject, placement.site.node
    if not isinstance(subject, Tensor) or not subject.registered or placement.form not in (Form.CUDA, Form.TO):
        return
    if not placement.frame.builds_module or placement.device.kind is Kind.CPU or not isinstance(node, nodes.Call):
        return
    made = getattr(node.function, "value", None)
    statement = placement.site.statement
    if not isinstance(statement, nodes.Assign) or statement.value is not node or isinstance(made, nodes.Attribute):
        return
    if nodes.last_name(made) != "Parameter" and not subject.trainable:
        return
    yield Report(
        ERROR,
        placement.site,
        f"{placement.site.quote} returns a plain tensor on a GPU, which is neither trained, saved nor replicated",
        "Drop the move and let the parameter follow its module, or move the data before wrapping it in `Parameter`",
        fix=_move_inside(placement.site, made) if isinstance(made, nodes.Call) else None,
    )


def _move_inside(site: Site, parameter: nodes.Call) -> Fix | None:
    if not parameter.arguments or not isinstance(parameter.arguments[0], (nodes.Call, nodes.Name, nodes.Attribute)):
        return None
    move, end = site.module.text[parameter.end : site.node.end], parameter.arguments[0].end
    if not move.startswith(".") or site.node.start != parameter.start:
        return None
    edits = (Edit(end, end, move), Edit(parameter.end, site.node.end, ""))
    return fix("move the data instead of the parameter (adds a checkpoint key)", *edits, safe=False)
