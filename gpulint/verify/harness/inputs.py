"""The inputs of a model: from the user, from Lightning, or inferred from the first layer."""

import ast
import inspect
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from types import ModuleType
from typing import Any

import torch
from torch import nn

from gpulint.verify.harness.importing import import_file
from gpulint.verify.harness.request import Request

_SHAPE = re.compile(r"(\d+(?:\s*[x,]\s*\d+)*)(?::(\w+))?")
_KEYWORD = re.compile(r"([A-Za-z_]\w*)=(?!=)(.*)", re.DOTALL)
_BATCH, _LENGTH = 4, 8
_SIDES = {1: (64, 1024), 2: (32, 28, 64, 224, 256), 3: (16, 32)}
_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)


class BadFlag(Exception):
    """The text of a flag is at fault, not the model."""


@dataclass
class Inputs:
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)
    inferred: str = ""
    """The `--input` flags that would give the same, if they were not given."""


def evaluate(flag: str, text: str, module: ModuleType, template: str = "{}") -> Any:
    """Evaluates a flag's Python text among the names of the model's file."""
    try:
        code = compile(ast.parse(template.format(text), mode="eval"), f"<{flag}>", "eval")
        return eval(code, {"torch": torch, "nn": nn, **vars(module)})
    except Exception as error:
        raise BadFlag(f"{flag} {text!r} is not valid: {type(error).__name__}: {error}") from None


def given(request: Request, module: ModuleType) -> Inputs | None:
    if request.input_from:
        path, _, name = request.input_from.rpartition(":")
        if path and not os.path.isfile(path):
            raise BadFlag(f"--input-from: {path} does not exist")
        function = getattr(import_file(path) if path else module, name, None)
        if not callable(function):
            raise BadFlag(f"--input-from: {path or module.__file__} has no function `{name}`")
        return _spread(function())
    if not request.inputs:
        return None
    inputs = Inputs(())
    for text in request.inputs:
        if keyword := _KEYWORD.fullmatch(text):
            inputs.kwargs[keyword[1]] = _parse_input(keyword[2], module)
        else:
            inputs.args += (_parse_input(text, module),)
    return inputs


def _parse_input(text: str, module: ModuleType) -> Any:
    match = _SHAPE.fullmatch(text.strip())
    if not match or text.strip().isdigit():
        return evaluate("--input", text, module)
    shape, dtype = [int(size) for size in re.findall(r"\d+", match[1])], getattr(torch, match[2] or "float32", None)
    if not isinstance(dtype, torch.dtype):
        raise BadFlag(f"--input {text!r}: torch has no dtype `{match[2]}`")
    return torch.randn(shape, dtype=dtype) if dtype.is_floating_point else torch.randint(2, shape).to(dtype)


def _spread(value: Any) -> Inputs:
    if isinstance(value, dict):
        return Inputs((), value)
    return Inputs(value if isinstance(value, tuple) else (value,))


def candidates(model: nn.Module) -> Iterator[Inputs]:
    """Likeliest first."""
    if (example := getattr(model, "example_input_array", None)) is not None:
        yield _spread(example)
        return
    parameters = inspect.signature(model.forward).parameters.values()
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    needed = sum(parameter.kind in positional and parameter.default is parameter.empty for parameter in parameters)
    if not parameters:
        yield Inputs(())
    layers = islice(filter(None, map(_shapes_for, model.modules())), 2)  # the first may serve another argument
    for shape, tokens in dict.fromkeys(option for options in layers for option in options):
        args = tuple(torch.randint(tokens, shape) if tokens else torch.randn(shape) for _ in range(max(needed, 1)))
        flag = "x".join(map(str, shape)) + (":long" if tokens else "")
        yield Inputs(args, inferred=" ".join([f"--input {flag}"] * len(args)))


def _shapes_for(layer: nn.Module) -> list[tuple[tuple[int, ...], int]]:
    """Shapes that a layer accepts, each with the number of tokens if it takes indices, or else 0."""
    if isinstance(layer, nn.Embedding | nn.EmbeddingBag):
        return [(shape, layer.num_embeddings) for shape in ((_BATCH, _LENGTH), (_BATCH,))]
    if isinstance(layer, _CONVOLUTIONS):
        rank = len(layer.kernel_size)
        return [((_BATCH, layer.in_channels, *[side] * rank), 0) for side in _SIDES[rank]]
    if isinstance(layer, nn.BatchNorm2d):
        return [((_BATCH, layer.num_features, side, side), 0) for side in _SIDES[2]]
    if isinstance(layer, nn.GroupNorm):
        return [((_BATCH, layer.num_channels, side, side), 0) for side in _SIDES[2]]
    if isinstance(layer, nn.LayerNorm):
        return [((_BATCH, _LENGTH, *layer.normalized_shape), 0)]
    names = ("in_features", "input_size", "embed_dim", "num_features")
    width = next((getattr(layer, name) for name in names if hasattr(layer, name)), None)
    if not width or not type(layer).__module__.startswith("torch.") or not isinstance(width, int):
        return []
    return [((_BATCH, _LENGTH, width), 0), ((_BATCH, width), 0)]
