"""A module keeps a tensor where `.to()`, replication and checkpoints do not see it."""

from collections.abc import Iterator

from gpulint.analysis.domain.events.devices import Form, Meeting, Placement, placements_of
from gpulint.analysis.domain.events.models import FieldWritten
from gpulint.analysis.domain.objects import Instance, Stored, Tensor
from gpulint.analysis.domain.values import Device, Entries, Items, Kind
from gpulint.analysis.guesses import names
from gpulint.analysis.queries.optimizers import family_of
from gpulint.analysis.queries.placements import computes_on_arguments, is_data_pipeline
from gpulint.analysis.queries.ranks.processes import data_parallel_replica
from gpulint.analysis.queries.tensors import is_on_compute_device
from gpulint.analysis.queries.trace import Trace
from gpulint.edits import surgery
from gpulint.libraries.torch.tensors import SIZED_FACTORIES
from gpulint.rules.devices.placed_models import has_model_on_gpu
from gpulint.rules.proposals import Proposal
from gpulint.rules.support import facts
from gpulint.rules.support.placing import constants, constructors
from gpulint.rules.support.reporting import ERROR, WARNING, Fact, Premise, Report, Results, as_note, fix, unproved
from gpulint.semantic.everywhere.mentions import references_to
from gpulint.semantic.hierarchy import Class
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import name_at
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

PREMISE = Premise.GPU


def check(trace: Trace) -> Results:
    for written in trace.events(FieldWritten):
        if written.owner is not written.frame.receiver:
            yield Fact(_set_from_outside(written.name))
    yield from (Fact(_built_on_device(cls)) for cls in _classes_built_on_device(trace))
    if "cpu" in trace.uses.words:
        yield from map(Fact, _methods_given_cpu_tensors(trace.module))
    refreshed = {(each.owner, each.name) for each in trace.events(FieldWritten) if _may_refresh(each)}
    rebuilt = {(each.frame.owner, each.name) for each in trace.events(FieldWritten) if _rebuilds_on_gpu(each)}
    for meeting in trace.events(Meeting):
        for tensor, other in ((meeting.left, meeting.right), (meeting.right, meeting.left)):
            if not isinstance(tensor, Tensor) or tensor.stored is None or not is_on_compute_device(other):
                continue
            owner, name, _ = tensor.stored
            if (owner, name) not in refreshed and not (owner.generic and (owner.cls, name) in rebuilt):
                yield from _left_behind(trace, meeting, tensor, tensor.stored)
    for placement in trace.events(Placement):
        yield from _moved_parameter(trace, placement)


def _set_from_outside(name: str) -> str:
    return f"attribute set from outside:{name}"


def _built_on_device(cls: Class) -> str:
    return f"built under a default device:{cls.site.key}"


def _classes_built_on_device(trace: Trace) -> set[Class]:
    """Inside `with torch.device(...)`, but not `"meta"`. That includes layers whose constructors are put off."""
    owners = {each.owner for each in trace.events(FieldWritten) if each.context.default_device_set}
    seen = (each for owner in owners for each in family_of(owner) if isinstance(each, Instance))
    built = (each.cls for each in seen if each.made_in and each.made_in.default_device_set and not each.made_in.on_meta)
    return {base for cls in built if cls is not None for base in cls.ancestry}


def _given_cpu_tensor(method: str) -> str:
    return f"method given a CPU tensor:{method}"


def _methods_given_cpu_tensors(module: nodes.Module) -> set[str]:
    found = occurrences_in(module)
    calls = filter(None, map(found.call_taking, found.calls("cpu")))
    return {_given_cpu_tensor(each.function.name) for each in calls if isinstance(each.function, nodes.Attribute)}


def _may_refresh(written: FieldWritten) -> bool:
    """In a forward pass, or in a setter that may be given a tensor on the right device."""
    device = written.value.device
    return written.frame.in_model or (
        device is not None and device.kind is Kind.INPUT and written.frame.name != "__init__"
    )


def _rebuilds_on_gpu(written: FieldWritten) -> bool:
    """A method of its own that a program calls once the model is placed. A stand-in never sees that call."""
    device, frame = written.value.device, written.frame
    is_called = written.owner is frame.receiver and not frame.builds_module and not written.context.is_assumed
    return is_called and device is not None and device.kind in (Kind.CUDA, Kind.ELSEWHERE)


def _holders(stored: Stored) -> list[Stored]:
    """The attributes that lead from a module to the tensor, last first. Empty if no module owns it."""
    chain = [stored]
    while not chain[-1].owner.is_module:
        holder = chain[-1].owner.holder
        if holder is None or holder in chain:
            return []
        chain.append(holder)
    return chain


