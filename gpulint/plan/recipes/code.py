"""Writes the code that applies a strategy to this model."""

import inspect
import re
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from gpulint.plan.estimating.layers import Layers
from gpulint.plan.estimating.splitting import Split
from gpulint.plan.estimating.timeline import is_within, parent_of
from gpulint.plan.recipes import layers as stand_ins

_WIDTH = 116
_MOST_HAND_OFFS = 24
_LIGHTNING_PRECISIONS = {"fp32": "32-true", "bf16": "bf16-mixed", "fp16": "16-mixed", "bf16-true": "bf16-true"}
_NEEDS = {
    "StackedRNN": (),
    "SlicedLinear": ("slice_of",),
    "SlicedEmbedding": ("slice_of",),
    "SlicedLSTM": ("LSTMSlice",),
}
_MOVING = '''def to_gpu(value, gpu):
    """Moves the GPU tensors in a value. Those on the CPU, such as lengths, stay there."""
    if isinstance(value, (torch.Tensor, nn.utils.rnn.PackedSequence)):
        return value.to(torch.device("cuda", gpu)) if value.is_cuda else value
    if isinstance(value, dict):
        return type(value)(**{key: to_gpu(item, gpu) for key, item in value.items()})
    if isinstance(value, (tuple, list)):
        return getattr(value, "_make", type(value))(to_gpu(item, gpu) for item in value)
    return value


def take_inputs(gpu, module, args, kwargs):
    return to_gpu((args, kwargs), gpu)


def send_outputs(gpu, module, args, outputs):
    return to_gpu(outputs, gpu)
'''
_PLACING = """    for gpu, names in enumerate(STAGES):
        for name in names:
            layer = model.get_submodule(name).to(torch.device("cuda", gpu))
            layer.register_forward_pre_hook(partial(take_inputs, gpu), with_kwargs=True)"""
_PLACING_THE_REST = '    model._apply(lambda rest: rest if rest.is_cuda else rest.to(torch.device("cuda", 0)))'
_SENDING = """    for name, gpu in OUTPUTS.items():
        model.get_submodule(name).register_forward_hook(partial(send_outputs, gpu))
    return model
"""


class Replacement(NamedTuple):
    path: str
    recipe: str
    parts: int | None = None

    def apply(self, whole: object) -> object:
        return getattr(stand_ins, self.recipe)(whole, *([self.parts] if self.parts else []))

    @property
    def code(self) -> str:
        count = f", {self.parts}" if self.parts else ""
        if not self.path:
            return f"model = {self.recipe}(model{count})"
        return f'model.set_submodule("{self.path}", {self.recipe}(model.get_submodule("{self.path}"){count}))'


def _listed(paths: Sequence[str]) -> str:
    """A list of names, with numbered neighbours as a range."""
    items = []
    numbered = ((parent_of(each), each.rpartition(".")[2], each) for each in paths)
    for key, group in groupby(enumerate(numbered), lambda pair: _run_of(*pair)):
        run = [each for _, each in group]
        if key is None or len(run) < 4:
            items += [f'"{path}"' for _, _, path in run]
        else:
            prefix = f"{run[0][0]}." if run[0][0] else ""
            start = "" if run[0][1] == "0" else f"{run[0][1]}, "
            items.append(f'*(f"{prefix}{{n}}" for n in range({start}{int(run[-1][1]) + 1}))')
    return f"[{', '.join(items)}]"


def _run_of(position: int, entry: tuple[str, str, str]) -> tuple[str, int] | None:
    return (entry[0], int(entry[1]) - position) if entry[1].isdecimal() else None


def _wrapped(line: str, margin: str) -> str:
    """Breaks a long line between its quoted names."""
    lines = [""]
    for piece in re.split(r'(?<=,) (?=")', line):
        if lines[-1] and len(lines[-1]) + len(piece) > _WIDTH:
            lines.append(margin + piece)
        else:
            lines[-1] += f" {piece}" if lines[-1] else piece
    return "\n".join(lines)


def checkpointing(blocks: Sequence[str]) -> str:
    text = f'''def use_checkpointing(model):
    """These blocks run again in the backward pass, and keep no activations. Call it first."""
    from functools import partial

    from torch.utils.checkpoint import checkpoint

{_wrapped(f"    for name in {_listed(blocks)}:", " " * 12)}
        block = model.get_submodule(name)
        block.forward = partial(checkpoint, block.forward, use_reentrant=False)
'''
    return text if blocks else ""


