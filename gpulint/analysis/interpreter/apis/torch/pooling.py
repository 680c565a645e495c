"""The max pools of `torch.nn.functional`, which return a pair if they are asked for indices."""

from gpulint.analysis.domain.marks import derived
from gpulint.analysis.domain.objects import Invocation
from gpulint.analysis.domain.values import Value, is_surely_false
from gpulint.analysis.interpreter.apis.table import function
from gpulint.analysis.interpreter.apis.torch.tensors import torch_function
from gpulint.analysis.interpreter.state.flow import Flow

_INDICES_POSITION = 6


@function("torch.nn.functional.max_pool1d", "torch.nn.functional.max_pool2d")
def _max_pool(flow: Flow, name: str, call: Invocation) -> Value:
    flag = call.get(_INDICES_POSITION, "return_indices")
    is_off = not call.open if flag is None else is_surely_false(flag)
    pooled = torch_function(flow, name, call)
    return pooled if pooled is not None and is_off else derived(call.values)
