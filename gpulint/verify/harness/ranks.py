"""What torchrun and a script's first lines do for a rank, for a process that is a fork."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist


def draw_own_seeds() -> None:
    """Forks would all draw the same numbers, and so hide weights that nothing synchronises."""
    torch.seed()
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()


def _torchrun_variables(rank: int, ranks: int, port: int) -> dict[str, str]:
    variables = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "TORCHELASTIC_RUN_ID": "none"}
    variables |= dict.fromkeys(("RANK", "LOCAL_RANK", "ROLE_RANK"), rank)
    variables |= dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE"), ranks)
    variables |= {"GROUP_RANK": 0, "GROUP_WORLD_SIZE": 1, "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", 1)}
    return {name: str(value) for name, value in variables.items()}


def become_rank(rank: int, ranks: int, port: int) -> None:
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(1)
    os.environ.update(_torchrun_variables(rank, ranks, port))


@contextmanager
def process_group(store: str) -> Iterator[None]:
    """The ranks meet through a file, so none depends on another's staying alive."""
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl", f"file://{store}", rank=rank, world_size=ranks)
    dist.barrier(device_ids=[rank])  # a rank that left at once would break the connections that others still make
    yield
    if dist.is_initialized():
        dist.destroy_process_group()
