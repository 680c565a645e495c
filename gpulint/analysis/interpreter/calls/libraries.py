"""Sends a call into a library to the function in `apis` that models it."""

from gpulint.analysis.domain.events.files import RunUsed
from gpulint.analysis.domain.evidence import needed_on_host
from gpulint.analysis.domain.marks import history
from gpulint.analysis.domain.objects import Instance, Invocation
from gpulint.analysis.domain.values import Thing, Value
from gpulint.analysis.interpreter.access.opaque import opaque_call
from gpulint.analysis.interpreter.apis.python.builtin import plain_object
from gpulint.analysis.interpreter.apis.table import ANY_CLASS, FUNCTIONS, METHODS
from gpulint.analysis.interpreter.apis.torch.tensors import torch_function
from gpulint.analysis.interpreter.pytorch import modules
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries.lightning import LIGHTNING_MODULE
from gpulint.libraries.names import canonical
from gpulint.libraries.others import OTHER_FRAMEWORKS, RECORDS, TRACKER_USERS
from gpulint.libraries.torch import layers


def call_library(flow: Flow, name: str, call: Invocation) -> Value:
    name = canonical(name)
    if (model := FUNCTIONS.get(name)) is not None:
        return model(flow, name, call)
    if name.startswith("torch.optim.") or name in RECORDS:
        return plain_object(flow, name, call)
    if name.startswith(("torch.", "einops.")) and (value := torch_function(flow, name, call)) is not None:
        return value
    if layers.VISION_MODEL.match(name):
        return modules.make_vision_model(flow, name, call)
    if name.startswith("numpy."):
        for value in call.values:
            needed_on_host(value)
        return Thing(marks=history(call.values), array=True)
    if name.partition(".")[0] in OTHER_FRAMEWORKS:
        return opaque_call(flow, "", None, call)
    if name in TRACKER_USERS:
        flow.emit(RunUsed, call.site)
    last = name.rpartition(".")[2]
    return call_library_method(flow, Thing(), last, call) or opaque_call(flow, last, None, call)


def call_library_method(flow: Flow, receiver: Value, name: str, call: Invocation) -> Value | None:
    library = ANY_CLASS
    if isinstance(receiver, Instance):
        library = LIGHTNING_MODULE if receiver.cls is not None and receiver.cls.is_lightning else receiver.library
    model = METHODS.get((library, name)) or METHODS.get((ANY_CLASS, name))
    return model(flow, receiver, name, call) if model is not None else None
