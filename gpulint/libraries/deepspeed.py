"""DeepSpeed."""

from msgspec.structs import replace

from gpulint.libraries.strategy import Strategy
from gpulint.libraries.torch.distributed import RankScope
from gpulint.libraries.torch.layers import MODULE_API
from gpulint.libraries.words import words

GROUP_STARTERS = words("deepspeed.init_distributed torch.distributed.init_distributed")
"""The second is `deepspeed.comm`'s, which mirrors `torch.distributed`. Both also select the GPU."""

INITIALIZE = "deepspeed.initialize"
INITIALIZE_ARGUMENTS = {"model": 1, "training_data": 4, "mpu": 7, "config": 10, "mesh_param": 11, "config_params": 12}
MODEL_PARALLEL_KEYS = words("tensor_parallel sequence_parallel_size pipeline")
"""With these in the configuration, several ranks work on one batch."""
GATHERER = "deepspeed.zero.GatheredParameters"
PARTITIONER = "deepspeed.zero.Init"

RANKS = {"global_rank": RankScope.GLOBAL, "local_rank": RankScope.LOCAL}
_GATHERING = words("save_16bit_model save_fp16_model _zero3_consolidated_16bit_state_dict")
CHECKPOINT_METHODS = words("save_checkpoint load_checkpoint save_16bit_model")
PIPELINE_PASSES = words("train_batch eval_batch")
"""They return the loss averaged over all ranks."""
ENGINE = Strategy(
    name="DeepSpeedEngine",
    members=MODULE_API | _GATHERING | words("module backward step save_checkpoint load_checkpoint no_sync"),
    hooks_model=True,
    collective_methods=words("save_checkpoint"),
    forwards_attributes=True,
    prefixes_keys=True,
)
"""What holds at every ZeRO stage."""
_SHARDED_OPTIMIZER = replace(ENGINE, collective_methods=ENGINE.collective_methods | {"load_checkpoint"})
ZERO_3 = replace(ENGINE, holds_shard=True, collective_methods=_SHARDED_OPTIMIZER.collective_methods | _GATHERING)
STAGES = {0: replace(ENGINE), 1: _SHARDED_OPTIMIZER, 2: _SHARDED_OPTIMIZER, 3: ZERO_3}
