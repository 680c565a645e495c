"""For GPU107: moves that follow a layer's weight or the other operand, and so stay right wherever those go."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpulint.analysis.domain.events.devices import Form, LayerCall, Meeting, placements_of
from gpulint.analysis.domain.frames import Frame
from gpulint.analysis.domain.models import has_own_weights, holds_tensors
from gpulint.analysis.domain.objects import Instance, Tensor
from gpulint.analysis.domain.values import Device, Value
from gpulint.analysis.queries.trace import Trace
from gpulint.edits import expressions
from gpulint.libraries.torch import layers
from gpulint.rules.proposals import Precondition, Proposal
from gpulint.rules.support import facts
from gpulint.rules.support.placing.grounds import CRASH_IS_UNHANDLED
from gpulint.rules.support.reporting import fix, unproved
from gpulint.semantic.everywhere.mentions import modules_mentioning
from gpulint.semantic.everywhere.reflection import may_rework_layers
from gpulint.semantic.local.hints import Hint, hint_of
from gpulint.semantic.occurrences import Occurrences, occurrences_in
from gpulint.semantic.project import Project
from gpulint.semantic.scopes import qualified_name
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_WEIGHTS = {
    **dict.fromkeys(layers.ALWAYS_WEIGHTED | set(layers.WEIGHT_SWITCHES), ".weight"),
    **dict.fromkeys(layers.RECURRENT, ".weight_ih_l0"),
    **dict.fromkeys(("RNNCell", "LSTMCell", "GRUCell"), ".weight_ih"),
    "TransformerEncoderLayer": ".linear1.weight",
    "TransformerEncoder": ".layers[0].linear1.weight",
}
_KEEP_THE_LAYER = layers.RETURNS_SELF | {"to", "cuda"}


class _Anchor(NamedTuple):
    code: str
    needs: list[Precondition]


def hand_offs(trace: Trace, meeting: Meeting, device: Device) -> list[Proposal | None]:
    """Best first. `device` is the right operand's."""
    node = meeting.site.node
    if isinstance(node, nodes.Call) and isinstance(meeting.right, Tensor) and meeting.right.registered:
        return _into_layer(trace, meeting, node, device)
    if not isinstance(node, nodes.Binary):
        return []
    # A split model works its way up the GPUs, so the next layer is likelier to be on the higher one.
    operands = (node.left, meeting.left), (node.right, meeting.right)
    lower, higher = sorted(operands, key=lambda pair: (pair[1].device and pair[1].device.number) or 0)
    offers = []
    for (moved, value), (other, partner) in ((lower, higher), (higher, lower)):
        is_tensor = Precondition("the moved operand is always a tensor", _is_tensor(meeting.frame, moved, value))
        if (anchor := _operand(trace, meeting, other, partner)) is not None:
            offers.append(_follow(meeting, moved, anchor, is_tensor))
    return offers or [_to_literal(meeting, node.left, device)]


def _into_layer(trace: Trace, meeting: Meeting, node: nodes.Call, device: Device) -> list[Proposal | None]:
    calls = _layer_calls(trace, meeting, node)
    if not calls or len(node.arguments) != 1 or isinstance(node.arguments[0], nodes.Starred):
        return []
    if any(holds_tensors(each.layer) for each in calls[:-1]):
        return []  # the devices change inside a `Sequential`, where no move of its argument helps
    anchor = _weight(trace, calls[0], node)
    return [_follow(meeting, node.arguments[0], anchor) if anchor else _to_literal(meeting, node.arguments[0], device)]


def _layer_calls(trace: Trace, meeting: Meeting, node: nodes.Call) -> list[LayerCall]:
    """The layer that the call ran last, and then those of its children that had started by the meeting."""
    calls: list[LayerCall] = []
    for each in trace.events(LayerCall):
        if each.site.node is node and each.frame is meeting.frame and each.serial < meeting.serial:
            is_child = any(each.layer in earlier.layer.children for earlier in calls)
            calls = [*calls, each] if is_child else [each]
    return calls


