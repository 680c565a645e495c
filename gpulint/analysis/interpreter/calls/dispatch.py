"""Sends each call to whatever knows its callee."""

from collections.abc import Container
from functools import partial

from msgspec.structs import replace

from gpulint.analysis.domain import strings
from gpulint.analysis.domain.events.devices import InvalidMove, TypeUsed, watchers_of
from gpulint.analysis.domain.events.models import PartsNamed, StateLoaded
from gpulint.analysis.domain.events.training import GradientsSpent
from gpulint.analysis.domain.evidence import is_tensor, source_of, used_as_tensor
from gpulint.analysis.domain.frames import Function
from gpulint.analysis.domain.marks import GRAPH
from gpulint.analysis.domain.objects import (
    ClassValue,
    Instance,
    Invocation,
    Partial,
    Super,
    Tensor,
    Unwrapped,
    Weights,
    Wrapper,
    bare,
)
from gpulint.analysis.domain.preference import any_of
from gpulint.analysis.domain.values import (
    ELSEWHERE,
    Checkpoint,
    Const,
    Either,
    Entries,
    Items,
    Library,
    Registry,
    Thing,
    Value,
    contents_of,
    is_unknown,
    text_of,
)
from gpulint.analysis.guesses import names
from gpulint.analysis.interpreter.access import containers
from gpulint.analysis.interpreter.access.opaque import edited, opaque_call
from gpulint.analysis.interpreter.apis.shards.methods import SHARDED_METHODS
from gpulint.analysis.interpreter.apis.torch.tensors import backward, module_method, tensor_action
from gpulint.analysis.interpreter.calls.alternatives import call_each
from gpulint.analysis.interpreter.calls.functions import call_function
from gpulint.analysis.interpreter.calls.libraries import call_library, call_library_method
from gpulint.analysis.interpreter.calls.parameters import Probe
from gpulint.analysis.interpreter.lookup.instances import build, instantiate
from gpulint.analysis.interpreter.lookup.members import method_of
from gpulint.analysis.interpreter.lookup.registered import registry_method
from gpulint.analysis.interpreter.lookup.symbols import library_member
from gpulint.analysis.interpreter.pytorch import devices, modules, operations, wrappers
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries.names import last_part
from gpulint.libraries.python import PATH_METHODS
from gpulint.libraries.torch import layers, tensors
from gpulint.libraries.torch.parallel import DDP
from gpulint.syntax import nodes

_NAMES_PARTS = frozenset({"named_parameters", "named_buffers", "named_modules"})
_ACTS_ON_ANY_RECEIVER = _NAMES_PARTS | {"load_state_dict", "step", "zero_grad", "__dict__"}


def call_value(flow: Flow, callee: Value, call: Invocation) -> Value:
    if type(callee) is Library:
        if last_part(callee.name) in flow.program.hierarchy.wrapper_classes:
            return wrappers.wrap(flow, DDP, replace(call, arguments=call.arguments[:1]))
        if callee.name.endswith("Tensor"):
            flow.emit(TypeUsed, call.site, callee)
        return call_library(flow, callee.name, call)
    if type(callee) is Function:
        return call_function(flow, callee, call)
    if type(callee) is ClassValue:
        if callee.cls.strategy is None:
            return instantiate(flow, callee.cls, call)
        own_signature = callee.cls.defines("__init__")
        call = replace(call, arguments=call.arguments[:1], open=True) if own_signature else call
        return wrappers.wrap(flow, callee.cls.strategy, call, callee.cls)
    for placement in (each for value in call.arguments for each in watchers_of(value.device)):
        placement.given_to.append(callee)
    if type(callee) is Wrapper:
        return wrappers.call_wrapper(flow, callee, call)
    if type(callee) is Either:
        return call_each(flow, callee, lambda option: call_value(flow, option, call))
    if type(callee) is Partial:
        earlier = callee.call
        arguments, keywords = [*earlier.arguments, *call.arguments], {**earlier.keywords, **call.keywords}
        if _fills_twice(callee.function, len(arguments), earlier.keywords):
            return Thing()  # the call is for another of the things that its variable may hold
        return call_value(flow, callee.function, Invocation(call.site, arguments, keywords, call.open or earlier.open))
    if type(callee) is Probe:
        callee.called_in.append(flow.context)
    around = wrappers.wrap_around(flow, callee)
    compute = partial(_call_object, flow, bare(callee), call)
    return wrappers.bypassing(flow, around, callee, None, call, compute) if around else compute()


def _fills_twice(function: Value, positional: int, keywords: Container[str]) -> bool:
    leading = function.node.parameters[:positional] if type(function) is Function else []
    return any(each.kind == "positional" and each.name in keywords for each in leading)


