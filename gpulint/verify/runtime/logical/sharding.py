"""The parts of DTensor that name a GPU from inside an operation, where the mode is off."""

from contextlib import nullcontext
from typing import Any

import torch

from gpulint.verify.runtime.machine import HAS_CARD
from gpulint.verify.runtime.patching import after_import, replace


class _IndependentDraws:
    """DTensor gives each shard its own offset in CUDA's random stream. Here each rank simply draws from its own."""

    distribute_region_enabled = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def _distribute_region(self, *args: Any, **kwargs: Any) -> Any:
        return nullcontext()


def _fake_operand(spec: Any) -> torch.Tensor:
    """DTensor learns the shape of a result from fake tensors, and a CPU build cannot always fake CUDA."""
    meta = spec.tensor_meta
    return torch.empty_strided(meta.shape, meta.stride, dtype=meta.dtype, device="cpu")


def install() -> None:
    package = "torch.distributed.tensor"
    after_import(f"{package}._random", lambda module: replace(module, OffsetBasedRNGTracker=_IndependentDraws))
    if not HAS_CARD:
        after_import(
            f"{package}._op_schema", lambda module: replace(module, _rebuild_tensor_from_dtensor_meta=_fake_operand)
        )
