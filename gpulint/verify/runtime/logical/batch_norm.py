"""The five kernels of SyncBatchNorm, which torch has for CUDA only."""

import torch
from torch import Tensor

from gpulint.verify.runtime.patching import replace


def _wide(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _all_but_channels(x: Tensor) -> list[int]:
    return [0, *range(2, x.dim())]


def _per_channel(values: Tensor, x: Tensor) -> Tensor:
    return values.view(-1, *[1] * (x.dim() - 2))


def _stats(x: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(_wide(x), _all_but_channels(x), correction=0)
    return mean, (variance + eps).rsqrt()


def _gather_stats(
    x: Tensor,
    means: Tensor,
    invstds: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    momentum: float,
    eps: float,
    counts: Tensor,
) -> tuple[Tensor, Tensor]:
    total = _wide(counts).sum()
    shares = (counts / total).view(-1, 1)
    mean = (means * shares).sum(0)
    variance = ((invstds.pow(-2) - eps + (means - mean).square()) * shares).sum(0).clamp(min=0)
    if running_mean is not None and running_var is not None:
        running_mean.lerp_(mean.to(running_mean.dtype), momentum)
        running_var.lerp_((variance * total / (total - 1)).to(running_var.dtype), momentum)
    return mean, (variance + eps).rsqrt()


def _normalise(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, invstd: Tensor, eps: float
) -> Tensor:
    y = (x - _per_channel(mean, x)) * _per_channel(invstd if weight is None else invstd * weight, x)
    return (y if bias is None else y + _per_channel(bias, x)).to(x.dtype)


def _reduce_gradient(
    grad: Tensor, x: Tensor, mean: Tensor, invstd: Tensor, weight: Tensor | None, *wanted: bool
) -> tuple[Tensor, ...]:
    sum_grad = _wide(grad).sum(_all_but_channels(x))
    sum_centred = (grad * (x - _per_channel(mean, x))).sum(_all_but_channels(x))
    return sum_grad, sum_centred, sum_centred * invstd, sum_grad.clone()


def _input_gradient(
    grad: Tensor,
    x: Tensor,
    mean: Tensor,
    invstd: Tensor,
    weight: Tensor | None,
    sum_grad: Tensor,
    sum_centred: Tensor,
    counts: Tensor,
) -> Tensor:
    total = counts.sum()
    through_variance = (x - _per_channel(mean, x)) * _per_channel(invstd.square() * sum_centred / total, x)
    scale = _per_channel(invstd if weight is None else invstd * weight, x)
    return ((grad - _per_channel(sum_grad / total, x) - through_variance) * scale).to(x.dtype)


def install() -> None:
    replace(
        torch,
        batch_norm_stats=_stats,
        batch_norm_gather_stats_with_counts=_gather_stats,
        batch_norm_elemt=_normalise,
        batch_norm_backward_reduce=_reduce_gradient,
        batch_norm_backward_elemt=_input_gradient,
    )
