"""Tensor functions, autograd, and the methods that every module has."""

from msgspec.structs import replace

from gpulint.analysis.domain.events.base import Milestone
from gpulint.analysis.domain.events.devices import GradientGiven, InvalidMove, Moved
from gpulint.analysis.domain.events.models import Compiled, NormsReplaced
from gpulint.analysis.domain.events.training import Backward
from gpulint.analysis.domain.evidence import is_tensor, needed_on_host, source_of, used_as_tensor
from gpulint.analysis.domain.marks import history
from gpulint.analysis.domain.models import is_module
from gpulint.analysis.domain.objects import Instance, Invocation, Tensor, Weights, Wrap
from gpulint.analysis.domain.traits import Mark, Trait
from gpulint.analysis.domain.values import (
    ELSEWHERE,
    MODEL,
    Certainty,
    Const,
    Items,
    Status,
    Thing,
    Value,
    is_none,
    proved_if,
    text_of,
)
from gpulint.analysis.interpreter.apis.table import function
from gpulint.analysis.interpreter.lookup.instances import build
from gpulint.analysis.interpreter.pytorch import devices, modules, operations, wrappers
from gpulint.analysis.interpreter.pytorch.factories import make_tensor
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries.strategies import WRAPPERS
from gpulint.libraries.torch import layers, tensors

_OPERATION_PACKAGES = ("torch", "torch.nn.functional", "torch.linalg", "torch.special", "einops")


def torch_function(flow: Flow, name: str, call: Invocation) -> Value | None:
    if (made := make_tensor(flow, name, call)) is not None:
        return made
    package, _, last = name.rpartition(".")
    if package == "torch.nn" and last[:1].isupper():
        return modules.make_layer(flow, name, call)
    if package == "torch.nn.init":
        return call.get(0, "tensor") or Thing()
    if package not in _OPERATION_PACKAGES or not call.arguments:
        return None
    position = 1 if last == "einsum" and text_of(call.arguments[0]) and len(call.arguments) > 1 else 0
    subject, rest = call.arguments[position], replace(call, arguments=call.arguments[position + 1 :])
    result = squeezed(flow, subject, rest) if last == "squeeze" else None
    result = result or operations.operate(flow, last, subject, rest)
    may_be_other = package == "einops" or last in tensors.JOINERS or last in tensors.NUMBER_MAY_LEAD
    if result is not None and not may_be_other:
        is_shaped = last in tensors.NEEDS_DIMENSIONS or last in tensors.LOSS_FUNCTIONS or "dim" in call.keywords
        used_as_tensor(subject, flow.context, is_shaped)
    return result


def squeezed(flow: Flow, subject: Value, call: Invocation) -> Value | None:
    """A bare `squeeze()` of what a DataParallel replica computes from its share of the batch."""
    if call.values or call.open or not modules.in_replica(flow) or source_of(subject) is None:
        return None
    if not isinstance(subject, Tensor) or subject.scalar is not False:
        return None
    return operations.like(subject, None, history([subject]) | {Mark(Trait.SQUEEZED, call.site, flow.context)})


@function(*WRAPPERS)
def _wrap(flow: Flow, name: str, call: Invocation) -> Value:
    if name.startswith("apex."):
        call = replace(call, arguments=call.arguments[:1], keywords={})
    return wrappers.wrap(flow, WRAPPERS[name], call)


@function("torch.nn.Parameter", "torch.nn.Buffer")
def _parameter(flow: Flow, name: str, call: Invocation) -> Value:
    data = call.get(0, "data")
    scalar = data.scalar if isinstance(data, Tensor) else None
    flag = call.get(1, "requires_grad")
    trainable = name.endswith("Parameter") and (flag is None or (isinstance(flag, Const) and flag.value is True))
    return Tensor(scalar, registered=True, trainable=trainable, is_buffer=name.endswith("Buffer"), device=MODEL)


@function("torch.autograd.Variable")
def _variable(flow: Flow, name: str, call: Invocation) -> Value:
    value = call.get(0, "data") or Thing()
    used_as_tensor(value, flow.context)
    return value if isinstance(value, Tensor) else operations.as_tensor(value)


@function("torch.compile")
def _compile(flow: Flow, name: str, call: Invocation) -> Value:
    model = call.get(0, "model") or Thing()
    flow.emit(Compiled, call.site, model)
    return model


@function("torch.nn.convert_sync_batchnorm", "apex.convert_syncbn_model")
def _same_model(flow: Flow, name: str, call: Invocation) -> Value:
    model = call.get(0, "module") or Thing()
    if name.startswith("apex."):
        flow.emit(NormsReplaced, call.site, model)
    return model


@function("torch.no_grad", "torch.inference_mode", "torch.set_grad_enabled")
def _no_grad(flow: Flow, name: str, call: Invocation) -> Value:
    mode = call.get(0, "mode")
    is_off = isinstance(mode, Const) and not mode.value if name == "torch.set_grad_enabled" else mode is None
    return Instance(library="torch.no_grad" if is_off else name, slots=flow.journal.new_slots())


@function("torch.nn.utils.weight_norm", "torch.nn.utils.spectral_norm")
def _reparametrized(flow: Flow, name: str, call: Invocation) -> Value:
    layer = call.get(0, "module") or Thing()
    if isinstance(layer, Instance):
        layer.escaped = True  # its `weight` is now a plain attribute that stays where it was computed
    return layer


