"""What must hold for each kind of anchor to be on the right device, and the facts that decide it."""

from collections.abc import Iterator, Sequence

from gpulint.analysis.domain.events.base import Event
from gpulint.analysis.domain.events.calls import Called
from gpulint.analysis.domain.events.devices import ConstantRead, LayerCall, Meeting, Moved, Placement, Returned
from gpulint.analysis.domain.events.models import FirstParameter
from gpulint.analysis.domain.events.wrappers import WrapperCall
from gpulint.analysis.domain.evidence import is_tensor, source_of
from gpulint.analysis.domain.frames import Frame, Function
from gpulint.analysis.domain.models import has_own_weights, is_module, parts_of, place_of
from gpulint.analysis.domain.objects import Instance, Tensor, bare
from gpulint.analysis.domain.values import Kind, Status, Value, is_unknown, options_of
from gpulint.analysis.guesses import names
from gpulint.analysis.queries import callers
from gpulint.analysis.queries.anchors.choosing import PROVED_BY_USE, anchors_for
from gpulint.analysis.queries.anchors.spots import Anchor, Ground
from gpulint.analysis.queries.placements import has_chosen_type
from gpulint.analysis.queries.trace import Trace
from gpulint.libraries.torch.layers import MOVES_INDIRECTLY
from gpulint.rules.proposals import Precondition
from gpulint.rules.support import facts
from gpulint.rules.support.placing import steadiness
from gpulint.rules.support.reporting import Fact
from gpulint.semantic.everywhere.reflection import may_rework_layers
from gpulint.semantic.occurrences import occurrences_in
from gpulint.semantic.scopes import uses_of
from gpulint.syntax import nodes
from gpulint.syntax.sites import Site

_TRACES = "traces a model with torch.fx"
_TRACERS = ("symbolic_trace", "Tracer", "prepare_fx", "prepare_qat_fx", "create_feature_extractor")
_HOOK_MOVES = "may move a layer's input in a hook"
MOVES_PARTS = "moves the parts of a model one by one"
MOVES_INPUT = "has a layer that moves its own input"
_HANDLES_CRASH = "runs a model under a handler that goes on after a RuntimeError"
CRASH_IS_UNHANDLED = Precondition("no handler relies on the failure", unless=(_HANDLES_CRASH,))


def stated_by(trace: Trace) -> Iterator[Fact]:
    yield from _arguments(trace)
    yield from _moves_made(trace)
    for wrapped in trace.events(WrapperCall):
        if wrapped.frame.in_model and wrapped.frame.function is not None:
            yield Fact(_calls_wrapper(wrapped.frame.function))
    if "register_forward_pre_hook" in trace.uses.words and not trace.uses.called.isdisjoint(("cuda", "to")):
        yield Fact(_HOOK_MOVES)
    if not trace.uses.words.isdisjoint(_TRACERS):
        yield Fact(_TRACES)
    runs: list[Event] = [
        *trace.events(Called),
        *trace.events(LayerCall),
        *trace.events(WrapperCall),
        *trace.events(Meeting),
    ]
    if any(each.context.catches(RuntimeError) for each in runs):
        yield Fact(_HANDLES_CRASH)
    placements = [*trace.events(Placement), *trace.events(ConstantRead), *trace.events(Returned)]
    for frame in dict.fromkeys(each.frame for each in (*placements, *trace.events(FirstParameter))):
        if frame.function is not None:
            yield from (Fact(_gets_no_tensor(frame.function, name)) for name in sorted(frame.no_tensors))
            yield from (Fact(_moves(frame.function, name)) for name, each in frame.inputs.items() if each.moved)
    for placement in placements:
        if placement.frame.function is not None and _may_run_unplaced(placement):
            yield Fact(_runs_unplaced(placement.frame.function))


def is_handled(failure: Site) -> str:
    """The fact that one caller catches what fails here, though another may not."""
    return f"fails under a handler:{failure.key}"


def is_never_handled(failure: Site) -> Precondition:
    return Precondition("no handler relies on the failure", unless=(is_handled(failure),))


def _arguments(trace: Trace) -> Iterator[Fact]:
    for call in trace.events(Called):
        for name, value in call.arguments.items():
            if isinstance(value, Tensor) and value.device is not None and value.device.kind is Kind.CPU:
                yield Fact(_gets_cpu_tensor(call.function, name))
            if callers.may_be_cpu_scalar(value):
                yield Fact(_gets_scalar(call.function, name))
            if value.device and value.device.is_handed and not steadiness.calls_steady_layers(trace, call.frame):
                yield Fact(_gets_host_tensor(call.function, name))
            elif callers.is_on_gpu(value):
                yield Fact(_gets_gpu_tensor(call.function, name))
                yield from [] if callers.may_leave_gpu_in_loop(call) else [Fact(_passes_gpu_tensor(call.site, name))]
            elif _surely_has_weights(value):
                yield Fact(_passes_model(call.site, name))
            elif callers.is_on_host(value) and (value.device is not None or not call.frame.in_model):
                yield Fact(_gets_host_tensor(call.function, name))


