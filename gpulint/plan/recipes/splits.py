"""Writes the code that splits this model between the GPUs."""

import inspect
from collections.abc import Iterable, Sequence

from gpulint.plan.estimating.layers import Layers
from gpulint.plan.estimating.splitting import Split
from gpulint.plan.estimating.timeline import is_within
from gpulint.plan.recipes import layers as stand_ins
from gpulint.plan.recipes.names import listed, wrapped
from gpulint.plan.recipes.replacing import Replacement

_MOST_HAND_OFFS = 24
_NEEDS = {
    "StackedRNN": (),
    "SlicedLinear": ("slice_of",),
    "SlicedEmbedding": ("slice_of",),
    "TiedLinear": (),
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


def _hand_offs(split: Split) -> Iterable[str]:
    for source, target, one, other in split.hand_offs[:_MOST_HAND_OFFS]:
        what = f"the result of {source}" if source else "a tensor from `forward`"
        yield f"#   GPU {one} -> {other}: {what}, {f'for {target}' if target else 'to meet others in `forward`'}"
    if len(split.hand_offs) > _MOST_HAND_OFFS:
        yield f"#   and {len(split.hand_offs) - _MOST_HAND_OFFS} more"


def split(chosen: Split, layers: Layers, replacements: Sequence[Replacement]) -> str:
    names = dict.fromkeys(name for each in replacements for name in ("StandIn", *_NEEDS[each.recipe], each.recipe))
    classes = "".join(f"{inspect.getsource(getattr(stand_ins, name))}\n\n" for name in names)
    gpus = range(max(chosen.stages.values()) + 1)
    stages = (listed([unit for unit, stage in chosen.stages.items() if stage == gpu]) for gpu in gpus)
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
        *(wrapped(f"    {each},", " " * 5) for each in stages),
        "]",
        "# Results that go to another GPU at once, to meet others. The model's own go to that of the labels.",
        wrapped(f"OUTPUTS = {{{outputs}}}\n\n", " " * 4),
        f"{classes}{_MOVING}\n",
        "def distribute(model):",
        '    """Call it on the CPU model, with its weights, before making the optimizer. Batches go to GPU 0."""',
        *(f"    {each.code}" for each in replacements),
        _PLACING,
        *[_PLACING_THE_REST] * has_rest,
        _SENDING,
    ]
    return "\n".join(lines)
