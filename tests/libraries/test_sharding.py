"""Our tables, against PyTorch's sharding and DeepSpeed where they are installed."""

from inspect import signature

import pytest

from gpulint.libraries import deepspeed, fsdp
from gpulint.libraries.names import last_part


def positions(function):
    return {name: position for position, name in enumerate(signature(function).parameters)}


def test_fsdp1s_members_and_arguments():
    real = pytest.importorskip("torch.distributed.fsdp")
    assert set(dir(real.FullyShardedDataParallel)) >= fsdp.COLLECTIVE_METHODS | fsdp.STATE_TYPE_SETTERS
    assert fsdp.WRAPPER_ARGUMENTS.items() <= positions(real.FullyShardedDataParallel).items()
    assert set(real.StateDictType.__members__) == {*fsdp.PARTIAL_STATE_TYPES, "FULL_STATE_DICT"}


def test_fsdp2s_methods_and_the_parallel_styles():
    pytest.importorskip("torch", minversion="2.9")
    assert set(dir(pytest.importorskip("torch.distributed.fsdp").FSDPModule)) >= fsdp.FSDP2_SETTINGS
    parallel = pytest.importorskip("torch.distributed.tensor.parallel")
    assert set(map(last_part, fsdp.PARALLEL_STYLES)) <= set(dir(parallel))


def test_the_functions_of_distributed_checkpoints():
    real = pytest.importorskip("torch.distributed.checkpoint")
    assert all("process_group" in positions(getattr(real, last_part(name))) for name in fsdp.CHECKPOINTERS)
    states = pytest.importorskip("torch.distributed.checkpoint.state_dict")
    for name in fsdp.STATE_GETTERS | fsdp.STATE_SETTERS:
        assert "options" in positions(getattr(states, last_part(name)))
    assert positions(states.StateDictOptions)["full_state_dict"] == 0


def test_deepspeeds_engine():
    real = pytest.importorskip("deepspeed")
    assert deepspeed.INITIALIZE_ARGUMENTS.items() <= positions(real.initialize).items()
    assert set(dir(real.DeepSpeedEngine)) >= deepspeed.ZERO_3.collective_methods | {"backward", "step", "no_sync"}
    assert positions(real.zero.GatheredParameters)["enabled"] == 3
