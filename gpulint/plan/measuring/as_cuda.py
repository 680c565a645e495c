"""Has the meta device stand in for the GPU: its name, its autocast and its fused kernels."""

import types
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from gpulint.libraries.words import words
from gpulint.plan.measuring import kernels
from gpulint.plan.measuring.values import to_meta
from gpulint.verify.runtime.devices.autocast import FLOAT32

_LOWERED = (
    words("linear bilinear matmul __matmul__ __rmatmul__ mm bmm mv addmm baddbmm addbmm einsum prelu")
    | words("conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d scaled_dot_product_attention")
    | words("lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell")
    | kernels.RECURRENT
)
_RAISED = FLOAT32 | words(
    "square cross_entropy nll_loss mse_loss l1_loss smooth_l1_loss huber_loss kl_div binary_cross_entropy_with_logits "
    "interpolate cdist rms_norm"
)
_FACTORIES = words("empty zeros ones full rand randn randint arange linspace eye empty_strided randperm")
_LARGEST_REAL = 2**16
_ATTENTION = functional.multi_head_attention_forward
_OPEN_ATTENTION = types.FunctionType(
    _ATTENTION.__code__,
    {**_ATTENTION.__globals__, "has_torch_function": lambda _: False},
    None,
    _ATTENTION.__defaults__,
)
"""A mode does not see the calls inside a function that has asked it first."""


def _is_gpu(value: object) -> bool:
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


def _moved_to(device: str, func: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
    name = getattr(func, "__name__", "")
    if name == "cuda":
        return torch.Tensor.to, (args[0], device), {}
    if name == "to" and len(args) > 1 and (_is_gpu(args[1]) or type(args[1]) is int):
        args = (args[0], device, *args[2:])
    is_named = _is_gpu(kwargs.get("device")) or type(kwargs.get("device")) is int
    return func, args, kwargs | {"device": device} if is_named else kwargs


class Building(TorchFunctionMode):
    """Large tensors get no memory. Small ones are real, since constructors read them."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        is_meta = any(isinstance(each, torch.Tensor) and each.is_meta for each in tree_leaves((args, kwargs)))
        func, args, kwargs = _moved_to("meta" if is_meta else "cpu", func, args, kwargs)
        if name in _FACTORIES and "generator" not in kwargs:
            empty = func(*args, **kwargs | {"device": "meta"})
            if empty.numel() > _LARGEST_REAL and (empty.is_floating_point() or empty.numel() > 16 * _LARGEST_REAL):
                return empty
        if is_meta and name in ("cpu", "copy_", "__setitem__", "__set__") and (name == "cpu" or not args[0].is_meta):
            return args[0] if name != "__set__" else None
        if is_meta and not name.startswith("_has") and name != "__get__":
            args, kwargs = tree_map_only(
                torch.Tensor, lambda each: each if each.is_meta else to_meta(each), (args, kwargs)
            )
        return func(*args, **kwargs)


class Running(TorchFunctionMode):
    def __init__(self, on_device_read: Callable[[torch.Tensor], None]) -> None:
        self._on_device_read = on_device_read
        self.casts: dict[int, torch.Tensor] = {}
        """Autocast converts each weight once."""
        self.has_sparse_gradients = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None) -> Any:
        name = getattr(func, "__name__", "")
        func, args, kwargs = _moved_to("meta", func, args, kwargs or {})
        if name == "__get__" and getattr(func.__self__, "__name__", "") == "device":
            self._on_device_read(args[0])
        if name in ("tolist", "numpy") and args[0].is_meta:
            args = (args[0].detach().cpu(), *args[1:])
        if func is _ATTENTION:
            with self:
                return _OPEN_ATTENTION(*args, **kwargs)
        if torch.is_autocast_enabled("cuda") and (name in _LOWERED or name in _RAISED):
            dtype = torch.get_autocast_dtype("cuda") if name in _LOWERED else torch.float32
            args, kwargs = tree_map(lambda each: self._cast(each, dtype), (args, kwargs))
        if name == "scaled_dot_product_attention":
            return kernels.attention(*args, **kwargs)
        if func in (functional.embedding, functional.embedding_bag) and kwargs.get("sparse"):
            self.has_sparse_gradients, kwargs = True, kwargs | {"sparse": False}  # the meta device has none
        if func is functional.dropout:
            return kernels.dropout(*args, **kwargs)
        return kernels.recurrent(name, *args) if name in kernels.RECURRENT else func(*args, **kwargs)

    def _cast(self, value: Any, dtype: torch.dtype) -> Any:
        if not (isinstance(value, torch.Tensor) and value.is_meta and value.is_floating_point()) or value.itemsize > 4:
            return value
        if not (isinstance(value, torch.nn.Parameter) and value.requires_grad and dtype.itemsize == 2):
            return value.to(dtype)
        if id(value) not in self.casts:
            self.casts[id(value)] = value.to(dtype)
        return self.casts[id(value)]


@contextmanager
def autocasting(dtype: torch.dtype | None) -> Iterator[None]:
    """Models ask about autocast by their tensors' device type, and the meta device has none."""

    def as_cuda(function: Any, position: int) -> Any:
        def renamed(*args: Any, **kwargs: Any) -> Any:
            args = tuple("cuda" if index == position and each == "meta" else each for index, each in enumerate(args))
            return function(*args, **kwargs | ({"device_type": "cuda"} if kwargs.get("device_type") == "meta" else {}))

        return renamed

    with ExitStack() as stack:
        stack.enter_context(patch.object(torch.autocast, "__init__", as_cuda(torch.autocast.__init__, 1)))
        for name in ("is_autocast_enabled", "get_autocast_dtype"):
            stack.enter_context(patch.object(torch, name, as_cuda(getattr(torch, name), 0)))
        stack.callback(torch.set_autocast_enabled, "cuda", torch.is_autocast_enabled("cuda"))
        stack.callback(torch.set_autocast_dtype, "cuda", torch.get_autocast_dtype("cuda"))
        torch.set_autocast_enabled("cuda", dtype is not None)
        torch.set_autocast_dtype("cuda", dtype or torch.float16)
        yield
