"""Layers that stand in for one that is too large. Each is built from the original, and computes the same."""

import copy
from typing import Any

import torch
from torch import nn


class StackedRNN(nn.Module):
    """An LSTM, GRU or RNN of several layers, as one module for each."""

    def __init__(self, whole: Any) -> None:
        super().__init__()
        self.dropout, self.directions = whole.dropout, 1 + whole.bidirectional
        self.is_lstm, self.layers = isinstance(whole, nn.LSTM), nn.ModuleList()
        for number in range(whole.num_layers):
            options = {name: getattr(whole, name) for name in ("bias", "batch_first", "bidirectional")}
            options |= {name: getattr(whole, name) for name in ("proj_size", "nonlinearity") if vars(whole).get(name)}
            inputs = getattr(whole, f"weight_ih_l{number}").size(1)
            layer = type(whole)(inputs, whole.hidden_size, **options, device="meta")
            for name in list(layer.state_dict()):
                setattr(layer, name, getattr(whole, name.replace("_l0", f"_l{number}")))
            self.layers.append(layer)

    def flatten_parameters(self) -> None:
        pass  # each layer does so when it is moved

    def forward(self, x: Any, hx: Any = None) -> Any:
        finals = []
        for number, layer in enumerate(self.layers):
            own = slice(number * self.directions, (number + 1) * self.directions)
            if number and torch.is_tensor(x):
                x = nn.functional.dropout(x, self.dropout, self.training)
            elif number:
                x = x._replace(data=nn.functional.dropout(x.data, self.dropout, self.training))
            x, final = layer(x, None if hx is None else (hx[0][own], hx[1][own]) if self.is_lstm else hx[own])
            finals.append(final)
        return x, tuple(map(torch.cat, zip(*finals, strict=True))) if self.is_lstm else torch.cat(finals)


def slice_of(weight: Any, count: int, number: int, dim: int = 0) -> nn.Parameter:
    return nn.Parameter(weight.detach().tensor_split(count, dim)[number].clone(), weight.requires_grad)


class SlicedLinear(nn.Module):
    """Each part computes some of the output features."""

    def __init__(self, whole: nn.Linear, count: int) -> None:
        super().__init__()
        self.parts = nn.ModuleList()
        for number in range(count):
            part = nn.Linear(whole.in_features, 1, bias=False, device="meta")
            for name, weight in whole.named_parameters():
                setattr(part, name, slice_of(weight, count, number))
            part.out_features = len(part.weight)
            self.parts.append(part)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.cat([part(x) for part in self.parts], dim=-1)


class SlicedEmbedding(nn.Module):
    """Each part holds some columns of every row."""

    def __init__(self, whole: nn.Embedding, count: int) -> None:
        super().__init__()
        self.parts = nn.ModuleList()
        for number in range(count):
            part = copy.deepcopy(whole, {id(whole.weight): slice_of(whole.weight, count, number, dim=1)})
            part.embedding_dim = part.weight.size(1)
            self.parts.append(part)

    def forward(self, indices: torch.Tensor) -> torch.Tensor:
        return torch.cat([part(indices) for part in self.parts], dim=-1)


class LSTMSlice(nn.Module):
    """One time step for some of the hidden units, which need all of the last hidden state."""

    def __init__(self, whole: Any, count: int, number: int) -> None:
        super().__init__()
        self.weights = nn.ParameterDict({"bias_ih": None, "bias_hh": None})
        for name, weight in whole.named_parameters():
            gates = weight.detach().unflatten(0, (4, -1)).tensor_split(count, 1)[number]
            self.weights[name.removesuffix("_l0")] = nn.Parameter(gates.flatten(0, 1).clone(), weight.requires_grad)

    def forward(self, x: torch.Tensor, hidden: torch.Tensor, cell: torch.Tensor) -> Any:
        gates = nn.functional.linear(x, self.weights["weight_ih"], self.weights["bias_ih"])
        gates = gates + nn.functional.linear(hidden, self.weights["weight_hh"], self.weights["bias_hh"])
        keep_new, keep_old, new, show = gates.chunk(4, -1)
        cell = keep_old.sigmoid() * cell + keep_new.sigmoid() * new.tanh()
        return show.sigmoid() * cell.tanh(), cell


class SlicedLSTM(nn.Module):
    """An LSTM of one layer and one direction. The GPUs exchange its state at every time step, which is slow."""

    def __init__(self, whole: nn.LSTM, count: int) -> None:
        super().__init__()
        self.hidden_size, self.time = whole.hidden_size, int(whole.batch_first)
        self.parts = nn.ModuleList(LSTMSlice(whole, count, number) for number in range(count))

    def flatten_parameters(self) -> None:
        pass  # cuDNN does not run this layer

    def forward(self, x: torch.Tensor, hx: Any = None) -> Any:
        zeros = x.new_zeros(x.size(1 - self.time), self.hidden_size)
        hidden, cell = (zeros, zeros) if hx is None else (hx[0][0], hx[1][0])
        outputs = []
        for step in x.unbind(self.time):
            cells = cell.tensor_split(len(self.parts), -1)
            results = [part(step, hidden, own) for part, own in zip(self.parts, cells, strict=True)]
            hidden, cell = (torch.cat(each, -1) for each in zip(*results, strict=True))
            outputs.append(hidden)
        return torch.stack(outputs, self.time), (hidden[None], cell[None])
