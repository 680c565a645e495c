"""`torch.nn` modules: building layers, registering children and calling them."""

from msgspec.structs import replace

from gpulint.analysis.domain.events.devices import Form, LayerCall, placements_of, watchers_of
from gpulint.analysis.domain.events.models import TrainingSwitched
from gpulint.analysis.domain.evidence import handed_value, source_of, used_as_tensor
from gpulint.analysis.domain.marks import history
from gpulint.analysis.domain.models import adopt, has_own_weights, holds_tensors, may_be_frozen, parts_of, place_of
from gpulint.analysis.domain.objects import Instance, Invocation, Tensor, bare
from gpulint.analysis.domain.traits import Mark, Trait
from gpulint.analysis.domain.values import (
    ELSEWHERE,
    MODEL,
    Const,
    Device,
    Entries,
    Items,
    Kind,
    Number,
    Status,
    Thing,
    Value,
    contents_of,
    is_none,
    is_surely_false,
    is_surely_true,
    options_of,
    proved_if,
)
from gpulint.analysis.interpreter.lookup.instances import build, is_telling, library_object, may_need_anchor
from gpulint.analysis.interpreter.lookup.members import method_of
from gpulint.analysis.interpreter.pytorch import devices
from gpulint.analysis.interpreter.pytorch.operations import meet, reduces_to_scalar
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries.torch import layers
from gpulint.libraries.transformers import TENSOR_FORMAT
from gpulint.semantic.everywhere.mentions import attributes_named
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_MOST_CHILDREN = 24
_MOST_CLASSES = 60


def make_layer(flow: Flow, name: str, call: Invocation) -> Instance:
    layer = library_object(flow, name, call, is_module=True)
    layer.maker = flow.frame.nearest_receiver
    if layer.layer in layers.CONTAINERS:
        add_children(flow, layer, call.arguments)
        layer.escaped = call.open or any(isinstance(each, Items) and not each.exact for each in call.arguments)
    elif (given := call.keywords.get("device")) is not None and not is_none(given):
        named_by = call.site_of(None, "device")
        device = devices.parse_device(flow, given, named_by, call)
        flow.journal.set_status(layer, Status.PLACE, devices.place(flow, Form.KEYWORD, device, call, layer, named_by))
    elif flow.frame.in_model and has_own_weights(layer) and not call.open and not flow.context.default_device_set:
        on_cpu = Device(Kind.CPU, site=call.site)
        flow.journal.set_status(layer, Status.PLACE, devices.place(flow, Form.DEFAULT, on_cpu, call, layer, None))
    return layer


def make_vision_model(flow: Flow, name: str, call: Invocation) -> Instance:
    model = library_object(flow, name, call, is_module=True)
    match = layers.VISION_MODEL.match(name)
    if match and match["normalized"] and "norm_layer" not in call.keywords and not call.open:
        add_children(
            flow, model, [Instance(library="torch.nn.BatchNorm2d", is_module=True, slots=flow.journal.new_slots())]
        )
    return model


def add_children(flow: Flow, container: Instance, given: list[Value], depth: int = 0) -> None:
    for value in given:
        if isinstance(value, (Items, Entries)) and depth < 3:
            if isinstance(value, Entries) and container.slots is not None:
                container.slots.update(value.slots)
            add_children(flow, container, contents_of(value), depth + 1)
        elif isinstance(bare(value), Thing) or len(options_of(value)) > 1:
            adopt(container, value)
            if len(container.children) < _MOST_CHILDREN:
                container.children.append(value)


def modules_inside(flow: Flow, model: Value) -> list[Instance]:
    """A model and its descendants; of the project's classes, one instance each."""
    pending = [each for each in options_of(bare(model)) if isinstance(each, Instance) and each.is_module]
    found: dict[object, Instance] = {}
    classes = 0
    while pending and classes < _MOST_CLASSES:
        module = pending.pop(0)
        if (module.cls or module) not in found:
            found[module.cls or module] = module
            classes += module.cls is not None
            build(flow, module)
            pending += parts_of(module)
    return list(found.values())


def weight_of(layer: Instance) -> Tensor:
    device = place_of(layer)
    is_fixed = device is not None and device.number is not None
    return Tensor(False, registered=True, device=replace(device, placements=()) if device and is_fixed else MODEL)


