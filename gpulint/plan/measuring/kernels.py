"""What CUDA's own kernels allocate, where the meta device would take another path. Measured on an H200."""

from typing import Any

import torch
from torch.nn import functional

_RNN_KEEPS = {"lstm": 5, "gru": 6, "rnn_tanh": 1, "rnn_relu": 1}
"""Times the size of its output, for each layer and direction, beside that output."""
_RNN_WORKSPACE, _RNN_BUFFERS = 5, 14 * 2**20
RECURRENT = frozenset(_RNN_KEEPS)


def _bytes(count: int) -> torch.Tensor:
    return torch.empty(count, dtype=torch.uint8, device="meta")


class _Attention(torch.autograd.Function):
    """Flash and memory-efficient attention never hold the matrix of scores."""

    @staticmethod
    def forward(ctx: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: Any) -> torch.Tensor:
        *lead, heads, length, _ = query.shape
        output = query.new_empty(*lead, length, heads, value.size(-1)).transpose(-2, -3)
        ctx.save_for_backward(query, key, value, mask, output, query.new_empty(query.shape[:-1], dtype=torch.float32))
        return output

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> Any:
        query, key, value, mask = ctx.saved_tensors[:4]
        _accumulator = _bytes(4 * query.numel())
        grads = [each.new_empty(each.transpose(1, 2).shape).transpose(1, 2) for each in (query, key, value)]
        if not ctx.needs_input_grad[3]:
            return *grads, None
        return *grads, query.new_empty(*query.shape[:-1], key.size(-2)).sum_to_size(mask.shape)  # a learned bias


def attention(query: Any, key: Any, value: Any, attn_mask: Any = None, *args: Any, **kwargs: Any) -> Any:
    is_grouped_float32 = query.size(-3) != key.size(-3) and query.itemsize > 2 if query.dim() == 4 else False
    if query.dim() != 4 or query.dtype == torch.float64 or is_grouped_float32:
        return functional.scaled_dot_product_attention(query, key, value, attn_mask, *args, **kwargs)
    if attn_mask is not None and attn_mask.stride(-1) != 1:  # no fused kernel takes that
        return functional.scaled_dot_product_attention(query, key, value, attn_mask, *args, **kwargs)
    mask = attn_mask.to(query.dtype) if attn_mask is not None else None
    return _Attention.apply(query, key, value, mask)  # type: ignore[no-untyped-call]


def dropout(input: torch.Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> torch.Tensor:
    """The fused kernel keeps a mask of one byte for each element."""
    if not training or p in (0, 1) or inplace:
        return functional.dropout(input, p, training, inplace)
    return torch.native_dropout(input, p, True)[0]


class _Recurrent(torch.autograd.Function):
    """cuDNN keeps every gate for the backward pass, and works on a copy of the weights."""

    @staticmethod
    def forward(ctx: Any, keeps: int, layers: int, states: int, x: torch.Tensor, *others: torch.Tensor) -> Any:
        directions = others[0].size(0) // layers
        output = x.new_empty(*x.shape[:-1], directions * others[0].size(-1))
        gates = x[..., 0].numel() * directions * others[states - 1].size(-1) * x.itemsize
        weights = sum(each.nbytes for each in others[states:])
        ctx.workspace = weights + _RNN_WORKSPACE * gates + directions * (x.nbytes + layers * min(_RNN_BUFFERS, gates))
        ctx.save_for_backward(x, *others, output, _bytes(gates * (layers * (keeps + 1) - 1)))
        finals = [torch.empty_like(each) for each in others[:states]]
        _bytes(ctx.workspace)
        return output, *finals

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> Any:
        _workspace = _bytes(ctx.workspace)
        return None, None, None, *map(torch.empty_like, ctx.saved_tensors[:-2])


def recurrent(name: str, *args: Any) -> Any:
    x, *rest = args
    is_packed = not isinstance(rest[2], bool)
    state, weights, _, layers = rest[is_packed : is_packed + 4]
    states = list(state) if isinstance(state, list | tuple) else [state]
    return _Recurrent.apply(_RNN_KEEPS[name], layers, len(states), x, *states, *weights)  # type: ignore[no-untyped-call]


def convolution_workspace(x: torch.Tensor, weight: torch.Tensor, output: torch.Tensor, groups: int) -> int:
    """cuDNN copies all three to channels-last, but for pointwise and grouped kernels."""
    is_direct = groups > 1 or weight[0, 0].numel() == 1 or (x.stride(1) == 1 and x.size(1) > 1)
    return 0 if is_direct else x.nbytes + weight.nbytes + output.nbytes
