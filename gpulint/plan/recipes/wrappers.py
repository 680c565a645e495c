"""Writes the code for checkpointing, and for the strategies that wrap the whole model."""

from collections.abc import Sequence

from gpulint.plan.recipes.names import loop_over

_NO_CACHE = """    for module in model.modules():  # a block that runs twice would add to the cache twice
        if getattr(vars(module).get("config"), "use_cache", False):
            module.config.use_cache = False
"""
_VECTORS = """    for weight in model.parameters():  # FSDP takes no scalars, so these get the shape (1,)
        weight.data = torch.atleast_1d(weight.data)
"""
_COPYING = '''def copy_outputs(module, args, outputs):
    """FSDP loses the gradient of a view that is changed in place, as the results of some layers are here."""
    return torch.utils._pytree.tree_map_only(torch.Tensor, torch.clone, outputs)


'''


def checkpointing(blocks: Sequence[str], has_cache: bool) -> str:
    text = f'''def checkpointed(kind):
    """A subclass, since DataParallel's replicas would share a `forward` that is set on the block itself."""
    from torch.utils.checkpoint import checkpoint

    def forward(self, *args, **kwargs):
        return checkpoint(kind.forward, self, *args, use_reentrant=False, **kwargs)

    return type(kind.__name__, (kind,), {{"forward": forward}})


def use_checkpointing(model):
    """These blocks run again in the backward pass, and keep no activations. Call it first."""
{loop_over(blocks, "block = model.get_submodule(name)")}        block.__class__ = checkpointed(type(block))
{_NO_CACHE * has_cache}'''
    return text if blocks else ""


def _starting(gpus: int, batch: int) -> str:
    return f"Start with `torchrun --nproc-per-node {gpus}`, and give each rank its own batches of {batch}."


def _wrapping(template: str, is_list: bool) -> str:
    return f"[{template.format('each')} for each in model]" if is_list else template.format("model")


def ddp(gpus: int, batch: int, has_unused_weights: bool, is_list: bool) -> str:
    wrapper = f"DistributedDataParallel({{}}.to(device){', find_unused_parameters=True' * has_unused_weights})"
    return f'''import os

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel


def distribute(model):
    """{_starting(gpus, batch)}"""
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl")
    return {_wrapping(wrapper, is_list)}
'''


def data_parallel(gpus: int, axis: int, is_list: bool) -> str:
    wrapper = f"nn.DataParallel({{}}.to(device), device_ids=list(range({gpus})){', dim=1' * axis})"
    return f"""import torch
from torch import nn


def distribute(model):
    device = torch.device("cuda", 0)
    return {_wrapping(wrapper, is_list)}
"""


def fsdp(
    units: Sequence[str], gpus: int, batch: int, rewritten: Sequence[str], has_scalars: bool, is_list: bool
) -> str:
    """The results of the `rewritten` units are views, and are changed in place."""
    copying = loop_over(rewritten, "model.get_submodule(name).register_forward_hook(copy_outputs)")
    sharding = loop_over(units, "fully_shard(model.get_submodule(name))")
    return f'''import os

import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard


{_COPYING * bool(rewritten)}def distribute(model):
    """{_starting(gpus, batch)}

    Build the model on the CPU, with the same weights on all ranks. Make the optimizer afterwards.
    """
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")
{_VECTORS * has_scalars}{copying}{sharding}    return {_wrapping("fully_shard({})", is_list)}
'''
