"""What names usually mean. The analysis falls back on these only where it cannot follow a value."""

import re

from gpulint.knowledge.distributed import Scope
from gpulint.knowledge.words import words

RANK_NAMES = {
    **dict.fromkeys(words("local_rank local_process_index get_local_rank localrank"), Scope.LOCAL),
    **dict.fromkeys(words("global_rank world_rank process_index get_global_rank get_world_rank"), Scope.GLOBAL),
    **dict.fromkeys(words("rank get_rank ddp_rank dist_rank distributed_rank proc_rank"), Scope.UNKNOWN),
}
MAIN_PROCESS_TEST = re.compile(
    r"(is_)?(world_|global_|local_)?(main|master|root|primary|chief)_(process|proc|rank|worker)"
    r"|is_(world_|global_|local_)?(main|master|primary|chief|process_zero|rank_?(0|zero)|zero)"
)
MAIN_ONLY_DECORATOR = re.compile(r"(rank_?(zero|0)|master|main|main_process)_only|on_(local_)?main_process|only_.*main")
MULTI_GPU_FLAG = re.compile(
    r"(is_|use_|using_|with_)?(distributed|ddp|dist|multi_?gpus?|cuda|data_?parallel)(_training|_available|_enabled)?"
    r"|use_gpu|is_dist_avail_and_initialized|is_(dist_)?initialized|multiprocessing_distributed"
)
GPU_COUNTS = words("world_size get_world_size num_processes n_gpu n_gpus num_gpus ngpu ngpus ngpus_per_node")
OPTION_HOLDERS = words("args opt opts options cfg config conf flags hparams params")

RANK_WORDS = re.compile(r"rank|master|main|primary|chief|zero|leader|root|should_(save|log)|gpu|process|proc_id", re.I)
"""A condition with one of these may single out a rank."""
PARALLEL_WORDS = re.compile(
    r"distrib|parallel|ddp|fsdp|deepspeed|\bdp|gpu|cuda|multi|world|rank|device|module|wrap|dist\b", re.I
)
"""A condition with one of these may tell whether a model is wrapped."""
PHASE_WORDS = re.compile(r"train|eval|test|infer|phase|mode\b", re.I)
"""A condition with one of these tends to have one answer in each script."""
OTHER_STRATEGY = re.compile(r"fsdp|deepspeed|xla|tpu|sagemaker", re.I)
TYPE_TESTS = re.compile(r"hasattr|isinstance|type\(|__class__")
SYNCING_CALL = re.compile(
    r"barrier|broadcast|bcast|gather|reduce|sync|scatter|wait_for|recv|average(?!_param)|all_?mean", re.I
)
PER_RANK_DATA = re.compile(r"shard|partition|split_by|rank|distributed|stream|webdataset|iterable", re.I)

MODEL_NAME = re.compile(r"(^|_)(model|net|network|unet|generator|discriminator|encoder|decoder|transformer|vae)$", re.I)
NOT_A_MODEL = re.compile(r"^$|opt|sched|load|dl$|dl_|data|iter|scaler|batch|obj|arg|item|ds$", re.I)
NOT_A_TENSOR = re.compile(
    r"^(n|k|i|j|h|w|b|t|p|dim|axis|eps|args|opt|cfg|config|self|cls|ctx|device|dtype|mode|name|path|epoch|step)$"
    r"|^(num|n|max|min|use|is)_|(size|shape|len|length|dim|count|flag|rate|scale|factor|list|dict|steps?)$",
    re.I,
)
NUMBER_NAME = re.compile(
    r"alpha|beta|gamma|sigma|lam|tau|temp|strength|ratio|weight|prob|value|amount|level|time|margin|thresh|lr$", re.I
)
TENSOR_NAME = re.compile(
    r"^[xyzqv](_?\w|\d*)$|inp|out|im(g|age)|feat|hidden|emb|token|logit|pred|tensor|src|query|audio|data|batch$", re.I
)
REPARAMETRIZES = re.compile(r"(spectral_norm|weight_norm|prune\.\w+|quantize_dynamic)\(")
"""These leave a layer's `weight` behind when the model moves, or make it a method."""
HOST_SIDE = re.compile(
    r"(^|_)(lens?|lengths?|sizes?|shapes?|idx|idxs|inds?|index|indexes|indices|counts?|offsets?|splits?|thw|cpu)($|_)"
    r"|seqlen|[xyi]lens",
    re.I,
)
"""Tensors that are often kept on the CPU on purpose."""
DATA_PIPELINE = re.compile(
    r"transform(?!er)|augment|dataset|preprocess|collat|(^|/)data/|feature_?extract|processing", re.I
)
EVALUATION = re.compile(r"(^|[^a-z])(val|valid|validation|validate|test|testing|eval|evaluate|evaluation|dev)", re.I)
LOCAL_COPY = re.compile(r"cache|download|te?mp|data|scratch|local", re.I)
PLAIN_STATE = re.compile(r"rng|random|scaler|schedul|training_args|vocab", re.I)
"""Files that hold numbers and CPU tensors only."""
TEST_PATH = re.compile(r"(^|/)tests?/(.*/)?test_[^/]*$")
CHECKPOINT = re.compile(r"ckpt|checkpoint|resume|weight|state|snapshot|pretrain|model", re.I)
SETUP_METHOD = re.compile(r"set_?up|init|build|prepare|configure|wrap|create|parallel|distribut|ddp|compile|^_?load")

PROGRAM_WORDS = re.compile(
    r"DataParallel|DDP\(|FSDP\(|init_process_group|set_device|CUDA_VISIBLE|\.prepare\(|spawn\(|accelerator\b|Accelerator\b"
    r"|local_rank|global_rank|get_rank|rank(?<!\wrank) (?:[=!]=|>|in )"
    r"|is_ma(?:in|ster)|\.backward\(|Trainer\(|Sampler\(|barrier\("
    r"|dist(?<!\wdist)(?:ributed)?\.\w+\(|\.cuda\(|load_state_dict\("
    r"|(?:ddp|distributed)(?:_[a-z]+)?\(|all_reduce\(|all_gather\w*\(|\.reduce\(|broadcast(?:_object_list)?\("
)
"""Code with one of these drives a multi-GPU run, and is worth following far."""
STARTING_WORDS = re.compile(r"DataParallel\(|DDP\(|FSDP\(|\.prepare\(|init_process_group|CUDA_VISIBLE")
"""Whoever calls code with one of these drives a run too."""
WRAPPING_WORDS = re.compile(r"DataParallel\(|DDP\(|FSDP\(|\.prepare\(")
DEVICE_WORDS = re.compile(
    r"cuda|torch\.(?:zeros|ones|empty|full|rand|randn|randint|randperm|arange|linspace|eye|tensor|\w*Tensor|\w+_window"
    r"|from_numpy)\(|parameters\(\)|pad_packed|dist\.|distributed\."
)
"""A helper with one of these may choose a device or need other ranks."""


SELECTS_DEVICE = re.compile(
    r"set_device|cuda\.device\(|Accelerator\(|Trainer\(|Fabric\(|deepspeed|ray(?<!\wray)\.|horovod|submitit"
)
"""Code with one of these may make this process's own GPU the current one."""
