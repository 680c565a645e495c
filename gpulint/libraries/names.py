"""One canonical name for each API, however it was imported."""

from functools import cache

# The first matching prefix wins; whatever lies between it and the last part is dropped.
_FAMILIES = (
    ("torch.nn.functional.", "torch.nn.functional."),
    ("torch.nn.init.", "torch.nn.init."),
    ("torch.nn.utils.", "torch.nn.utils."),
    ("torch.nn.", "torch.nn."),
    ("torch.utils.data.", "torch.utils.data."),
    ("torch.distributed.nn.", "torch.distributed.nn."),
    ("torch.distributed._functional_collectives.", "torch.distributed._functional_collectives."),
    ("torch.distributed.", "torch.distributed."),
    ("torch.multiprocessing.", "torch.multiprocessing."),
    ("torch.distributions.", "torch.distributions."),
    ("torch.autograd.", "torch.autograd."),
    ("deepspeed.comm.", "torch.distributed."),
    ("deepspeed.zero.", "deepspeed.zero."),
    ("deepspeed.runtime.zero.", "deepspeed.zero."),
    ("apex.parallel.", "apex."),
    ("pytorch_lightning.", "lightning."),
    ("lightning_fabric.", "lightning."),
    ("lightning.", "lightning."),
    ("accelerate.", "accelerate."),
    ("transformers.", "transformers."),
    ("trl.", "trl."),
    ("peft.utils.", "peft."),
    ("tqdm.", "tqdm."),
)

IMPLIED_IMPORTS = {
    "torch": "torch",
    "nn": "torch.nn",
    "F": "torch.nn.functional",
    "dist": "torch.distributed",
    "mp": "torch.multiprocessing",
    "os": "os",
    "sys": "sys",
    "time": "time",
    "math": "math",
    "copy": "copy",
    "np": "numpy",
    "argparse": "argparse",
    "pl": "lightning",
    "L": "lightning",
    "LightningModule": "lightning.LightningModule",
    "Trainer": "lightning.Trainer",
    "Accelerator": "accelerate.Accelerator",
    "Variable": "torch.autograd.Variable",
    "Parameter": "torch.nn.Parameter",
    "Module": "torch.nn.Module",
    "DataParallel": "torch.nn.DataParallel",
    "DistributedDataParallel": "torch.nn.DistributedDataParallel",
    "DDP": "torch.nn.DistributedDataParallel",
    "FSDP": "torch.distributed.FullyShardedDataParallel",
    "fully_shard": "torch.distributed.fully_shard",
    "DataLoader": "torch.utils.data.DataLoader",
    "DistributedSampler": "torch.utils.data.DistributedSampler",
    "tqdm": "tqdm.tqdm",
}
"""What an unbound name means in a snippet pasted without its imports."""

KNOWN_LIBRARIES = frozenset({"torch", "numpy", "os", "sys", "math", "time", "typing", "argparse", "functools"})
"""Never looked for in the project."""


@cache
def canonical(name: str) -> str:
    for prefix, family in _FAMILIES:
        if name.startswith(prefix):
            return family + name.rpartition(".")[2]
    return name


def last_part(name: str) -> str:
    return name.rpartition(".")[2]