def _left_behind(trace: Trace, meeting: Meeting, tensor: Tensor, stored: Stored) -> Results:
    device, cls, wrap = tensor.device, stored.owner.cls, data_parallel_replica(meeting)
    if (
        device is None
        or cls is None
        or (meeting.accepts_scalar and tensor.scalar is not False and device.kind is Kind.CPU)
    ):
        return
    if meeting.frame.builds_module or meeting.context.fallback or is_data_pipeline(meeting.frame):
        return
    if not meeting.frame.in_model and not computes_on_arguments(meeting.frame):
        return
    if any(getattr(each.subject, "trainable", False) for each in placements_of(device)):
        return  # reported where the parameter is moved
    chain = _holders(stored)
    if not chain or any(map(_is_moved_by_hand, chain)) or (len(chain) > 1 and not meeting.frame.in_model):
        return
    if names.is_export_file(stored.site.module.path):
        return
    kept = "is a plain attribute" if len(chain) == 1 else f"belongs to `{cls.name}`, which is no module"
    if device.kind is Kind.CPU:
        consequence = "it stays on the CPU when the model moves"
    elif wrap is not None and device.placements:
        consequence = "it stays on one GPU while DataParallel runs copies on the others"
    else:
        return
    meant_for_cpu = [] if meeting.frame.in_model else [_given_cpu_tensor(meeting.frame.name)]
    # A stand-in is built on the CPU, whereas the program's own instances are judged where they are built.
    is_stand_in = device.kind is Kind.CPU and meeting.context.is_assumed
    built_elsewhere = [_built_on_device(chain[-1].owner.cls or cls)] if is_stand_in else []
    report = Report(
        ERROR,
        stored.site,
        f"`self.{stored.name}` {kept}, so {consequence} and {meeting.site.quote} crashes",
        _advice(stored),
        [
            *((each.site, "made here") for each in placements_of(device)[:1] if _is_in_dict(each.site, stored.site)),
            (meeting.site, "meets the input here"),
            (chain[-1].site, "owned by the model"),
            (wrap.site if wrap else None, "replicated here"),
        ],
        list(_repairs(trace, stored, device)) if not _may_be_argument(device) else None,
        stands_alone=True,
        replicated_by=wrap if device.kind is not Kind.CPU else None,
        reached_by=[meeting.context],
        fails_on_one_gpu=device.kind is Kind.CPU,
        unless=(facts.DEFAULT_DEVICE_CHANGED, _set_from_outside(stored.name), *meant_for_cpu, *built_elsewhere),
        explains=[meeting.site, *(each.site for each in placements_of(device))],
    )
    is_idle = _takes_device(device) and not (trace.project.is_snippet or has_model_on_gpu(trace, meeting))
    yield as_note(report, "the constructor takes a device, and this model is not seen on a GPU") if is_idle else report


def _takes_device(device: Device) -> bool:
    return device.kind is Kind.CPU and any(map(_device_parameter, placements_of(device)))


def _device_parameter(placement: Placement) -> nodes.Parameter | None:
    """The constructor's parameter that names the device, itself or as a field of the same name."""
    function, named_by = placement.frame.function, placement.named_by
    if function is None or named_by is None or placement.frame.name != "__init__":
        return None
    name = (nodes.dotted(named_by.node) or "").removeprefix("self.")
    return next((each for each in function.node.parameters if each.name == name), None)


def _may_be_argument(device: Device) -> bool:
    """A caller may give a parameter, or no tensor at all, which a buffer could not hold."""
    return device.kind is Kind.CPU and not device.sure


def _is_in_dict(made: Site, field: Site) -> bool:
    """The field's name does not tell which of its entries is the tensor."""
    value = getattr(field.statement, "value", None)
    is_dict = isinstance(value, nodes.DictDisplay) or nodes.last_name(value) == "dict"
    return is_dict and field.at(field.statement).holds(made)


def _advice(stored: Stored) -> str:
    if not stored.owner.is_module:
        return (
            "Make the class an `nn.Module` and keep the tensor with `register_buffer`, so that it moves with the model"
        )
    if isinstance(stored.owner.fields.get(stored.name), (Items, Entries)):
        return "Register each of its tensors with `register_buffer`, so that they move with the model"
    return f'Use `self.register_buffer("{stored.name}", ..., persistent=False)`, so that it moves with the model'


