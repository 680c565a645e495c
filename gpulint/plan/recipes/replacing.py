"""Chooses the stand-ins for a layer that is too large."""

from typing import Any, NamedTuple

from torch import nn

from gpulint.plan.estimating.layers import Layers
from gpulint.plan.estimating.timeline import parent_of
from gpulint.plan.recipes import layers as stand_ins


class Replacement(NamedTuple):
    path: str
    recipe: str
    parts: int | None = None
    tied_to: str = ""
    """The stand-in whose weights it shares."""

    def apply(self, model: nn.Module) -> nn.Module:
        extra = [model.get_submodule(self.tied_to)] if self.tied_to else [self.parts] * bool(self.parts)
        stand_in: nn.Module = getattr(stand_ins, self.recipe)(model.get_submodule(self.path), *extra)
        if not self.path:
            return stand_in
        model.set_submodule(self.path, stand_in)
        return model

    @property
    def code(self) -> str:
        extra = f', model.get_submodule("{self.tied_to}")' if self.tied_to else f", {self.parts}" * bool(self.parts)
        if not self.path:
            return f"model = {self.recipe}(model{extra})"
        return f'model.set_submodule("{self.path}", {self.recipe}(model.get_submodule("{self.path}"){extra}))'


def next_replacements(model: nn.Module, layers: Layers, gpus: int) -> list[Replacement]:
    """For the largest layer that can be taken apart, and those that are tied to it."""
    for path in (each for each in layers.leaves() if layers.cost(each) > layers.cost("") / (2 * gpus)):
        layer = model.get_submodule(path)
        if type(layer) in (nn.LSTM, nn.GRU, nn.RNN) and layer.num_layers != 1:
            return [Replacement(path, "StackedRNN")]
        holder = model.get_submodule(parent_of(parent_of(path)))
        is_part = isinstance(holder, stand_ins.StandIn) and not isinstance(holder, stand_ins.StackedRNN)
        if is_part or not _is_sliceable(layer):
            continue
        if not layers.shares_weights(path):
            return [Replacement(path, f"Sliced{type(layer).__name__}", gpus)]
        if tied := _with_tied(model, vars(layer)["_parameters"].get("weight"), gpus):
            return tied
    return []


def _with_tied(model: nn.Module, weight: object, gpus: int) -> list[Replacement]:
    """One embedding, and the output layers that use its table."""
    holders = {path: each for path, each in model.named_modules() if any(w is weight for w in each.parameters(False))}
    heads = [path for path, each in holders.items() if type(each) is nn.Linear]
    tables = [path for path, each in holders.items() if type(each) is nn.Embedding and _is_sliceable(each)]
    if len(tables) != 1 or not heads or len(heads) + 1 != len(holders):
        return []
    tied = (Replacement(each, "TiedLinear", gpus, tables[0]) for each in heads)
    return [Replacement(tables[0], "SlicedEmbedding", gpus), *tied]


def _is_sliceable(layer: Any) -> bool:
    if type(layer) is nn.LSTM:
        return not layer.proj_size
    return type(layer) is nn.Linear or (type(layer) is nn.Embedding and layer.max_norm is None)