def _call_object(flow: Flow, callee: Value, call: Invocation) -> Value:
    if type(callee) is Either:
        return any_of([_call_object(flow, bare(option), call) for option in callee.options])
    if type(callee) is Instance:
        if (method := method_of(flow, callee, "__call__")) is not None:
            build(flow, callee)
            return call_function(flow, method, call)
        if callee.is_module:
            return modules.call_module(flow, callee, call)
    node = getattr(call.site.node, "function", None)
    if _hands_over_step(call):
        backward(flow, call.first, Invocation(call.site))
        flow.emit(GradientsSpent, call.site, True)
    result = opaque_call(flow, nodes.last_name(node), callee, call)
    is_own_part = flow.frame.in_model and (nodes.dotted(node) or "").startswith("self.")
    return modules.unknown_layer_output(call) if is_own_part and type(result) is Thing else result


def call_method(flow: Flow, receiver: Value, name: str, call: Invocation) -> Value:
    node = getattr(call.site.node, "function", call.site.node)
    if name in SHARDED_METHODS and (known := SHARDED_METHODS[name](flow, receiver, name, call)) is not None:
        return known
    if type(receiver) is Library and name not in _ACTS_ON_ANY_RECEIVER:  # `nn.Linear(...)`: every second call
        return call_value(flow, library_member(flow, receiver, name), call)
    if type(receiver) is Tensor:
        source = source_of(receiver)
        if source is not None and flow.frame.slots.get(source.name) is receiver and name in tensors.TENSOR_ONLY_METHODS:
            source.tensor_in.append(flow.context)  # so it is one for every caller
            source.shaped |= name in tensors.NEEDS_DIMENSIONS
        return _tensor_method(flow, receiver, name, call) or opaque_call(flow, "", receiver, call)
    if isinstance(receiver, (Items, Entries)):
        return containers.container_method(flow, receiver, name, call)
    if type(receiver) is Const:
        if name in PATH_METHODS:
            return call_library_method(flow, receiver, name, call) or Thing()
        return strings.string_method(receiver, name, call) if text_of(receiver) is not None else Thing()
    if type(receiver) is Either:
        return call_each(flow, receiver, lambda option: call_method(flow, option, name, call))
    if name == "load_state_dict" and (state := call.get(0, "state_dict")) is not None:
        flow.emit(StateLoaded, call.site, receiver, replace(state), call)
        if not (type(receiver) is Instance and receiver.cls and receiver.cls.defines(name)):
            return Thing()
    if name in _NAMES_PARTS and not flow.frame.builds_module:
        flow.emit(PartsNamed, call.site, receiver)
    if name in ("step", "zero_grad") and not _is_scheduler(receiver, call):
        flow.emit(GradientsSpent, call.site, name == "step" and not _optimizes_inputs(receiver))
    if type(receiver) is Wrapper:
        return wrappers.call_method(flow, receiver, name, call)
    if isinstance(receiver, (Checkpoint, Weights)):
        if name in ("get", "pop") and type(receiver) is Checkpoint and (key := text_of(call.get(0))):
            return replace(receiver, keys=(*receiver.keys, key))
        if name in ("pop", "update", "setdefault"):
            edited(receiver)
        return Thing(marks=receiver.marks)
    if type(receiver) is Registry:
        return registry_method(flow, receiver, name, call)
    if type(receiver) is Super:
        return _super_method(flow, receiver, name, call, node)
    if isinstance(receiver, (Thing, Unwrapped)):
        return _object_method(flow, receiver, name, call, node)
    return call_value(flow, flow.attribute(receiver, name, node), call)


def _is_scheduler(receiver: Value, call: Invocation) -> bool:
    if isinstance(receiver, Instance) and receiver.library:
        return ".lr_scheduler." in receiver.library
    return names.is_scheduler(nodes.last_name(call.site.receiver))


def _optimizes_inputs(optimizer: Value) -> bool:
    given = contents_of(optimizer.built_with.first) if isinstance(optimizer, Instance) and optimizer.built_with else []
    return bool(given) and all(isinstance(each, Tensor) and not each.registered for each in given)


def _hands_over_step(call: Invocation) -> bool:
    """Unseen code that is given a loss and an optimizer runs the backward pass and steps."""
    if len(call.arguments) < 2:
        return False
    loss, optimizer = call.arguments[:2]
    if isinstance(optimizer, Instance) and optimizer.library.startswith("torch.optim."):
        return any(mark.trait in GRAPH for mark in loss.marks)
    return names.runs_backward_and_steps(nodes.last_name(call.site.node))


def _super_method(flow: Flow, receiver: Super, name: str, call: Invocation, node: nodes.Node) -> Value:
    method = flow.attribute(receiver, name, node)
    if isinstance(method, Function):
        return call_function(flow, method, call)
    instance = receiver.receiver
    if name == "__init__" and isinstance(instance, Instance) and instance.is_module:
        modules.add_children(flow, instance, call.arguments if instance.cls and instance.cls.is_container else [])
        return Thing()
    if name == "forward":
        return modules.unknown_layer_output(call)
    if isinstance(instance, Instance) and instance.library:
        return call_library_method(flow, instance, name, call) or opaque_call(flow, name, None, call)
    return opaque_call(flow, name, None, call)