def _moves_made(trace: Trace) -> Iterator[Fact]:
    for move in trace.events(Moved):
        device, frame, receiver = move.subject.device, move.frame, move.site.receiver
        if frame.in_model and device is not None and device.is_handed and device.source and device.source.primary:
            yield Fact(MOVES_INPUT)
        if _may_move_each_part(move) or nodes.last_name(move.site.node) in MOVES_INDIRECTLY:
            yield Fact(MOVES_PARTS)
        while isinstance(receiver, nodes.Subscript):
            receiver = receiver.value
        if isinstance(receiver, nodes.Attribute) and not is_tensor(move.subject):
            yield Fact(moved_alone(receiver.name))
            if frame.receiver is not None and frame.receiver.is_module and not frame.builds_module:
                yield Fact(_moved_late(receiver.name))


def _may_move_each_part(move: Moved) -> bool:
    """`for part in parts: part.cuda()`, unless those are whole models that go to one device."""
    site = move.site
    loops = (each for each in site.around if isinstance(each, nodes.Loop))
    varying = {nodes.dotted(part) for each in loops if each.target for part in nodes.walk(each.target)} - {None}
    named = [each for each in nodes.walk(site.node) if isinstance(each, nodes.Name) and each.id in varying]
    if (
        not named
        or is_tensor(move.subject)
        or not (isinstance(site.statement, nodes.Evaluate) or is_module(move.subject))
    ):
        return False
    is_whole = all(isinstance(each, Instance) and each.parent is None for each in options_of(bare(move.subject)))
    return not is_whole or len(named) > 1


def _gets_gpu_tensor(function: Function, parameter: str) -> str:
    return f"is given a GPU tensor:{function.site.key}:{parameter}"


def _passes_gpu_tensor(call: Site, parameter: str) -> str:
    return f"passes a GPU tensor:{call.key}:{parameter}"


def _passes_model(call: Site, parameter: str) -> str:
    return f"passes a model:{call.key}:{parameter}"


def _gets_host_tensor(function: Function, parameter: str) -> str:
    return f"is given what may be on the CPU:{function.site.key}:{parameter}"


def _gets_no_tensor(function: Function, parameter: str) -> str:
    return f"is given no tensor:{function.site.key}:{parameter}"


def _gets_cpu_tensor(function: Function, parameter: str) -> str:
    return f"is given a CPU tensor:{function.site.key}:{parameter}"


def _gets_scalar(function: Function, parameter: str) -> str:
    return f"is given a tensor without dimensions:{function.site.key}:{parameter}"


def _calls_wrapper(function: Function) -> str:
    return f"calls a wrapped layer:{function.site.key}"


def _runs_unplaced(function: Function) -> str:
    return f"runs while its module is on the CPU:{function.site.key}"


def moved_alone(attribute: str) -> str:
    return f"moves a layer by itself:{attribute}"


def _moved_late(attribute: str) -> str:
    return f"moves a layer while the model runs:{attribute}"


def _moves(function: Function, parameter: str) -> str:
    return f"moves its argument:{function.site.key}:{parameter}"


def _may_run_unplaced(placement: Placement) -> bool:
    """Whether the tensor may go to the current GPU while its module is somewhere else."""
    frame, module = placement.frame, placement.frame.nearest_receiver
    if placement.device.kind is not Kind.CUDA or module is None:
        return False
    if frame.builds_module or placement.module_is_unplaced:
        return True
    tests = [each for each in placement.context.conditions() if each.frame is frame]
    if any(is_unknown(each.value) and names.is_about_cuda(uses_of(each.site)) for each in tests):
        return False  # the model's own switch
    # A tensor that meets nothing lets the script run its model on the CPU too.
    place, is_apart = place_of(module), not placement.meets and not placement.needed_on_host
    if _is_left_on_cpu(module, trusts_wrapper=not is_apart):
        return True
    if place is not None and place.number and all(map(_is_placed_elsewhere, placement.meets)):
        return True  # the model is on another GPU than the current one, and the tensor does not stay with it
    is_always_gpu = placement.device.sure and not tests and not has_chosen_type(placement)
    return is_apart and is_always_gpu and place is not None and not place.sure