def _is_moved_by_hand(stored: Stored) -> bool:
    """The class has its own way of moving, assigns the attribute from itself, or asks where it is."""
    cls = stored.owner.cls
    if cls is None or any(map(cls.defines, ("_apply", "to", "cuda"))):
        return True
    for found, each in cls.fields(stored.name):
        parent = found.parents[each]
        is_part = isinstance(parent, nodes.Subscript) or found.member_of(each) == "data"
        statement = found.assignment_to(parent if is_part else each)
        is_rebound = statement is not None and any(
            statement.value.start <= other.start < statement.end for other in found.fields(stored.name)
        )
        if is_rebound or found.member_of(each) == "device":
            return True
    return False


def _repairs(trace: Trace, stored: Stored, device: Device) -> Iterator[Proposal | None]:
    if device.kind is Kind.CPU:
        yield from constants.follow_module(trace, stored)
        return
    moves = [each for each in placements_of(device) if each.form is not Form.READ]
    yield from constructors.leave_unplaced(trace, moves[0]) if len(moves) == 1 else ()


def _moved_parameter(trace: Trace, placement: Placement) -> Results:
    subject, node = placement.subject, placement.site.node
    if not isinstance(subject, Tensor) or not subject.registered or placement.form not in (Form.CUDA, Form.TO):
        return
    if not placement.frame.builds_module or not isinstance(node, nodes.Call):
        return
    given_cpu, is_gpu = f"is given the CPU:{placement.site.key}", placement.device.kind is Kind.CUDA
    if placement.device.kind is Kind.CPU:
        yield Fact(given_cpu)
        return
    made = getattr(node.function, "value", None)
    statement = placement.site.statement
    if not isinstance(statement, nodes.Assign) or statement.value is not node or isinstance(made, nodes.Attribute):
        return
    if name_at(placement.site.at(made or node)) != "Parameter" and not subject.trainable:
        return
    report = Report(
        ERROR if is_gpu and trace.project.is_snippet else WARNING,
        placement.site,
        f"{placement.site.quote} returns a plain tensor on a GPU, which is neither trained, saved nor replicated",
        "Drop the move and let the parameter follow its module, or move the data before wrapping it in `Parameter`",
        fix=_move_inside(placement.site, made) if isinstance(made, nodes.Call) else None,
        unless=() if is_gpu else (given_cpu,),
        reached_by=[placement.context],
    )
    doubt = None if trace.project.is_snippet else _doubt_about_parameter(trace, placement, made)
    yield as_note(report, doubt) if doubt else report


def _doubt_about_parameter(trace: Trace, placement: Placement, made: nodes.Node | None) -> str | None:
    if isinstance(made, nodes.Call):
        if getattr(made.argument(1, "requires_grad"), "value", None) is False:
            return "it is not meant to be trained"
        if _is_empty(made.argument(0, "data")):
            return "it is an empty placeholder"
    return "no caller is seen to give a device" if _is_never_given_device(trace, placement) else None


def _is_empty(data: nodes.Node | None) -> bool:
    """As `torch.empty(0)` and `torch.tensor([])` are."""
    if not isinstance(data, nodes.Call) or not data.arguments:
        return data is None
    first, is_sized = data.arguments[0], nodes.last_name(data) in SIZED_FACTORIES
    if isinstance(first, nodes.Display):
        return not first.items and not is_sized
    return is_sized and isinstance(first, nodes.Constant) and first.value == 0


def _is_never_given_device(trace: Trace, placement: Placement) -> bool:
    parameter, function = _device_parameter(placement), placement.frame.function
    if parameter is None or function is None or function.owner is None or not placement.frame.is_entry:
        return False
    if not isinstance(parameter.default, nodes.Constant) or parameter.default.value not in (None, "cpu"):
        return False
    position = function.node.parameters.index(parameter) - 1
    uses = references_to(trace.project, function.owner.site, is_method=False)
    calls = (occurrences_in(each.module).call_of(each.node) for each in uses or ())
    return uses is not None and not any(
        each.unpacks or each.argument(position, parameter.name) for each in calls if each is not None
    )


def _move_inside(site: Site, parameter: nodes.Call) -> Proposal | None:
    if not parameter.arguments or not isinstance(parameter.arguments[0], (nodes.Call, nodes.Name, nodes.Attribute)):
        return None
    edits = surgery.move_call_inside(site.module, site.node, parameter)
    return fix(
        "move the data instead of the parameter",
        *edits,
        needs=unproved("it may now be trained, and add a checkpoint key"),
    )
