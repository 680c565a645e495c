"""PyTorch's FullyShardedDataParallel."""

from gpulint.libraries.strategy import Strategy
from gpulint.libraries.torch.layers import MODULE_API
from gpulint.libraries.words import words

WRAPPER = "torch.distributed.FullyShardedDataParallel"
COLLECTIVE_METHODS = words(
    "state_dict clip_grad_norm_ summon_full_params optim_state_dict full_optim_state_dict sharded_optim_state_dict"
)
FSDP = Strategy(
    name="FullyShardedDataParallel",
    members=MODULE_API | COLLECTIVE_METHODS | {"module", "no_sync"},
    holds_shard=True,
    collective_methods=COLLECTIVE_METHODS,
    forwards_attributes=True,
)
OFFLOAD_SWITCHES = words("offload_to_cpu cpu_offload")
"""Arguments that make a gathered `state_dict` hold CPU tensors."""
DISTRIBUTED_CHECKPOINTING = words("get_state_dict get_model_state_dict get_optimizer_state_dict", "torch.distributed.")