def _follow(meeting: Meeting, moved: nodes.Expr, anchor: _Anchor, *needs: Precondition) -> Proposal | None:
    edit = expressions.append_call(meeting.site.module, moved, "to", f"{anchor.code}.device")
    return fix(f"hand it over to `{anchor.code}.device`", edit, needs=[*anchor.needs, *needs, CRASH_IS_UNHANDLED])


def _to_literal(meeting: Meeting, moved: nodes.Expr, device: Device) -> Proposal | None:
    if any(each.form is Form.DEFAULT for each in placements_of(device)):
        return None
    edit = expressions.append_call(meeting.site.module, moved, "to", f'"cuda:{device.number}"')
    return fix(f"hand it over to {device}", edit, needs=unproved(f"what it meets is always on {device}"))


def _operand(trace: Trace, meeting: Meeting, node: nodes.Expr, value: Value) -> _Anchor | None:
    if (name := nodes.dotted(node)) is not None:
        return _Anchor(name, [Precondition(f"`{name}` is always a tensor", _is_tensor(meeting.frame, node, value))])
    if not isinstance(node, nodes.Call):
        return None
    calls = _layer_calls(trace, meeting, node)
    return _weight(trace, calls[0], node) if calls else None


def _weight(trace: Trace, call: LayerCall, node: nodes.Call) -> _Anchor | None:
    name, path = _spelling(node.function), _path_to_weight(call.layer)
    if name is None or path is None:
        return None
    is_field = isinstance(node.function, nodes.Attribute)
    needs = [
        Precondition(
            f"`{name}` is always a layer of this kind",
            _is_only_value(call, node.function),
            unless=(facts.replaces(nodes.last_name(node.function)),) if is_field else (),
        ),
        Precondition("nothing swaps the model's layers for others", not may_rework_layers(trace.project)),
        Precondition(
            f"the layers in `{name}` stay as they were listed",
            not path.startswith("[") or not _may_rearrange(trace.project, nodes.last_name(node.function)),
        ),
        Precondition("the layer's weight moves with it", not trace.mentions(*layers.REPARAMETRIZERS)),
    ]
    return _Anchor(name + path, needs)


def _may_rearrange(project: Project, container: str) -> bool:
    modules = modules_mentioning(project, container)
    for found in map(occurrences_in, modules or ()):
        uses = found.named(container)
        items = [parent for each in uses if isinstance(parent := found.parents[each], nodes.Subscript)]
        if any(found.member_of(each) in ("insert", "pop") for each in uses) or any(
            found.assignment_to(each) or isinstance(found.parents[each], nodes.Delete) for each in items
        ):
            return True
    return modules is None


def _spelling(node: nodes.Expr) -> str | None:
    """Of an expression that can be evaluated twice."""
    if not isinstance(node, nodes.Subscript):
        return nodes.dotted(node)
    index = node.index
    key = str(index.value) if isinstance(index, nodes.Constant) and type(index.value) is int else nodes.dotted(index)
    owner = _spelling(node.value)
    return f"{owner}[{key}]" if owner and key else None


def _path_to_weight(layer: Value) -> str | None:
    if not isinstance(layer, Instance):
        return None
    if layer.layer != "Sequential":
        return _WEIGHTS.get(layer.layer) if has_own_weights(layer) else None
    written = layer.site.node.arguments if layer.site and isinstance(layer.site.node, nodes.Call) else []
    for position, (node, child) in enumerate(zip(written, layer.children, strict=False)):
        if not isinstance(child, Instance) or not child.layer or not _builds(node, child):
            return None
        if holds_tensors(child) or child.children:
            path = _path_to_weight(child)
            return path and f"[{position}]{path}"
    return None


def _builds(node: nodes.Node, layer: Instance) -> bool:
    """Whether the expression is the layer's constructor, perhaps with moves and casts after it."""
    while isinstance(node, nodes.Call) and isinstance(callee := node.function, nodes.Attribute):
        if callee.name not in _KEEP_THE_LAYER:
            break
        node = callee.value
    return layer.site is not None and node is layer.site.node


