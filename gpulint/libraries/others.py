"""Libraries of which only a little is known."""

from msgspec.structs import replace

from gpulint.libraries.torch.parallel import DDP
from gpulint.libraries.words import words

APEX_DDP = replace(
    DDP,
    members=DDP.members | words("enable_allreduce disable_allreduce delay_allreduce needs_refresh"),
    syncs_buffers=False,
    needs_every_gradient=False,
    takes_device_ids=False,
)

OTHER_FRAMEWORKS = words(
    "mxnet tvm paddle chainer jax flax tensorflow keras tinygrad megengine jittor oneflow mindspore mlx dspy "
    "openvino optimum onnxruntime"
)
"""Their models look like PyTorch's."""
OTHER_GPU_LIBRARIES = OTHER_FRAMEWORKS | words("cupy dgl warp open3d cv2 faiss")
DEVICE_SELECTORS = words("deepspeed ray horovod submitit")
"""They choose each process's GPU."""
LOOP_OWNERS = words("lightning pytorch_lightning accelerate ignite mmcv mmengine catalyst composer deepspeed")
"""They run the training loop, and tell samplers the epoch."""
MODEL_MOVERS = LOOP_OWNERS | words("transformers trl fastai skorch")
"""They may put a model on a GPU that its program never names."""
BYSTANDERS = words(
    "torch torchvision torchaudio numpy scipy pandas sklearn PIL cv2 matplotlib einops yaml omegaconf tqdm wandb "
    "tensorboard tensorboardX safetensors fire click absl typing_extensions"
)
"""They select no GPU, move or freeze no model and make no rank wait, except by calls that the analysis knows."""
MASK_READERS = words("subprocess multiprocessing vllm ray tensorflow")
"""A mask that is too late for PyTorch still reaches these, or the processes that they start."""
RECORDS = words("munch.Munch easydict.EasyDict types.SimpleNamespace argparse.Namespace addict.Dict")
"""Plain holders whose keyword arguments become attributes."""
CALLBACK_BASES = words("TrainerCallback Callback")
CALLBACK_PACKAGES = words("transformers lightning pytorch_lightning")
"""Their trainers call each callback on every rank."""
TRACKER = "wandb.init"
TRACKER_USERS = frozenset(
    f"wandb.{each}" for each in words("log watch save alert define_metric log_artifact use_artifact config.update")
)
"""These raise in a process that has no run."""
TRACKER_SETTINGS = words("group mode settings id")
TRACKER_VARIABLES = words("WANDB_RUN_GROUP WANDB_MODE WANDB_DISABLED WANDB_RUN_ID")
"""These, like those arguments, can put the ranks' runs together or switch them off."""
FOLDER_READERS = words("from_pretrained load_from_disk load_adapter")
SHARDERS = words(
    "FullyShardedDataParallel FSDP fully_shard parallelize_module distribute_module DTensor ZeroRedundancyOptimizer "
    "deepspeed DeepSpeedPlugin FullyShardedDataParallelPlugin FSDPStrategy fairscale megatron"
)
"""Where a project names one of these, taking a state may need every rank."""
OFTEN_FORKED = words("fairseq detectron2 mmdet mmseg open_clip verl megatron torchtitan")
"""Projects write their own work into these packages."""
OFTEN_COPIED = OFTEN_FORKED | words(
    "transformers diffusers peft trl accelerate timm deepspeed fairscale apex mmcv mmengine vllm lm_eval lmms_eval "
    "vlmeval"
)
"""Projects keep whole copies of these, with examples and tools that they never run."""