def _object_method(flow: Flow, receiver: Thing | Unwrapped, name: str, call: Invocation, node: nodes.Node) -> Value:
    if name in ("forward", "__call__"):
        is_recursive = flow.frame.receiver is receiver and isinstance(receiver, Instance)
        if not is_recursive and (not isinstance(receiver, Instance) or receiver.is_module):
            return call_value(flow, receiver, call)
    builder = flow.frame.function if name == "__init__" == flow.frame.name and is_unknown(receiver) else None
    if builder is not None and builder.owner is not None and call.first is builder.receiver:
        # A constructor that is handed `self` belongs to one of its bases, whichever way that was chosen.
        base = Super(call.first, builder.owner)
        return _super_method(flow, base, name, replace(call, arguments=call.arguments[1:]), node)
    owner = bare(receiver)
    around = wrappers.wrap_around(flow, receiver) if name not in layers.MODULE_API and call.values else None
    if around is None:
        result = _bare_method(flow, owner, name, call, node)
    else:
        result = wrappers.bypassing(
            flow, around, receiver, name, call, partial(_bare_method, flow, owner, name, call, node)
        )
    if type(result) is Weights and result.owner is owner and is_unknown(owner):
        result.owner = receiver  # whatever the model is, what comes out of a wrapper is bare
    is_same = result is owner or (name in ("cuda", "to", "cpu") and isinstance(receiver, Unwrapped))
    return receiver if is_same else result


def _bare_method(flow: Flow, owner: Value, name: str, call: Invocation, node: nodes.Node) -> Value:
    if type(owner) is Either:
        return call_method(flow, owner, name, call)
    if type(owner) is Instance:
        return _instance_method(flow, owner, name, call, node)
    return _unknown_method(flow, owner, name, call, node)


def _instance_method(flow: Flow, owner: Instance, name: str, call: Invocation, node: nodes.Node) -> Value:
    if owner.cls is None or not owner.cls.defines(name):
        known = module_method(flow, owner, name, call) if owner.is_module else None
        known = known or call_library_method(flow, owner, name, call)
        if known is not None:
            return known
    elif owner.is_module and name in ("cuda", "to"):
        devices.move(flow, owner, name, call)
    result = call_value(flow, flow.attribute(owner, name, node), call)
    return owner if owner.is_module and name in (*layers.RETURNS_SELF, "cuda", "to") else result


def _unknown_method(flow: Flow, owner: Value, name: str, call: Invocation, node: nodes.Node) -> Value:
    stored = owner.slots.get(name) if isinstance(owner, Thing) and owner.slots else None
    if stored is not None and type(stored) is not Thing:
        return call_value(flow, stored, call)
    takes_dim = "dim" in call.keywords and name in tensors.TENSOR_METHODS  # NumPy calls it `axis`
    if (name in tensors.TENSOR_ONLY_METHODS or takes_dim) and not (isinstance(owner, Thing) and owner.array):
        used_as_tensor(owner, flow.context, name in tensors.NEEDS_DIMENSIONS or takes_dim)
    known = _tensor_method(flow, owner, name, call) or module_method(flow, owner, name, call)
    return known or call_library_method(flow, owner, name, call) or opaque_call(flow, name, owner, call)


def _tensor_method(flow: Flow, subject: Value, name: str, call: Invocation) -> Value | None:
    if name in ("cuda", "to", "cpu"):
        return devices.move(flow, subject, name, call)
    if name == "gpu" or (name == "device" and len(call.values) == 1):
        flow.emit(InvalidMove, call.site, subject, call)
        return Tensor(device=ELSEWHERE) if isinstance(subject, Tensor) else Thing()
    if name in tensors.KIND_METHODS:
        return Thing()
    if (acted := tensor_action(flow, subject, name, call)) is not None:
        return acted
    if isinstance(subject, Tensor) or name in tensors.TO_HOST:
        return operations.operate(flow, name, subject, call)
    if isinstance(subject, Thing) and subject.array:
        return Thing(marks=subject.marks, array=True)
    if name in tensors.TENSOR_ONLY_METHODS or (name in tensors.TENSOR_METHODS and is_tensor(subject)):
        return operations.operate(flow, name, subject, call)
    if name in tensors.TENSOR_METHODS and subject.device is not None:
        # NumPy arrays have this method too: the result is a tensor only if the subject is.
        result = operations.operate(flow, name, subject, call)
        if isinstance(result, Tensor) and result.device is subject.device and not flow.frame.in_model:
            return Thing(getattr(subject, "slots", None), marks=result.marks, device=result.device)
        return result if name != "split" else None
    if name == "type" and isinstance(call.get(0), Library):
        return operations.operate(flow, name, subject, call)
    return None
