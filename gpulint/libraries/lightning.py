"""Lightning and its Fabric."""

from msgspec.structs import replace

from gpulint.libraries.accelerate import PREPARED_DDP
from gpulint.libraries.torch.distributed import RankScope
from gpulint.libraries.words import words

FABRIC = "lightning.Fabric"
TRAINER = "lightning.Trainer"
LIGHTNING_MODULE = "lightning.LightningModule"

STRATEGY = "lightning.Strategy"
FSDP_STRATEGY = "FSDPStrategy"
PACKAGES = words("lightning pytorch_lightning lightning_fabric")
"""Importing one makes `torch.cuda.is_available()` ask NVML, which does not start CUDA."""

PLAIN_DDP = words("auto ddp ddp_spawn ddp_fork ddp_notebook")
"""The strategies that mean DDP with its default arguments, given several devices."""
FABRIC_DDP = replace(PREPARED_DDP, forwards_attributes=True, prefixes_keys=False)
"""What `Fabric.setup` returns under them."""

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

REMOVED_DEVICE_ARGUMENTS = {"gpus": "gpu", "tpu_cores": "tpu", "num_processes": "cpu"}
"""`Trainer` arguments that Lightning 2.0 replaced by `devices=` and this accelerator."""
RENAMED_ARGUMENTS = {"replace_sampler_ddp": "use_distributed_sampler"}
ARGUMENTS_WITHOUT_EQUIVALENT = {
    "auto_select_gpus": "`devices=find_usable_cuda_devices(n)` picks GPUs that are free",
    "amp_backend": '`precision="16-mixed"` uses the mixed precision of PyTorch itself',
    "amp_level": '`precision="16-mixed"` uses the mixed precision of PyTorch itself',
    "ipus": "Lightning no longer has an IPU accelerator",
}
"""Also removed in 2.0, each with what to know about it."""
OTHER_REMOVED_ARGUMENTS = words(
    "auto_lr_find auto_scale_batch_size checkpoint_callback flush_logs_every_n_steps log_gpu_memory "
    "move_metrics_to_cpu multiple_trainloader_mode prepare_data_per_node process_position progress_bar_refresh_rate "
    "reload_dataloaders_every_epoch resume_from_checkpoint stochastic_weight_avg terminate_on_nan track_grad_norm "
    "truncated_bptt_steps weights_save_path weights_summary"
)
"""They do not concern GPUs, but a call that keeps one still fails."""
ONCE_NONE_BY_DEFAULT = words("accelerator devices strategy")
"""Lightning 2 takes "auto" for these, and rejects None."""
ONCE_TOOK_STRATEGY = {"distributed_backend": "1.5", "accelerator": "1.7", "plugins": "1.7"}
"""With the release in which each stopped."""

ACCELERATORS = words("auto cpu cuda gpu mps tpu")
_DDP_STARTS = ("ddp", "ddp_spawn", "ddp_fork", "ddp_notebook")
KEPT_STRATEGIES = words(
    "deepspeed deepspeed_stage_1 deepspeed_stage_2 deepspeed_stage_2_offload deepspeed_stage_3 "
    "deepspeed_stage_3_offload deepspeed_stage_3_offload_nvme fsdp fsdp_cpu_offload"
) | {f"{start}_find_unused_parameters_{flag}" for start in _DDP_STARTS for flag in ("true", "false")}
"""Lightning 2 takes these names as they are."""
CHANGED_STRATEGIES = {start: f"{start}_find_unused_parameters_true" for start in _DDP_STARTS}
"""These looked for unused parameters in Lightning 1, and no longer do. With the name that still does."""
NEED_GPUS = ("fsdp", "deepspeed")
"""The beginnings of the names of strategies that cannot run on the CPU."""
CPU_STRATEGY = "ddp_cpu"
RENAMED_STRATEGIES = {
    CPU_STRATEGY: CHANGED_STRATEGIES["ddp_spawn"],
    "fsdp_native": "fsdp",
    "fsdp_native_full_shard_offload": "fsdp_cpu_offload",
}
DROPPED_STRATEGIES = {
    **dict.fromkeys(("dp", "ddp2", "horovod", "bagua"), CHANGED_STRATEGIES["ddp"]),
    **dict.fromkeys(("ddp_sharded", "ddp_sharded_spawn", "ddp_fully_sharded", "colossalai"), "fsdp"),
    "ddp_sharded_find_unused_parameters_false": "fsdp",
    "ddp_sharded_spawn_find_unused_parameters_false": "fsdp",
}
"""With the nearest that is left, which treats the batch or the weights differently."""
STRATEGY_SUCCESSORS = {
    **{name: name for name in KEPT_STRATEGIES},
    **CHANGED_STRATEGIES,
    **RENAMED_STRATEGIES,
    **DROPPED_STRATEGIES,
}
REMOVED_PLUGINS = {
    "lightning.DDPPlugin": "DDPStrategy",
    "lightning.DDPShardedPlugin": "FSDPStrategy",
    "lightning.DeepSpeedPlugin": "DeepSpeedStrategy",
}
DATA_MODULE = "lightning.LightningDataModule"
PREPARE_DATA = "prepare_data"
HOOKS_OF_EVERY_RANK = STEP_HOOKS | words(
    "setup configure_optimizers train_dataloader val_dataloader test_dataloader predict_dataloader"
)
VALIDATION_STEP = "validation_step"
