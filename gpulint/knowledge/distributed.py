"""Which calls wrap models, name ranks and need every rank."""

from enum import Enum

from gpulint.knowledge.words import words


class Parallel(Enum):
    DATA = "DataParallel"
    DDP = "DistributedDataParallel"
    FSDP = "FullyShardedDataParallel"
    ACCELERATE = "the DistributedDataParallel that `prepare` returns"


class Scope(Enum):
    LOCAL = "local"
    GLOBAL = "global"
    SPAWNED = "spawned"
    """An index from `mp.spawn` on one machine: local and global at once."""
    UNKNOWN = "unknown"


WRAPPERS = {
    "torch.nn.DataParallel": Parallel.DATA,
    "torch.nn.DistributedDataParallel": Parallel.DDP,
    "apex.DistributedDataParallel": Parallel.DDP,
    "torch.distributed.FullyShardedDataParallel": Parallel.FSDP,
}

RANK_VARIABLES = {
    **dict.fromkeys(words("RANK SLURM_PROCID OMPI_COMM_WORLD_RANK PMI_RANK"), Scope.GLOBAL),
    **dict.fromkeys(words("LOCAL_RANK SLURM_LOCALID OMPI_COMM_WORLD_LOCAL_RANK MPI_LOCALRANKID"), Scope.LOCAL),
}
SIZE_VARIABLES = words("WORLD_SIZE LOCAL_WORLD_SIZE SLURM_NTASKS OMPI_COMM_WORLD_SIZE")

TENSOR_COLLECTIVES = {
    "all_reduce": 2,
    "broadcast": 2,
    "reduce": 3,
    "all_gather": 2,
    "all_gather_into_tensor": 2,
    "gather": 3,
    "scatter": 3,
    "reduce_scatter": 3,
    "reduce_scatter_tensor": 3,
    "all_to_all": 2,
    "all_to_all_single": 4,
}
"""`torch.distributed` and `deepspeed.comm` functions, with the position of `group`."""
OBJECT_COLLECTIVES = {"all_gather_object": 2, "broadcast_object_list": 2, "gather_object": 3, "scatter_object_list": 3}
BARRIERS = {"barrier": 0, "monitored_barrier": 0}
COLLECTIVES = TENSOR_COLLECTIVES | OBJECT_COLLECTIVES | BARRIERS

DISTRIBUTED_CHECKPOINTING = words("get_state_dict get_model_state_dict get_optimizer_state_dict", "torch.distributed.")
FSDP_COLLECTIVES = words(
    "state_dict clip_grad_norm_ summon_full_params optim_state_dict full_optim_state_dict sharded_optim_state_dict"
)

UNSYNCED_BLOCKS = words("no_sync no_backward_sync join Join join_uneven_inputs")
"""In these `with` blocks, ranks need not run the same passes of a wrapped model."""

FILE_WRITERS = {
    "torch.save": (1, "f"),
    "numpy.save": (0, "file"),
    "numpy.savez": (0, "file"),
    "numpy.savetxt": (0, "fname"),
    "safetensors.torch.save_file": (1, "filename"),
    "torchvision.utils.save_image": (1, "fp"),
    "shutil.copyfile": (1, "dst"),
    "shutil.copy": (1, "dst"),
}
"""With the position and name of the path."""
WRITER_METHODS = words("save_pretrained to_csv")
CLOCKS = words("time.time time.monotonic time.perf_counter datetime.datetime.now timeit.default_timer")
PER_PROCESS_NAMES = words(
    "os.getpid uuid.uuid4 uuid.uuid1 socket.gethostname tempfile.mkdtemp tempfile.mkstemp tempfile.mktemp "
    "tempfile.TemporaryDirectory tempfile.NamedTemporaryFile tempfile.TemporaryFile io.BytesIO io.StringIO"
)
CHILD_STARTERS = words(
    "subprocess.run subprocess.call subprocess.Popen subprocess.check_call subprocess.check_output os.system "
    "os.execv os.execvp os.execve multiprocessing.Process multiprocessing.Pool multiprocessing.get_context "
    "torch.multiprocessing.Process torch.multiprocessing.Pool torch.multiprocessing.get_context ray.init"
)
