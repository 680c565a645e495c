"""What we say of gradients and their averaging, against PyTorch and Fabric where they are installed."""

from inspect import getsource

import pytest

from gpulint.libraries import lightning
from gpulint.libraries.torch import gradients


def test_the_tensor_methods_and_switches():
    torch, fsdp = pytest.importorskip("torch"), pytest.importorskip("torch.distributed.fsdp")
    assert set(dir(torch.Tensor)) >= gradients.WITHOUT_GRADIENT | gradients.OVERWRITERS
    assert gradients.SYNC_FIELD in getsource(torch.nn.parallel.DistributedDataParallel.no_sync)
    assert hasattr(fsdp.FSDPModule, gradients.SYNC_METHOD)


def test_fabrics_names_for_plain_ddp():
    strategies = pytest.importorskip("lightning_fabric.strategies")
    for name in lightning.PLAIN_DDP - {"auto"}:
        assert strategies.STRATEGY_REGISTRY[name]["strategy"] is strategies.DDPStrategy
