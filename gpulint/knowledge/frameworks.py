"""Lightning, Fabric and Accelerate."""

from gpulint.knowledge.words import words

ACCELERATOR = "accelerate.Accelerator"
ACCELERATE_STATES = words("Accelerator PartialState AcceleratorState", "accelerate.")
FABRIC = "lightning.Fabric"
TRAINER = "lightning.Trainer"
LIGHTNING_MODULE = "lightning.LightningModule"

STEP_HOOKS = words("training_step validation_step test_step predict_step")

COLLECTIVE_METHODS = {
    ACCELERATOR: {
        "wait_for_everyone": "barrier",
        "gather": "all_gather",
        "gather_for_metrics": "all_gather",
        "pad_across_processes": "all_gather",
        "reduce": "all_reduce",
        "check_trigger": "all_reduce",
    },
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
    "lightning.Strategy": {
        "barrier": "barrier",
        "all_gather": "all_gather",
        "reduce": "all_reduce",
        "broadcast": "broadcast",
    },
}
"""For each class, its methods that need every rank, and the collective that each performs."""
COLLECTIVE_FUNCTIONS = {
    "accelerate.gather": "all_gather",
    "accelerate.gather_object": "all_gather_object",
    "accelerate.broadcast": "broadcast",
    "accelerate.broadcast_object_list": "broadcast_object_list",
    "accelerate.reduce": "all_reduce",
    "accelerate.wait_for_everyone": "barrier",
}
TENSOR_GATHERERS = words("gather gather_for_metrics reduce")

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


OTHER_FRAMEWORKS = words(
    "mxnet tvm paddle chainer jax flax tensorflow keras tinygrad megengine jittor oneflow mindspore mlx dspy "
    "openvino optimum onnxruntime"
)