def ddp(gpus: int, batch: int) -> str:
    return f'''import os

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel


def distribute(model):
    """Start with `torchrun --nproc-per-node {gpus}`, and give each rank its own {batch} samples of a batch."""
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl")
    return DistributedDataParallel(model.to(device))
'''


def data_parallel(gpus: int, axis: int) -> str:
    return f"""import torch
from torch import nn


def distribute(model):
    return nn.DataParallel(model.to(torch.device("cuda", 0)), device_ids=list(range({gpus})){f", dim={axis}" if axis else ""})
"""


def fsdp(units: Sequence[str], gpus: int, batch: int) -> str:
    loop = _wrapped(f"    for name in {_listed(units)}:", " " * 12)
    loop += "\n        fully_shard(model.get_submodule(name))\n"
    return f'''import os

import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard


def distribute(model):
    """Start with `torchrun --nproc-per-node {gpus}`, and give each rank its own {batch} samples of a batch.

    Build the model on the CPU, with the same weights on all ranks. Make the optimizer afterwards.
    """
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")
{loop if units else ""}    fully_shard(model)
    return model
'''


def lightning(strategy: str, layers: Layers, units: Sequence[str], gpus: int, precision: str, batch: int) -> str:
    devices, argument, imports = 1 if strategy == "single" else gpus, '"auto"' if strategy == "single" else '"ddp"', ""
    if strategy == "fsdp":
        classes = ", ".join(dict.fromkeys(layers.timeline.classes[each] for each in units))
        argument = f"FSDPStrategy(auto_wrap_policy={{{classes}}})" if classes else '"fsdp"'
        imports = "from lightning.pytorch.strategies import FSDPStrategy\n" * bool(classes)
    return f"""from lightning import Trainer
{imports}
# The loader's batch size is for each GPU: {batch}.
trainer = Trainer(
    accelerator="gpu", devices={devices}, strategy={argument}, precision="{_LIGHTNING_PRECISIONS[precision]}"
)
"""


def _hand_offs(split: Split) -> Iterable[str]:
    for source, target, one, other in split.hand_offs[:_MOST_HAND_OFFS]:
        what = f"the result of {source}" if source else "a tensor from `forward`"
        yield f"#   GPU {one} -> {other}: {what}, {f'for {target}' if target else 'to meet others in `forward`'}"
    if len(split.hand_offs) > _MOST_HAND_OFFS:
        yield f"#   and {len(split.hand_offs) - _MOST_HAND_OFFS} more"


def split(chosen: Split, layers: Layers, replacements: Sequence[Replacement]) -> str:
    names = dict.fromkeys(name for each in replacements for name in (*_NEEDS[each.recipe], each.recipe))
    classes = "".join(f"{inspect.getsource(getattr(stand_ins, name))}\n\n" for name in names)
    gpus = range(max(chosen.stages.values()) + 1)
    stages = (_listed([unit for unit, stage in chosen.stages.items() if stage == gpu]) for gpu in gpus)
    outputs = ", ".join(f'"{unit}": {gpu}' for unit, gpu in {**chosen.outputs, "": 0}.items())
    holders = (path for path, own in layers.timeline.parameters.items() if own)
    has_rest = any(not any(is_within(path, unit) for unit in chosen.stages) for path in holders)
    lines = [
        *["import copy"] * ("copy." in classes),
        "from functools import partial",
        *["from typing import Any"] * ("Any" in classes),
        "\nimport torch\nfrom torch import nn\n",
        "# The layers of each GPU. These tensors cross between them:",
        *_hand_offs(chosen),
        "STAGES = [",
        *(_wrapped(f"    {each},", " " * 5) for each in stages),
        "]",
        "# Results that go to another GPU at once, to meet others. The model's own go to that of the labels.",
        _wrapped(f"OUTPUTS = {{{outputs}}}\n\n", " " * 4),
        f"{classes}{_MOVING}\n",
        "def distribute(model):",
        '    """Call it on the CPU model, with its weights, before making the optimizer. Batches go to GPU 0."""',
        *(f"    {each.code}" for each in replacements),
        _PLACING,
        *[_PLACING_THE_REST] * has_rest,
        _SENDING,
    ]
    return "\n".join(lines)
