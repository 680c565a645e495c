"""What calls into Python's library, PyTorch and its frameworks do."""

from gpulint.analysis import modules
from gpulint.analysis.effects import (
    cuda,
    data,
    distributions,
    frameworks,
    options,
    processes,
    python,
    storage,
    torch_core,
)
from gpulint.analysis.effects.registry import ANY_CLASS, FUNCTIONS, METHODS
from gpulint.analysis.effects.torch_core import module_method, tensor_effect, torch_function
from gpulint.analysis.flow import Flow
from gpulint.analysis.marks import history
from gpulint.analysis.opaque import opaque_call
from gpulint.analysis.state import Invocation
from gpulint.analysis.values import Instance, Thing, Value
from gpulint.knowledge import layers
from gpulint.knowledge.frameworks import LIGHTNING_MODULE
from gpulint.knowledge.names import canonical

__all__ = ["call_library", "call_library_method", "module_method", "tensor_effect"]
_REGISTERED = (cuda, data, distributions, frameworks, options, processes, python, storage, torch_core)


def call_library(flow: Flow, name: str, call: Invocation) -> Value:
    name = canonical(name)
    if (effect := FUNCTIONS.get(name)) is not None:
        return effect(flow, name, call)
    if name.startswith(("torch.", "einops.")) and (value := torch_function(flow, name, call)) is not None:
        return value
    if layers.VISION_MODEL.match(name):
        return modules.make_vision_model(flow, name, call)
    if name.startswith("numpy."):
        return Thing(marks=history(call.values), array=True)
    last = name.rpartition(".")[2]
    return call_library_method(flow, Thing(), last, call) or opaque_call(flow, last, None, call)


def call_library_method(flow: Flow, receiver: Value, name: str, call: Invocation) -> Value | None:
    library = ANY_CLASS
    if isinstance(receiver, Instance):
        library = LIGHTNING_MODULE if receiver.cls is not None and receiver.cls.is_lightning else receiver.library
    effect = METHODS.get((library, name)) or METHODS.get((ANY_CLASS, name))
    return effect(flow, receiver, name, call) if effect is not None else None