def set_trainable(flow: Flow, subject: Value, flag: Value | None, site: Site) -> None:
    """`requires_grad`, for a module or for each of its parameters."""
    is_trained = flag is None or is_surely_true(flag)
    owner = subject.parameter_of if isinstance(subject, Tensor) and subject.parameter_of else bare(subject)
    flow.emit(TrainingSwitched, site, owner, flag or Const(True), _picks_some(flow))
    if isinstance(subject, Tensor):
        if subject.parameter_of is None or (not is_trained and _picks_some(flow)):
            return
        subject = subject.parameter_of
    for module in options_of(bare(subject)):
        if isinstance(module, Thing):
            flow.journal.set_status(module, Status.FROZEN, Const(not is_trained))
        while (
            is_trained and isinstance(module, Instance) and module.parent is not None and may_be_frozen(module.parent)
        ):
            module = module.parent
            flow.journal.set_status(module, Status.FROZEN, Const(False))


def _picks_some(flow: Flow) -> bool:
    """Under a test inside the loop over the parameters."""
    condition = flow.context.condition
    if condition is None or condition.frame is not flow.frame:
        return False
    return any(
        isinstance(each, nodes.Loop) and "parameters" in nodes.last_name(each.subject) for each in condition.site.around
    )


def in_replica(flow: Flow) -> bool:
    return flow.context.replica is not None and flow.context.replica.strategy.splits_batch


def call_module(flow: Flow, module: Instance, call: Invocation) -> Value:
    device = place_of(module)
    if in_replica(flow) and not (
        device and any(each.frame.in_model and each.form is Form.DEFAULT for each in placements_of(device))
    ):
        device = None
    flow.emit(LayerCall, call.site, module, call, device)
    states = contents_of(call.get(1, "hx") or Thing()) if module.layer in ("LSTM", "LSTMCell") else ()
    for argument in (*call.arguments, *(each for each in states if each.device and each.device.kind is Kind.CUDA)):
        for placement in watchers_of(argument.device):
            placement.meets.append(module)
    forward = method_of(flow, module, "forward")
    if forward is not None:
        is_script = flow.budget.follows_all and (not flow.frame.in_model or flow.context.captured is not None)
        is_script |= not flow.frame.in_model and isinstance(call.get(0), (Const, Number, Items))
        keeps_device = any(isinstance(each, Device) and is_telling(each) for each in module.fields.values())
        if (
            is_script
            or keeps_device
            or any(map(is_telling, call.values))
            or _needs_layout(flow, call)
            or may_need_anchor(flow, call)
        ):
            build(flow, module)
            return flow.call(forward, call)
        first = call.get(0)
        if first and first.device and first.device.kind is Kind.INPUT and first.device.source and module.cls:
            first.device.source.on_device |= module.cls.has_layers and not module.cls.moves_tensors
        elif device is None and _is_unplaced_input(first) and _follows_weights(flow, module):
            return replace(handed_value("", Kind.MODEL), marks=history(call.values))
    elif module.layer == "Sequential" and module.children:
        value = call.get(0) or Thing()
        for child in module.children:
            value = flow.call(child, Invocation(call.site, [value]))
        return value
    elif module.layer and module.layer not in layers.CONTAINERS:
        return _call_layer(flow, module, device, call)
    return unknown_layer_output(call, device)


def _is_unplaced_input(value: Value | None) -> bool:
    return value is not None and (value.device is None or value.device.kind is Kind.ELSEWHERE)


def _follows_weights(flow: Flow, module: Instance) -> bool:
    """Whether it is a part of the running model, whose output can only be where its weights are."""
    is_own = flow.frame.in_model and module.parent is not None and module.parent is flow.frame.receiver
    return is_own and module.cls is not None and module.cls.has_layers and not module.cls.moves_tensors


def _needs_layout(flow: Flow, call: Invocation) -> bool:
    """In a replica, what a child does with the scattered input, or returns as a loss, matters to its parent."""
    return in_replica(flow) and flow.frame.depth < 8