def _is_placed_elsewhere(partner: Value) -> bool:
    device = partner.device
    return device is not None and device.kind is Kind.CUDA and not device.is_handed and not device.number


def _surely_has_weights(value: Value) -> bool:
    models = options_of(bare(value))
    return all(
        isinstance(each, Instance) and (each.cls.has_layers if each.cls else _is_trainable(each)) for each in models
    )


def _is_trainable(layer: Instance) -> bool:
    return has_own_weights(layer) or any(map(_surely_has_weights, layer.children))


def shared_anchor(
    trace: Trace, events: Sequence[Placement], by_use_only: bool = False
) -> tuple[Anchor, list[Precondition]] | None:
    """The best that suits every time that the trace got to one place."""
    first, *others = events
    anchors = [each for each in anchors_for(first) if each.ground in PROVED_BY_USE or not by_use_only]
    for suiting in map(anchors_for, others):
        alike = {each._replace(is_operand=False): each.is_operand for each in suiting}
        anchors = [
            each._replace(is_operand=each.is_operand and alike[plain])
            for each in anchors
            if (plain := each._replace(is_operand=False)) in alike
        ]
    proved = [(each, needs_of(trace, each, first.frame)) for each in anchors]
    return min(proved, key=lambda pair: not all(each.holds for each in pair[1]), default=None)


def needs_of(trace: Trace, anchor: Anchor, frame: Frame) -> list[Precondition]:
    """They hold for every caller: what one caller shows against them comes as a fact."""
    assert frame.function is not None
    needs = _is_on_right_device(trace, anchor, frame)
    needs.append(Precondition("no `torch.fx` trace turns the tensor into a checkpoint key", unless=(_TRACES,)))
    if _rests_on_layers(anchor):
        is_steady = steadiness.calls_steady_layers(trace, frame)
        is_steady = is_steady or steadiness.enters_steady_layer(trace, frame, anchor.expression)
        doubts = (_calls_wrapper(frame.function),)
        needs.append(Precondition("nothing replaces, wraps or hooks the layers it calls", is_steady, unless=doubts))
    if name := anchor.tensor_if:
        needs.append(Precondition(f"`{name}` is always a tensor", unless=(_gets_no_tensor(frame.function, name),)))
    if name := anchor.unmoved_if:
        needs.append(Precondition(f"nothing moves `{name}` later", unless=(_moves(frame.function, name), _HOOK_MOVES)))
        needs.append(Precondition(f"`{name}` is never a CPU scalar", unless=(_gets_scalar(frame.function, name),)))
        if anchor.ground in (Ground.COMPUTES, Ground.ENTERS_LAYER):  # perhaps only on another path
            needs.append(
                Precondition(f"`{name}` is never on the CPU", unless=(_gets_cpu_tensor(frame.function, name),))
            )
    return needs


def _rests_on_layers(anchor: Anchor) -> bool:
    if anchor.ground is Ground.MEETS:
        return not anchor.is_operand
    return anchor.ground in (Ground.COMPUTES, Ground.ENTERS_LAYER, Ground.ARGUMENT)


def has_partners_together(made: Placement) -> Precondition:
    """A CPU tensor may work with one argument today, while it would crash against another."""
    sources = {source_of(each) for each in made.meets}
    function, inputs = made.frame.function, made.frame.inputs.items()
    doubts = [_gets_cpu_tensor(function, name) for name, each in inputs if function and each in sources]
    return Precondition("all that it meets is on one device", unless=tuple(doubts) if len(sources) > 1 else ())


def _is_on_right_device(trace: Trace, anchor: Anchor, frame: Frame) -> list[Precondition]:
    ground, shown = anchor.ground, f"`{anchor.expression}`"
    if ground is Ground.COMPUTES:
        return _is_placed_whole(trace, frame)
    if ground is Ground.ENTERS_LAYER:
        return [
            Precondition(f"no layer moves {shown} for itself", unless=(MOVES_INPUT,)),
            *_is_placed_whole(trace, frame),
        ]
    if ground is Ground.ARGUMENT:
        return [_is_passed_on_gpu(trace, anchor, frame), *_is_not_run_on_cpu(frame)]
    if ground is Ground.MODULE_ARGUMENT:
        return [_is_passed_model(trace, anchor, frame)]
    if ground in (Ground.FED, Ground.WEIGHT):
        path = [each.partition("[")[0] for each in anchor.expression.split(".")[1:-1]]
        doubts = (*map(facts.replaces, path), *map(_moved_late, path))
        is_steady = not may_rework_layers(trace.project) and steadiness.is_steady_path(trace, frame, path)
        kept = Precondition(f"nothing replaces {shown}, or moves it later", is_steady, unless=doubts)
        return [
            kept,
            _is_placed_by_now(trace, frame),
            *(_is_placed_whole(trace, frame) if ground is Ground.WEIGHT else ()),
        ]
    return []


