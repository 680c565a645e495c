"""Activation checkpointing, against the PyTorch that is installed."""

from pkgutil import resolve_name

import pytest

from gpulint.libraries.torch.checkpointing import CHECKPOINT

torch = pytest.importorskip("torch")


@pytest.mark.filterwarnings("ignore")
def test_a_checkpoint_is_reentrant_unless_told_otherwise():
    checkpoint, x = resolve_name(CHECKPOINT), torch.ones(1, requires_grad=True)
    assert "CheckpointFunction" in checkpoint(torch.sin, x).grad_fn.name()
    assert "CheckpointFunction" not in checkpoint(torch.sin, x, use_reentrant=False).grad_fn.name()
