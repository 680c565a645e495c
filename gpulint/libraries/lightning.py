"""Lightning and its Fabric."""

from gpulint.libraries.torch.distributed import RankScope
from gpulint.libraries.words import words

FABRIC = "lightning.Fabric"
TRAINER = "lightning.Trainer"
LIGHTNING_MODULE = "lightning.LightningModule"

STRATEGY = "lightning.Strategy"
PACKAGES = words("lightning pytorch_lightning lightning_fabric")
"""Importing one makes `torch.cuda.is_available()` ask NVML, which does not start CUDA."""

RANKS = {"global_rank": RankScope.GLOBAL, "local_rank": RankScope.LOCAL}
MAIN_TESTS = {"is_global_zero": RankScope.GLOBAL}
MAIN_ONLY_DECORATOR = "lightning.rank_zero_only"
STEP_HOOKS = words("training_step validation_step test_step predict_step")

SAVE_WAITS_SINCE = "2.1"
"""The release in which `Trainer.save_checkpoint` gained its barrier."""
REMOVED_HOOKS = words(
    "on_keyboard_interrupt on_pretrain_routine_start on_pretrain_routine_end on_epoch_start on_epoch_end on_batch_end"
)
"""No release with that barrier calls these."""

LIGHTNING_COLLECTIVES = {
    FABRIC: {
        "barrier": "barrier",
        "all_gather": "all_gather",
        "all_reduce": "all_reduce",
        "broadcast": "broadcast",
        "save": "barrier",
        "load": "barrier",
    },
    TRAINER: {"save_checkpoint": "barrier", "fit": "barrier", "test": "barrier", "validate": "barrier"},
    LIGHTNING_MODULE: {"all_gather": "all_gather"},
    STRATEGY: {
        "barrier": "barrier",
        "all_gather": "all_gather",
        "reduce": "all_reduce",
        "broadcast": "broadcast",
    },
}
"""For each class, its methods that need every rank, and the collective that each performs."""

REMOVED_DEVICE_ARGUMENTS = {"gpus": "gpu", "tpu_cores": "tpu", "ipus": "ipu", "num_processes": "cpu"}
"""`Trainer` arguments that Lightning 2.0 replaced by `devices=` and this accelerator."""
REMOVED_TRAINER_ARGUMENTS = {
    "distributed_backend": ("1.5", "`strategy=`"),
    "auto_select_gpus": ("2.0", "`devices=find_usable_cuda_devices(n)`"),
    "replace_sampler_ddp": ("2.0", "`use_distributed_sampler=`"),
    "amp_backend": ("2.0", "`precision=`"),
}
"""With the release that removed each, and its successor."""
STRATEGY_SUCCESSORS = {
    "dp": "ddp",
    "ddp2": "ddp",
    "ddp_cpu": "ddp",
    "horovod": "ddp",
    "ddp_sharded": "fsdp",
    "ddp_sharded_spawn": "fsdp",
    "ddp_fully_sharded": "fsdp",
    "fsdp_native": "fsdp",
}
"""Strategies that Lightning 2's `Trainer` no longer has."""
STRATEGY_PREFIXES = ("ddp", "dp", "deepspeed", "fsdp", "horovod")
REMOVED_PLUGINS = {
    "lightning.DDPPlugin": "DDPStrategy",
    "lightning.DDPShardedPlugin": "FSDPStrategy",
    "lightning.DeepSpeedPlugin": "DeepSpeedStrategy",
}