def unknown_layer_output(call: Invocation, device: Device | None = None) -> Value:
    first = next((each for each in call.values if each.device is not None), None)
    if first is None or first.device is None or TENSOR_FORMAT in call.keywords:
        return Thing(marks=history(call.values))
    if (source := source_of(first)) is not None:
        source.holds_tensors = source.feeds_layer = True
    follows_input = first.device.kind in (Kind.INPUT, Kind.MODEL) and (device is None or device.number is None)
    output = handed_value("", Kind.MODEL if follows_input else Kind.ELSEWHERE, source)
    output.marks = history(call.values)
    return output


def _call_layer(flow: Flow, layer: Instance, device: Device | None, call: Invocation) -> Value:
    kind, first = layer.layer, call.get(0, "input") or Thing()
    inputs = [part for value in call.arguments for part in (contents_of(value) or [value]) if part.device is not None]
    has_weights = holds_tensors(layer)
    if has_weights:
        is_known = device is not None and device.kind in (Kind.CUDA, Kind.CPU)
        weights = Tensor(False, registered=True, device=device if is_known else MODEL)
        for value in inputs:
            meet(flow, call.site, value, weights, accepts_scalar=False)
            if (source := source_of(value)) is not None and value.device and value.device.kind is Kind.INPUT:
                source.on_device = True
                if value.device.part is not None:
                    value.device.part.on_device = True
    elif len(inputs) > 1 and kind not in layers.MOVES_ITS_TARGETS:
        meet(flow, call.site, inputs[0], inputs[1], accepts_scalar=False)
    if layers.is_loss(kind) and layer.built_with is not None and layer.parent is None and device is None:
        replaced = [layer.fields[name] for name in ("weight", "pos_weight") if name in layer.fields]
        for weight in replaced or layer.built_with.values:  # a buffer, but of a module that nothing moves
            if (
                isinstance(weight, Tensor)
                and weight.device
                and any(p.frame.in_model or devices.was_never_moved(flow, layer) for p in placements_of(weight.device))
            ):
                meet(flow, call.site, first, weight, accepts_scalar=True)
    if kind not in layers.RECURRENT and kind != "Identity":  # a recurrent layer also takes a PackedSequence
        for value in call.arguments[: 2 if layers.is_loss(kind) else 1]:
            used_as_tensor(value, flow.context, shaped=True)
    output = Tensor(False, marks=history(call.values), device=_output_device(first, device, has_weights))
    if kind in layers.KEEPS_LEADING_DIMENSIONS:
        output.marks |= first.marks
    if layers.is_loss(kind) and kind not in layers.TUPLE_RESULTS:
        output.scalar = True if layer.built_with is not None and reduces_to_scalar(layer.built_with) else None
    if kind == "Identity":
        return first
    if kind in layers.TUPLE_RESULTS:
        other = Thing(marks=history(call.values), device=output.device, handed=handed_value("").handed)
        if kind in layers.RECURRENT and in_replica(flow):
            other.marks |= {Mark(Trait.RNN_STATE, call.site)}
        sequence = (
            replace(output, certainty=proved_if(isinstance(first, Tensor) and first.sure))
            if kind in layers.RECURRENT
            else output
        )
        return Items([sequence, other])
    return replace(output, certainty=proved_if(_returns_tensor(flow, layer)))


def _returns_tensor(flow: Flow, layer: Instance) -> bool:
    kind, built = layer.layer, layer.built_with
    if built is None or kind in layers.ABSTRACT:
        return False
    if layer.parent is not None and layer.parent.children[_MOST_CHILDREN - 1 :] == [layer]:
        return False  # the layers after it were left out
    if kind in layers.INDICES_POSITION:
        flag = built.get(layers.INDICES_POSITION[kind], "return_indices")
        is_off = not built.open if flag is None else is_surely_false(flag)
        return is_off and attributes_named(flow.program.project, "return_indices") == []
    # A transformer hands on the result of the project's own layers.
    return not (kind.startswith("Transformer") and any(isinstance(v, Instance) and v.cls for v in built.values))


def _output_device(first: Value, place: Device | None, has_weights: bool) -> Device:
    given = first.device
    if not has_weights:
        return given or ELSEWHERE
    if place is not None and place.number is not None:
        return replace(place, source=source_of(first), is_source=False)
    if given is not None and given.kind is Kind.CUDA:
        return given
    is_script = given is not None and given.kind is Kind.CPU
    return ELSEWHERE if is_script else Device(Kind.MODEL, source=source_of(first))