def _is_placed_whole(trace: Trace, frame: Frame) -> list[Precondition]:
    module = frame.nearest_receiver
    if module is None or frame.function is None:
        return []
    doubts = (_runs_unplaced(frame.function), MOVES_PARTS, *_moves_of_parts(module))
    return [Precondition("the whole model is on the GPU", module not in trace.once(split_modules), unless=doubts)]


def _is_not_run_on_cpu(frame: Frame) -> list[Precondition]:
    if frame.function is None or not frame.in_model:
        return []
    return [Precondition("the model runs on the current GPU", unless=(_runs_unplaced(frame.function), MOVES_PARTS))]


def split_modules(trace: Trace) -> set[Instance]:
    """A model that lies partly on the CPU has to move some layer's output, or give a layer a CPU tensor."""
    found = set()
    for move in trace.events(Moved):
        device, module = move.subject.device, move.frame.receiver
        if module and device is not None and device.kind is Kind.MODEL and not device.is_handed and _is_to_gpu(move):
            found.add(module)
    for call in trace.events(LayerCall):
        device, module = call.call.first.device, call.frame.receiver
        if module and device is not None and device.kind is Kind.CPU and _surely_has_weights(call.layer):
            found.add(module)
    return found


def _is_to_gpu(move: Moved) -> bool:
    return nodes.last_name(move.site.node) != "cpu"


def _moves_of_parts(module: Instance) -> tuple[str, ...]:
    return tuple(moved_alone(name) for name, value in module.fields.items() if is_module(value) or is_unknown(value))


def _is_left_on_cpu(module: Instance, trusts_wrapper: bool) -> bool:
    """The script has built it and, to its end, neither moves it nor gives it to code that may."""
    root = module
    while root.parent is not None and root.parent is not module:
        root = root.parent
    place = place_of(module)
    if place is not None:
        return place.kind is Kind.CPU
    is_seen = root.is_module and root.maker is None and not (root.generic or root.escaped)
    may_be_moved = trusts_wrapper and root.status(Status.WRAPPER) is not None  # DataParallel moves it to an only GPU
    return is_seen and not may_be_moved and not any(map(place_of, parts_of(module)))


def _is_placed_by_now(trace: Trace, frame: Frame) -> Precondition:
    assert frame.function is not None
    functions = [each.function for each in dict.fromkeys((frame, frame.method)) if each.function]
    listed = [callers.calls_of(trace, each) for each in functions]
    holds = all(calls is not None and not any(map(callers.is_moved_after, calls)) for calls in listed)
    return Precondition(
        f"the model is moved before `{frame.name}` is called", holds, unless=(_runs_unplaced(frame.function),)
    )


def _is_passed_on_gpu(trace: Trace, anchor: Anchor, frame: Frame) -> Precondition:
    assert frame.function is not None
    name, calls = anchor.rests_on, callers.calls_of(trace, frame.function)
    handed, transfers = frame.inputs[name], any(each.moved for each in frame.inputs.values())
    # With no call in sight, conventions are the evidence.
    is_usual = names.is_main_tensor(name) and not handed.handed_on and not transfers
    shown = [_passes_gpu_tensor(each, name) for each in calls or ()]
    if frame.name == "forward" and frame.owner is not None and not frame.owner.has_layers:
        shown.append(_gets_gpu_tensor(frame.function, name))  # without weights, as in a metric, it runs anywhere
    return Precondition(
        f"every caller passes `{name}` on the GPU",
        bool(calls) or (calls is not None and is_usual and (handed.primary or not frame.in_model)),
        tuple(shown),
        (_gets_host_tensor(frame.function, name),),
    )


def _is_passed_model(trace: Trace, anchor: Anchor, frame: Frame) -> Precondition:
    assert frame.function is not None
    name, calls = anchor.rests_on, callers.calls_of(trace, frame.function)
    found = occurrences_in(frame.function.node)
    lists_parameters = any(found.member_of(each) == "parameters" for each in found.names(name))
    is_moved_here = any(found.member_of(each) in ("cuda", "to", "cpu") for each in found.names(name))
    return Precondition(
        f"`{name}` is a module whose weights are on the GPU by then",
        (lists_parameters or bool(calls)) and not is_moved_here,
        () if lists_parameters else tuple(_passes_model(each, name) for each in calls or ()),
    )
