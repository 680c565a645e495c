"""Training on several GPUs under torchrun. With plain `python`, nothing here changes what the program does."""

from __future__ import annotations

import atexit
import contextlib
import copy
import functools
import itertools
import logging
import multiprocessing
import os
import random
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import SyncBatchNorm
from torch.nn.parallel import DistributedDataParallel

LAUNCHED = "LOCAL_RANK" in os.environ and "WORLD_SIZE" in os.environ
RANK = int(os.environ["RANK"]) if LAUNCHED else 0
LOCAL_RANK = int(os.environ["LOCAL_RANK"]) if LAUNCHED else 0
WORLD_SIZE = int(os.environ["WORLD_SIZE"]) if LAUNCHED else 1


def setup() -> None:
    """Selects this rank's GPU and joins the other ranks. Only rank 0 prints from here on."""
    is_worker = multiprocessing.current_process().name != "MainProcess"
    if not LAUNCHED or is_worker or dist.is_initialized():
        return
    if torch.cuda.is_available():
        torch.cuda.set_device(LOCAL_RANK)
    dist.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() and dist.is_nccl_available() else "gloo")
    atexit.register(dist.destroy_process_group)
    share_seed()
    if not is_main():
        _keep_quiet()


def _keep_quiet() -> None:
    """Warnings and errors still show."""
    sys.stdout = os.fdopen(os.open(os.devnull, os.O_WRONLY), "w")
    logging.disable(logging.INFO)
    os.environ["WANDB_MODE"] = "disabled"
    if "tqdm" in sys.modules:
        bar = sys.modules["tqdm"].tqdm
        bar.__init__ = functools.partialmethod(bar.__init__, file=sys.stdout)


def is_main() -> bool:
    return RANK == 0


def agree(value: Any) -> Any:
    """Rank 0's value, on every rank."""
    box = [value.cpu() if LAUNCHED and torch.is_tensor(value) else value]
    if LAUNCHED:
        dist.broadcast_object_list(box)
    return box[0]


def share_seed() -> None:
    """Gives all ranks the same random numbers, so that they build the same data sets and models."""
    if LAUNCHED:
        _seed(agree(int(torch.randint(2**31, ()))))


def seed_by_rank() -> None:
    """Gives each rank its own dropout, noise and augmentation."""
    if not is_main():
        _seed(int(torch.randint(2**31, ())) + RANK)


def _seed(seed: int) -> None:
    random.seed(seed)
    torch.manual_seed(seed)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(seed)


def gpu() -> torch.device:
    """This rank's GPU."""
    return torch.device("cuda", torch.cuda.current_device())


def own_gpu(wanted: Any) -> Any:
    """This rank's GPU, in place of the one that a number, a string or a `torch.device` names."""
    if LAUNCHED and type(wanted) is int and wanted >= 0:
        return LOCAL_RANK
    if LAUNCHED and str(wanted).startswith("cuda:"):
        return type(wanted)(f"cuda:{LOCAL_RANK}")
    return wanted


def own_gpus(wanted: Any) -> Any:
    return [LOCAL_RANK] if LAUNCHED else wanted


def to_own_gpu(storage: Any, location: str) -> Any:
    """A `map_location` that loads what was saved from a GPU onto this rank's."""
    return storage.cuda() if LAUNCHED and location.startswith("cuda") else None


def per_rank(batch_size: int) -> int:
    """This rank's part of the global batch size."""
    if batch_size % WORLD_SIZE:
        raise ValueError(f"{WORLD_SIZE} ranks cannot share a batch of {batch_size}: use a multiple of {WORLD_SIZE}")
    return batch_size // WORLD_SIZE if LAUNCHED else batch_size


def _own_part(batch: Any) -> Any:
    return list(batch)[RANK::WORLD_SIZE] or list(batch)[-1:]  # a last batch can be too short to go round


class ShardedBatches:
    """Rank 0 draws each epoch's batches as one GPU would, so no `set_epoch` is needed. Each rank takes its part."""

    def __init__(self, batches: Any) -> None:
        self.batches = batches

    def __len__(self) -> int:
        return len(self.batches)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "batches"), name)

    def __iter__(self) -> Iterator[Any]:
        batches = iter(self.batches)
        while some := agree(list(itertools.islice(batches, 1000))):
            yield from map(_own_part, some)


def shard(loader: Any) -> Any:
    """Divides each batch of a DataLoader between the ranks. Its `batch_size` stays the global one."""
    if LAUNCHED and not isinstance(loader.batch_sampler, ShardedBatches):
        if isinstance(loader.dataset, torch.utils.data.IterableDataset):
            raise TypeError("No sampler divides an IterableDataset: have it yield only this rank's share")
        per_rank(loader.batch_size or WORLD_SIZE)
        vars(loader)["batch_sampler"] = ShardedBatches(loader.batch_sampler)  # DataLoader refuses a plain assignment
    return loader


def shard_examples(iterator: Any) -> Any:
    """Divides each batch of a torchtext iterator between the ranks. It shuffles alike on all of them."""
    create_batches = iterator.create_batches

    def create_own_parts() -> None:
        create_batches()
        iterator.batches = map(_own_part, iterator.batches)

    if LAUNCHED:
        per_rank(WORLD_SIZE if iterator.batch_size_fn else iterator.batch_size)
        iterator.create_batches = create_own_parts
    return iterator


def _is_sharded(loader: Any) -> bool:
    return isinstance(getattr(loader, "batch_sampler", None), ShardedBatches)


def whole(loader: Any) -> Any:
    """The loader with undivided batches."""
    if _is_sharded(loader):
        loader = copy.copy(loader)
        vars(loader).update(batch_sampler=loader.batch_sampler.batches, _iterator=None)
    return loader