@function("torch.nn.utils.pack_padded_sequence")
def _pack(flow: Flow, name: str, call: Invocation) -> Value:
    sequence, lengths = call.get(0, "input") or Thing(), call.get(1, "lengths") or Thing()
    used_as_tensor(sequence, flow.context, shaped=True)
    needed_on_host(lengths)
    if (source := source_of(lengths)) is not None:
        source.on_host = True
    return Tensor(False, certainty=Certainty.DEFAULT, marks=history([sequence]), device=sequence.device or ELSEWHERE)


@function("torch.nn.utils.pad_packed_sequence")
def _pad(flow: Flow, name: str, call: Invocation) -> Value:
    padded = operations.like(call.get(0, "sequence") or Thing(), False)
    if modules.in_replica(flow) and not call.open and is_none(call.get(3, "total_length")):
        padded.marks |= {Mark(Trait.PADDED, call.site, _padded_length(flow, call))}
    return Items([padded, Thing()])


def _padded_length(flow: Flow, call: Invocation) -> str | None:
    """An expression for the length that the batch was padded to, while the input is still at hand."""
    first = next((name for name, handed in flow.frame.inputs.items() if handed.primary), None)
    value = flow.frame.slots.get(first or "")
    is_batch_first = getattr(call.get(1, "batch_first"), "value", False)
    return f"{first}.size({1 if is_batch_first else 0})" if value and value.marked(Trait.SCATTERED) else None


@function("torch.autograd.backward")
def _autograd_backward(flow: Flow, name: str, call: Invocation) -> Value:
    return backward(flow, call.get(0, "tensors") or Thing(), replace(call, arguments=call.arguments[1:]))


def backward(flow: Flow, loss: Value, call: Invocation) -> Value:
    flow.backward_passes += 1
    flow.record(Milestone.TRAINED, call.site)
    has_gradient = bool(call.arguments) or "gradient" in call.keywords
    flow.emit(Backward, call.site, loss, has_gradient)
    if isinstance(gradient := call.get(0, "gradient"), Tensor):
        flow.emit(GradientGiven, call.site, loss, gradient)
    for mark in loss.marked(Trait.FORWARDED):
        if isinstance(mark.about, Wrap) and mark.about.strategy.syncs_gradients:
            flow.perform("backward", call.site, wrap=mark.about)
            break
    else:
        flow.perform("backward", call.site, reportable=False)
    return Thing()


def tensor_action(flow: Flow, subject: Value, name: str, call: Invocation) -> Value | None:
    """The tensor methods that do more than compute."""
    if name == "backward":
        takes_loss = not isinstance(subject, Tensor) and not subject.marks and len(call.arguments) == 1
        if takes_loss:  # a DeepSpeed engine, or a framework object that is not known as one
            return backward(flow, call.arguments[0], replace(call, arguments=[]))
        return backward(flow, subject, call)
    if name == "requires_grad_":
        modules.set_trainable(flow, subject, call.get(0, "requires_grad"), call.site)
        return subject if call.values and not is_tensor(subject) else None
    if name == "detach_" and isinstance(subject, Tensor):
        modules.set_trainable(flow, subject, Const(False), call.site)
    if name == "squeeze":
        return squeezed(flow, subject, call)
    if name == "pin_memory":
        devices.use_current_device(flow, call.site)
        return subject
    return None


def module_method(flow: Flow, module: Value, name: str, call: Invocation) -> Value | None:
    """A method of `nn.Module`, on a value that is a module or may be one."""
    if name == "requires_grad_":
        modules.set_trainable(flow, module, call.get(0, "requires_grad"), call.site)
    if name in layers.MOVES_INDIRECTLY and is_module(module):
        flow.emit(Moved, call.site, module)
    if name == "train" and isinstance(module, Thing) and not call.values:
        flow.journal.set_status(module, Status.IS_MODULE, Const(True))
    if name in layers.RETURNS_SELF and (isinstance(module, Instance) or name in ("train", "eval", "half", "float")):
        return module
    if name == "state_dict":
        return Weights(module, call.site)
    if name in ("parameters", "named_parameters") and isinstance(module, Thing):
        flow.journal.set_status(module, Status.IS_MODULE, Const(True))
        each = Tensor(False, registered=True, parameter_of=module, device=MODEL)
        return Items([each if name == "parameters" else Items([Thing(), each])], exact=False)
    if not isinstance(module, Instance):
        return None
    if name in ("cuda", "to", "cpu"):
        return devices.move(flow, module, name, call)
    if name == "gpu" and "gpu" not in module.fields:
        flow.emit(InvalidMove, call.site, module, call)
        return module
    if name in ("register_buffer", "register_parameter"):
        build(flow, module)
        given = call.get(1, "tensor" if name == "register_buffer" else "param")
        scalar = given.scalar if isinstance(given, Tensor) else None
        is_buffer = name == "register_buffer"
        tensor = Tensor(
            scalar, True, not is_buffer, certainty=proved_if(not is_none(given)), is_buffer=is_buffer, device=MODEL
        )
        if (key := text_of(call.get(0, "name"))) is not None:
            flow.journal.store_on(module, key, tensor)
        return Thing()
    is_container = module.layer in layers.CONTAINERS or (module.cls is not None and module.cls.is_container)
    if name in ("add_module", "register_module") or (is_container and name in ("append", "extend", "insert", "update")):
        modules.add_children(flow, module, call.values[-1:])
        module.escaped = module.escaped or is_container
        return module
    if name == "values" and is_container:
        return Items(list(module.children), exact=False)
    return None
