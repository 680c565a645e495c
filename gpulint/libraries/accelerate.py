"""Hugging Face's Accelerate."""

from enum import Enum, auto

from msgspec.structs import replace

from gpulint.libraries.strategy import Strategy
from gpulint.libraries.torch.distributed import RankScope
from gpulint.libraries.torch.layers import MODULE_API
from gpulint.libraries.torch.parallel import DDP
from gpulint.libraries.words import words

CONFIGURED_PACKAGES = words("accelerate transformers trl")
"""A file of Accelerate's settings reaches the programs that use these."""

ACCELERATOR = "accelerate.Accelerator"
OFFLOADERS = words(
    "cpu_offload cpu_offload_with_hook disk_offload dispatch_model load_checkpoint_and_dispatch add_hook_to_module "
    "attach_align_device_hook attach_align_device_hook_on_blocks attach_execution_device_hook"
)
"""They give layers hooks that bring weights and inputs together."""
STATES = words("Accelerator PartialState AcceleratorState", "accelerate.")
PREPARERS = words("prepare prepare_model prepare_data_loader")

PREPARED_DDP = replace(DDP, syncs_buffers=False, takes_device_ids=False, by_framework=True)
"""What `prepare` returns by default. A handler may turn off the broadcast of buffers."""
PREPARED_PERHAPS_DDP = replace(PREPARED_DDP, prefixes_keys=False)
"""In a program that is launched alone, or whose project offers FSDP, the keys may have no prefix."""
PREPARED_SHARDS = Strategy(
    name="FSDP or DeepSpeed", members=MODULE_API | {"module"}, forwards_attributes=True, by_framework=True
)
"""What it returns under a plugin. Whether `forward` gathers depends on the plugin's stage."""
SHARDING_PLUGINS = words("fsdp_plugin deepspeed_plugin deepspeed_plugins megatron_lm_plugin")
SHARDING_VARIABLES = words("FSDP DEEPSPEED MEGATRON_LM", "ACCELERATE_USE_")

ACCELERATOR_COLLECTIVES = {
    "wait_for_everyone": "barrier",
    "gather": "all_gather",
    "gather_for_metrics": "all_gather",
    "pad_across_processes": "all_gather",
    "reduce": "all_reduce",
    "check_trigger": "all_reduce",
}
"""The accelerator's methods that need every rank, and the collective that each performs."""
COLLECTIVE_FUNCTIONS = {
    "accelerate.gather": "all_gather",
    "accelerate.gather_object": "all_gather_object",
    "accelerate.broadcast": "broadcast",
    "accelerate.broadcast_object_list": "broadcast_object_list",
    "accelerate.reduce": "all_reduce",
    "accelerate.wait_for_everyone": "barrier",
}
NOT_DISTRIBUTED = ".DistributedType.NO"
"""The end of its name, since several modules export it."""
STATE_METHODS = words("save_state load_state unwrap_model wait_for_everyone")
"""The accelerator's own, which neither a model nor its wrapper has."""
SEVERAL_RANK_MEMBERS = words(
    "gather_for_metrics gather_object pad_across_processes wait_for_everyone num_processes process_index "
    "is_main_process main_process_first split_between_processes unwrap_model DistributedDataParallelKwargs"
)
"""A program for one GPU has no use for them."""
DEEPSPEED_STAND_INS = words("DummyOptim DummyScheduler", "accelerate.")
"""They hold the place of what DeepSpeed's settings define, and work under no other strategy."""
TENSOR_GATHERERS = words("gather gather_for_metrics reduce")
RANKS = {"process_index": RankScope.GLOBAL, "local_process_index": RankScope.LOCAL}
MAIN_TESTS = {"is_main_process": RankScope.GLOBAL, "is_local_main_process": RankScope.LOCAL}

DEEPSPEED_PLUGIN = "accelerate.DeepSpeedPlugin"
FSDP_PLUGIN = "accelerate.FullyShardedDataParallelPlugin"
PROJECT_CONFIGURATION = "accelerate.ProjectConfiguration"
GOES_FIRST = words("main_process_first local_main_process_first")
"""Blocks that the other ranks enter once the main process has left. `TrainingArguments` has the first too."""
STEPS_ONCE = words("split_batches step_scheduler_with_optimizer")
"""The settings under which a prepared scheduler does not step once for each process."""
BYPASS_DEVICE_MAP = "ACCELERATE_BYPASS_DEVICE_MAP"


class Sharded(Enum):
    """Under which set-ups a call needs every rank."""

    ANYTHING = auto()
    """FSDP, or any stage of DeepSpeed's."""
    WEIGHTS = auto()
    """FSDP or ZeRO-3."""
    BY_FSDP = auto()


COLLECTIVE_IF_SHARDED = {
    "save_state": Sharded.ANYTHING,
    "load_state": Sharded.ANYTHING,
    "get_state_dict": Sharded.WEIGHTS,
    "save_model": Sharded.WEIGHTS,
    "clip_grad_norm_": Sharded.BY_FSDP,
}
SHUFFLE_SETTINGS = words("use_seedable_sampler rng_types")
"""With these, a prepared loader may shuffle without asking the other ranks."""
SAVE_WAITS_SINCE = "0.22"
"""The release in which `save_state` gained a barrier for checkpoints that it numbers itself."""
STEP_TESTS = words("sync_gradients optimizer_step_was_skipped")
"""The accelerator's attributes that tell of the current step, and not of how the job runs."""

ONE_PROCESS_DECORATORS = words("on_process on_local_process on_last_process")
