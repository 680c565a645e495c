"""`torch.distributed`: where ranks come from, and which calls need every rank."""

from enum import Enum

from gpulint.libraries.words import words


class RankScope(Enum):
    LOCAL = "local"
    GLOBAL = "global"
    SPAWNED = "spawned"
    """An index from `mp.spawn` on one machine: local and global at once."""
    UNKNOWN = "unknown"


RANK_VARIABLES = {
    **dict.fromkeys(words("RANK SLURM_PROCID OMPI_COMM_WORLD_RANK PMI_RANK"), RankScope.GLOBAL),
    **dict.fromkeys(words("LOCAL_RANK SLURM_LOCALID OMPI_COMM_WORLD_LOCAL_RANK MPI_LOCALRANKID"), RankScope.LOCAL),
}
SIZE_VARIABLES = words("WORLD_SIZE LOCAL_WORLD_SIZE SLURM_NTASKS OMPI_COMM_WORLD_SIZE")

TENSOR_COLLECTIVES = {
    "all_reduce": 2,
    "broadcast": 2,
    "reduce": 3,
    "all_gather": 2,
    "all_gather_into_tensor": 2,
    "all_reduce_coalesced": 2,
    "all_gather_coalesced": 2,
    "all_gather_single": 2,
    "reduce_scatter_single": 3,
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

DIFFERENTIABLE_COLLECTIVES = {
    "broadcast": (2, 0),
    "gather": (2, 0),
    "scatter": (2, 0),
    "reduce": (3, 0),
    "reduce_scatter": (3, 1),
    "all_gather": (1, 0),
    "all_to_all": (2, 1),
    "all_to_all_single": (4, 1),
    "all_reduce": (2, 0),
}
"""`torch.distributed.nn`'s, which return their result: the position of `group`, and that of the input."""
SAME_COLLECTIVE = {
    "monitored_barrier": "barrier",
    "all_gather_single": "all_gather_into_tensor",
    "reduce_scatter_single": "reduce_scatter_tensor",
}
"""Ranks that call one meet those that call the other."""
GROUP_FUNCTIONS = words("init_process_group destroy_process_group new_group get_rank get_world_size is_initialized")
REMOVED_IN_2 = "_six"
"""A module of `torch` that old projects import. With it, they need a release whose launcher passes `--local_rank`."""
THIS_MACHINE = ("localhost", "127.0.0.1")
LAUNCHER_FLAGS = words("--local_rank --local-rank")
"""What launchers pass to each process."""
PLAIN_GATHERS = words("all_gather all_gather_into_tensor all_gather_single")
"""They fill their first argument with copies of each rank's second, which have no gradient."""
SAME_SIZE_INPUT = {**dict.fromkeys(PLAIN_GATHERS, 1), **dict.fromkeys(words("all_reduce reduce broadcast gather"), 0)}
"""The position of the tensor that must be of one size on all ranks."""
