"""The fix that the device rules share: follow a tensor or the module instead of naming a GPU."""

from msgspec.structs import replace

from gpulint.analysis.domain.events import Form, Placement
from gpulint.analysis.domain.evidence import is_tensor
from gpulint.analysis.domain.objects import Instance, bare
from gpulint.analysis.domain.values import Const, Items, Number, Thing, Value
from gpulint.analysis.queries.anchors import anchor_for
from gpulint.analysis.queries.placements import parameters_of
from gpulint.diagnostics import Edit
from gpulint.edits import expressions, statements, surgery
from gpulint.libraries.torch.tensors import ARRAY_MAKERS, LEGACY_DTYPES
from gpulint.rules.proposals import Precondition, Proposal
from gpulint.rules.support import facts
from gpulint.rules.support.reporting import fix
from gpulint.semantic.occurrences import shape_of
from gpulint.semantic.scopes import name_at
from gpulint.syntax import nodes

FOLLOW_THE_INPUT = "Take the device from a tensor that is already in the right place, as in `.to(x.device)`"
LEAVE_IT_TO_THE_CALLER = (
    "Build the module without naming a device and move it as a whole; keep constant tensors with `register_buffer`"
)


def advice(placement: Placement) -> str:
    return LEAVE_IT_TO_THE_CALLER if placement.frame.builds_module else FOLLOW_THE_INPUT


def follow_anchor(placement: Placement, partners_only: bool) -> Proposal | None:
    if placement.frame.builds_module or placement.frame.function is None or not _can_move(placement):
        return None
    collapsed = _collapse_test(placement, partners_only)
    device = None if collapsed else anchor_for(placement, partners_only=partners_only)
    return collapsed or (retarget(placement, device) if device else None)


def _can_move(placement: Placement) -> bool:
    """An object of the project's may have a `cuda` method and no `to`."""
    subject = placement.subject
    if subject is None or placement.form is not Form.CUDA or is_tensor(subject) or placement.meets:
        return True
    inner = bare(subject)
    return isinstance(inner, Instance) and inner.is_module


def retarget(placement: Placement, device: str, *more: Edit, safe: bool = True) -> Proposal | None:
    edit = _edit_for(placement, device)
    return fix(
        f"use `{device}`", edit, *more, needs=[Precondition("the device is right", safe, unless=doubts_about(device))]
    )


def doubts_about(device: str) -> tuple[str, ...]:
    """A layer that something replaces may have no `weight`."""
    owner, *path = device.replace("[", ".").split(".")
    return (facts.replaces(path[0]),) if owner == "self" and len(path) > 1 else ()


def runs_before_the_move(placement: Placement) -> bool:
    """Then the module's weights are not yet where the tensor is needed."""
    return placement.frame.builds_module or placement.module_is_unplaced


def _edit_for(placement: Placement, device: str) -> Edit | None:
    module, node = placement.site
    if not isinstance(node, nodes.Call) or placement.call.open:
        return None
    if placement.form is Form.LEGACY_CONSTRUCTOR:
        return _modernize_constructor(placement, node, device)
    if placement.form is Form.LEGACY_TYPE:
        torch = statements.imported_name(module, "torch") or _implied_torch(module)
        return expressions.move_to(module, node, device, f"{torch}.{LEGACY_DTYPES[placement.api]}") if torch else None
    if placement.form is Form.CUDA:
        return expressions.move_to(module, node, device)
    named = placement.named_by.node if placement.named_by is not None else node
    if named is node or nodes.dotted(named) in parameters_of(placement.frame):
        return None  # other callers may choose the device
    return expressions.replace_with(module, named, device)


def _implied_torch(module: nodes.Module) -> str | None:
    return "torch" if not statements.imports_of(module) else None


def _modernize_constructor(placement: Placement, node: nodes.Call, device: str) -> Edit | None:
    """A legacy constructor takes either sizes or data, and which it is decides the modern factory."""
    module, given = placement.site.module, placement.call.arguments
    torch = statements.imported_name(module, "torch") or _implied_torch(module)
    if torch is None or node.keywords:
        return None
    if len(given) == 1 and _is_data(given[0], node.arguments[0]):
        factory = "tensor"
    elif len(given) > 1 or (given and _is_size(given[0], node.arguments[0])):
        factory = "empty"
    else:
        return None
    keywords = {"dtype": f"{torch}.{LEGACY_DTYPES[placement.api]}", "device": device}
    return expressions.change_keywords(module, node, keywords, function=f"{torch}.{factory}")


def _is_data(value: Value, node: nodes.Expr) -> bool:
    is_array = isinstance(value, Thing) and value.array and isinstance(node, nodes.Call)
    return isinstance(node, (nodes.Display, nodes.Comprehension)) or (
        is_array and nodes.last_name(node) in ARRAY_MAKERS
    )


def _is_size(value: Value, node: nodes.Expr) -> bool:
    if isinstance(value, Items) or nodes.last_name(node) == "Size":
        return not isinstance(node, nodes.Name) and nodes.last_name(node) in ("shape", "Size")
    return isinstance(value, Number) or (isinstance(value, Const) and type(value.value) is int)


def _collapse_test(placement: Placement, partners_only: bool) -> Proposal | None:
    """`if torch.cuda.is_available(): t = t.cuda()` needs no test once it follows a tensor."""
    condition, (module, node) = placement.context.condition, placement.site
    if condition is None or not condition.holds or condition.left_behind or condition.frame is not placement.frame:
        return None
    if placement.form is not Form.CUDA or placement.subject is None or not is_tensor(placement.subject):
        return None
    test = condition.site.node
    if name_at(condition.site) not in ("is_available", "is_cuda") or not isinstance(node, nodes.Call):
        return None
    device = anchor_for(placement, replace(placement.context, condition=condition.outer), partners_only)
    if device is None or not isinstance(node.function, nodes.Attribute):
        return None
    moved = shape_of(node.function.value)
    *outer, statement = nodes.enclosing_statements(module, node.start)
    for each in nodes.walk(statement):
        is_choice = isinstance(each, nodes.Conditional) and each.test is test and each.then is node
        if is_choice and isinstance(each, nodes.Conditional) and shape_of(each.otherwise) == moved:
            cut = surgery.keep_first_choice(module, each)
            return retarget(placement, device, cut) if cut else None
    if not (isinstance(statement, nodes.Assign) and statement.value is node and isinstance(outer[-1], nodes.If)):
        return None
    if outer[-1].test is not test or list(map(shape_of, statement.targets)) != [moved]:
        return None
    header = statements.drop_condition(module, outer[-1])
    return retarget(placement, device, header) if header else None