def sync_batch_norm(model: nn.Module) -> None:
    """Has BatchNorm take its statistics from the global batch. PyTorch can do so on GPUs only."""
    if LAUNCHED and any(weight.is_cuda for weight in model.parameters()):
        for parent in list(model.modules()):
            for name, layer in parent.named_children():
                if type(layer) in (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d):  # a subclass may do more
                    setattr(parent, name, SyncBatchNorm.convert_sync_batchnorm(layer))


class Wrapper(DistributedDataParallel):
    """Keeps the model's own attributes and checkpoint keys."""

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            return getattr(super().__getattr__("module"), name)

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self.module.state_dict(*args, **kwargs)

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self.module.load_state_dict(*args, **kwargs)

    def named_parameters(self, *args: Any, **kwargs: Any) -> Any:
        return self.module.named_parameters(*args, **kwargs)


def wrap(model: nn.Module, find_unused_parameters: bool = False) -> nn.Module:
    """The model in DistributedDataParallel, which averages its gradients over the ranks."""
    if not LAUNCHED:
        return model
    sync_batch_norm(model)
    return Wrapper(model, device_ids=_device_ids(model), find_unused_parameters=find_unused_parameters)


def _device_ids(model: nn.Module) -> Any:
    return [LOCAL_RANK] if next(model.parameters()).is_cuda else None


def rewrap(model: nn.Module, find_unused_parameters: bool = False) -> nn.Module:
    """DistributedDataParallel in place of DataParallel, whose `module.` stays in the checkpoint keys."""
    if not LAUNCHED:
        return model
    sync_batch_norm(model)
    inner = model.module if isinstance(model, nn.DataParallel) else model
    kind = Wrapper if inner is model else DistributedDataParallel
    return kind(inner, device_ids=_device_ids(model), find_unused_parameters=find_unused_parameters)


def unwrap(model: Any) -> Any:
    return model.module if isinstance(model, Wrapper) else model


def data_parallel(module: nn.Module, device_ids: Any = None, output_device: Any = None, dim: int = 0) -> nn.Module:
    """DataParallel with plain `python`. Under torchrun it splits nothing, and only keeps `.module` and the keys."""
    if LAUNCHED:
        device_ids, output_device = [LOCAL_RANK], None
    return nn.DataParallel(module, device_ids, output_device, dim)


_replicated: dict[Any, Any] = {}


def replicate(optimizer: Any) -> Any:
    """For weights that are used in ways that DistributedDataParallel cannot follow: see `average_gradients`."""
    if LAUNCHED:
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        _replicated[tuple(map(id, weights))] = optimizer  # in place of an earlier one for the same weights
        for weight in weights:
            dist.broadcast(weight.data, 0)
    return optimizer


def average_gradients() -> None:
    """Averages the gradients of the replicated optimizers' weights over the ranks. Call it after each backward pass."""
    groups = [group for optimizer in _replicated.values() for group in optimizer.param_groups]
    weights = list(dict.fromkeys(weight for group in groups for weight in group["params"]))
    if not weights:
        return
    users = torch.tensor([int(weight.grad is not None) for weight in weights], device="cpu")
    dist.all_reduce(users)
    pending = []
    for weight in itertools.compress(weights, users.tolist()):
        if weight.grad is None:
            weight.grad = torch.zeros_like(weight)
        pending.append(dist.all_reduce(weight.grad.data.div_(WORLD_SIZE), async_op=True))
    for work in pending:
        work.wait()


def summed(loss: torch.Tensor) -> torch.Tensor:
    """For a loss that is a sum over the batch: the ranks' gradients add up, where they would be averaged."""
    return loss + (WORLD_SIZE - 1) * (loss - loss.detach()) if LAUNCHED else loss


def twice_averaged(loss: torch.Tensor) -> torch.Tensor:
    """For a mean that is divided by the length of the batch again: that length is now only this rank's."""
    return loss / WORLD_SIZE if LAUNCHED else loss


def total(value: Any) -> Any:
    """The sum over the ranks."""
    if not LAUNCHED:
        return value
    parts: Any = [None] * WORLD_SIZE
    dist.all_gather_object(parts, value.detach().cpu() if torch.is_tensor(value) else value)
    result: Any = sum(parts)
    return result.to(value.device) if torch.is_tensor(value) else result


def total_over(loader: Any, value: Any) -> Any:
    """The sum over the ranks, if they divide this loader's batches."""
    return total(value) if _is_sharded(loader) else value


def mean(value: Any) -> Any:
    """The mean over the ranks."""
    return total(value) / WORLD_SIZE if LAUNCHED else value


def on_any_rank(test: Any) -> bool:
    return bool(total(bool(test)))


def on_all_ranks(test: Any) -> bool:
    return bool(total(bool(test)) == WORLD_SIZE)


def barrier() -> None:
    """Waits until rank 0 has written what comes before."""
    if LAUNCHED:
        dist.barrier()


@contextlib.contextmanager
def main_first() -> Iterator[None]:
    """Rank 0 runs the block first, and the others then find its files."""
    if not is_main():
        barrier()
    yield
    if is_main():
        barrier()


def main_path(path: Any) -> Any:
    """The path on rank 0. What the others write is dropped."""
    return path if is_main() else os.devnull


def main_file(path: Path) -> Path:
    return Path(main_path(path))


class Silent:
    """Takes any call, and does nothing."""

    def __getattr__(self, name: str) -> Silent:
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> Silent:
        return self

    def __enter__(self) -> Silent:
        return self

    def __exit__(self, *error: object) -> None:
        pass


def on_main(function: Any) -> Any:
    """The function on rank 0. The others compute its arguments too, but then do nothing."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs) if is_main() else Silent()

    return call
