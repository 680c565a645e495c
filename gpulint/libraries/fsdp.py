"""PyTorch's sharding: FSDP1's wrapper, FSDP2, tensor parallelism and distributed checkpoints."""

from msgspec.structs import replace

from gpulint.libraries.strategy import Strategy
from gpulint.libraries.torch.layers import MODULE_API
from gpulint.libraries.words import words

PACKAGE = "torch.distributed."

WRAPPER = PACKAGE + "FullyShardedDataParallel"
WRAPPER_ARGUMENTS = {"sharding_strategy": 2, "use_orig_params": 13}
WRAP_POLICY = "auto_wrap_policy"
"""With it, layers get wrappers of their own, which take part in the `state_dict` of the model around them."""
GATHERER = "summon_full_params"
COLLECTIVE_METHODS = words(
    "state_dict clip_grad_norm_ summon_full_params optim_state_dict full_optim_state_dict sharded_optim_state_dict "
    "scatter_full_optim_state_dict"
)
STATE_TYPE_SETTERS = words("state_dict_type set_state_dict_type")
PARTIAL_STATE_TYPES = words("SHARDED_STATE_DICT LOCAL_STATE_DICT")
FSDP = Strategy(
    name="FullyShardedDataParallel",
    members=MODULE_API | COLLECTIVE_METHODS | STATE_TYPE_SETTERS | {"module", "no_sync"},
    holds_shard=True,
    collective_methods=COLLECTIVE_METHODS,
    forwards_attributes=True,
)
NO_SHARD = replace(FSDP, holds_shard=False, collective_methods=frozenset())
"""Every rank keeps all weights, and only the backward pass communicates."""
REPLICATING = words("HYBRID_SHARD _HYBRID_SHARD_ZERO2 NO_SHARD replicate dp_replicate")
"""Strategies and the usual names of a mesh dimension under which several ranks hold the same weights."""
OFFLOAD_SWITCHES = words("offload_to_cpu cpu_offload")
"""Arguments that make a gathered `state_dict` hold CPU tensors."""
CLIPPERS = words("clip_grad_norm_ clip_grad_norm", "torch.nn.utils.")

FSDP2 = Strategy(name="fully_shard", members=MODULE_API, holds_shard=True, hooks_model=True, forwards_attributes=True)
FSDP2_SETTINGS = words(
    "reshard set_requires_gradient_sync set_requires_all_reduce set_reshard_after_backward set_is_last_backward "
    "set_reshard_after_forward set_gradient_divide_factor set_reduce_scatter_divide_factor set_all_reduce_hook "
    "set_modules_to_forward_prefetch set_modules_to_backward_prefetch set_force_sum_reduction_for_comms"
)
"""Methods that `fully_shard` adds, and that one rank may call alone."""

TENSOR_PARALLEL = replace(FSDP2, name="parallelize_module", shares_batch=True)
PARALLEL_STYLES = words(
    "ColwiseParallel RowwiseParallel SequenceParallel PrepareModuleInput PrepareModuleOutput PrepareModuleInputOutput",
    PACKAGE,
)
IN_PLACE = {PACKAGE + each.name: each for each in (FSDP2, TENSOR_PARALLEL)}
MESH = PACKAGE + "DeviceMesh"

STATE_GETTERS = words("get_state_dict get_model_state_dict get_optimizer_state_dict", PACKAGE)
STATE_SETTERS = words("set_state_dict set_model_state_dict set_optimizer_state_dict", PACKAGE)
STATE_OPTIONS = PACKAGE + "StateDictOptions"
CHECKPOINTERS = words("save async_save load save_state_dict load_state_dict", PACKAGE)
"""Those of `torch.distributed.checkpoint`. The last two are deprecated."""
