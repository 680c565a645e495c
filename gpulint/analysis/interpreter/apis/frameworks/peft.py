"""peft's functions that look into the model that they are given."""

from gpulint.analysis.domain.objects import Invocation, Wrapper
from gpulint.analysis.domain.values import Value
from gpulint.analysis.interpreter.access.opaque import opaque_call
from gpulint.analysis.interpreter.apis.table import function
from gpulint.analysis.interpreter.pytorch import wrappers
from gpulint.analysis.interpreter.state.flow import Flow
from gpulint.libraries.names import last_part
from gpulint.libraries.pretrained import MEMBER_READERS


@function(*MEMBER_READERS)
def _read_member(flow: Flow, name: str, call: Invocation) -> Value:
    if isinstance(model := call.get(0, "model"), Wrapper):
        wrappers.attribute(flow, model, MEMBER_READERS[name], call.site)
    return opaque_call(flow, last_part(name), None, call)
