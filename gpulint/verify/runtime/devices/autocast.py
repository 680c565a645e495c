"""CUDA's autocast for tensors that are kept on the CPU."""

from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from gpulint.verify.runtime.patching import Function

# CUDA's autocast runs these in float32. The CPU's leaves them in half precision.
FLOAT32 = {
    *("softmax", "log_softmax", "softmin", "softplus", "layer_norm", "group_norm", "normalize", "cosine_similarity"),
    *("sum", "cumsum", "cumprod", "norm", "logsumexp", "exp", "expm1", "log", "log2", "log10", "log1p"),
    *("pow", "__pow__", "__rpow__", "rsqrt", "reciprocal", "tan", "sinh", "cosh", "acos", "asin", "erfinv"),
}
_HALF = (torch.float16, torch.bfloat16)


def _widened(arguments: Any) -> Any:
    return tree_map_only(torch.Tensor, lambda tensor: tensor.float() if tensor.dtype in _HALF else tensor, arguments)


def run_as_cuda(name: str, func: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if name in FLOAT32 and "out" not in kwargs:
        return func(*_widened(args), **_widened(kwargs))
    enabled, dtype = torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu")
    torch.set_autocast_enabled("cpu", True)
    torch.set_autocast_dtype("cpu", torch.get_autocast_dtype("cuda"))
    try:
        return func(*args, **kwargs)
    except RuntimeError:
        if name.endswith("_"):
            raise
        # The CPU casts for fewer operations than CUDA does, recurrent layers among them.
        torch.set_autocast_enabled("cpu", False)
        return func(*_widened(args), **_widened(kwargs))
    finally:
        torch.set_autocast_enabled("cpu", enabled)
        torch.set_autocast_dtype("cpu", dtype)