def _is_only_value(call: LayerCall, callee: nodes.Expr) -> bool:
    """Whether all that is ever assigned to the name is this layer, or itself after a move."""
    frame, values = call.frame, list[nodes.Expr | None]()
    if isinstance(callee, nodes.Name):
        found = occurrences_in(frame.function_or_module)
        is_local = frame.function is None or any(map(found.assignment_to, found.names(callee.id)))
        found = found if is_local else occurrences_in(call.site.module)
        if _parameter(frame, callee.id) is None:
            values += _assigned(found, found.names(callee.id))
    elif isinstance(callee, nodes.Attribute) and nodes.dotted(callee.value) == "self" and frame.owner is not None:
        values += [value for found, each in frame.owner.fields(callee.name) for value in _assigned(found, [each])]
    moves = [f"{nodes.dotted(callee)}.{method}" for method in _KEEP_THE_LAYER]
    made = [each for each in values if not (isinstance(each, nodes.Call) and nodes.dotted(each.function) in moves)]
    return len(made) == 1 and made[0] is not None and _builds(made[0], call.layer)


def _parameter(frame: Frame, name: str) -> nodes.Parameter | None:
    return next(
        (each for each in (frame.function.node.parameters if frame.function else ()) if each.name == name), None
    )


def _assigned(found: Occurrences, uses: Iterable[nodes.Node]) -> Iterator[nodes.Expr | None]:
    """What is stored at those of the uses that are targets. None for what a loop or an unpacking stores."""
    for use in uses:
        whole = use
        while isinstance(parent := found.parents[whole], nodes.Display):
            whole = parent
        if isinstance(parent, nodes.Assign) and whole in parent.targets:
            yield parent.value if whole is use else None
        elif isinstance(parent, (nodes.Loop, nodes.Clause, nodes.Walrus)) and parent.target is whole:
            yield None


def _is_tensor(frame: Frame, node: nodes.Expr, value: Value) -> bool:
    """The trace shows what one caller passes, so the function itself must show it for the others."""
    if not isinstance(value, Tensor) or not value.sure:
        return False
    return value.registered or _makes_tensor(frame, node, frozenset())


def _makes_tensor(frame: Frame, node: nodes.Expr | None, seen: frozenset[str]) -> bool:
    if isinstance(node, nodes.Binary):
        return _makes_tensor(frame, node.left, seen) or _makes_tensor(frame, node.right, seen)
    if isinstance(node, nodes.Call):
        return frame.function is None or _returns_tensor(frame, node, seen)
    if not isinstance(node, nodes.Name):
        return False
    if node.id in seen:
        return True
    found, parameter = occurrences_in(frame.function_or_module), _parameter(frame, node.id)
    values = list(_assigned(found, found.names(node.id)))
    if parameter is None and not values:
        return False
    if parameter is not None and not _is_replaced_or_typed(frame, parameter, node):
        return False
    return all(_makes_tensor(frame, each, seen | {node.id}) for each in values)


def _returns_tensor(frame: Frame, call: nodes.Call, seen: frozenset[str]) -> bool:
    """A function or method of the project may return a number elsewhere, or in a subclass."""
    callee = call.function
    if qualified_name(Site(frame.namespace.module, call)).startswith("torch."):
        return True
    if not isinstance(callee, nodes.Attribute):
        return False
    if nodes.dotted(callee.value) == "self":
        return frame.owner is not None and not frame.owner.defines(callee.name)
    return callee.name in ("to", "cuda") or _makes_tensor(frame, callee.value, seen)


def _is_replaced_or_typed(frame: Frame, parameter: nodes.Parameter, use: nodes.Name) -> bool:
    assert frame.function is not None
    if parameter.annotation is not None and parameter.default is None:
        return hint_of(frame.function.site.at(parameter.annotation)) is Hint.TENSOR
    earlier = (each for each in nodes.unconditional(frame.function.node.body) if each.end <= use.start)
    return any(
        isinstance(each, nodes.Assign)
        and isinstance(each.value, nodes.Call)
        and nodes.dotted(each.targets[0]) == use.id
        for each in earlier
    )
