"""einops' `pack` and `unpack`, which leave tensors where they are."""

from gpulint.analysis.domain.marks import history
from gpulint.analysis.domain.objects import Invocation
from gpulint.analysis.domain.values import Items, Thing, Value
from gpulint.analysis.interpreter.access.opaque import opaque_call
from gpulint.analysis.interpreter.apis.table import function
from gpulint.analysis.interpreter.pytorch import operations
from gpulint.analysis.interpreter.state.flow import Flow


@function("einops.pack")
def _pack(flow: Flow, name: str, call: Invocation) -> Value:
    if not isinstance(call.first, Items) or not call.first.items:
        return opaque_call(flow, "pack", None, call)
    return Items([operations.like(call.first.items[0], False, history(call.first.items)), Thing()])


@function("einops.unpack")
def _unpack(flow: Flow, name: str, call: Invocation) -> Value:
    return Items([operations.like(call.first, None)], exact=False)
