"""Layers that stand in for one that is too large. Each is built from the original, and computes the same."""

import copy
from typing import Any

import torch
from torch import nn


class StandIn(nn.Module):
    """Answers for the original where the model asks about it, as for `hidden_size`."""

    def __init__(self, whole: nn.Module) -> None:
        super().__init__()
        vars(self).update({name: value for name, value in vars(whole).items() if isinstance(value, (int, float))})

    def flatten_parameters(self) -> None:
        pass  # recurrent parts do so when they are moved


class StackedRNN(StandIn):
    """An LSTM, GRU or RNN of several layers, as one module for each."""

    def __init__(self, whole: Any) -> None:
        super().__init__(whole)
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


class SlicedLinear(StandIn):
    """Each part computes some of the output features."""

    def __init__(self, whole: nn.Linear, count: int) -> None:
        super().__init__(whole)
        self.parts = nn.ModuleList()
        for number in range(count):
            part = nn.Linear(whole.in_features, 1, bias=False, device="meta")
            for name, weight in whole.named_parameters():
                setattr(part, name, slice_of(weight, count, number))
            part.out_features = len(part.weight)
            self.parts.append(part)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.cat([part(x) for part in self.parts], dim=-1)


class SlicedEmbedding(StandIn):
    """Each part holds some columns of every row."""

    def __init__(self, whole: nn.Embedding, count: int) -> None:
        super().__init__(whole)
        self.parts = nn.ModuleList()
        for number in range(count):
            part = copy.deepcopy(whole, {id(whole.weight): slice_of(whole.weight, count, number, dim=1)})
            part.embedding_dim = part.weight.size(1)
            self.parts.append(part)

    def forward(self, indices: torch.Tensor) -> torch.Tensor:
        return torch.cat([part(indices) for part in self.parts], dim=-1)


class TiedLinear(StandIn):
    """Shares the parts of a sliced embedding, so each takes some of the input features."""

    def __init__(self, whole: nn.Linear, embedding: Any) -> None:
        super().__init__(whole)
        self.parts = nn.ModuleList()
        for number, source in enumerate(embedding.parts):
            part = nn.Linear(source.embedding_dim, whole.out_features, bias=False, device="meta")
            part.weight = source.weight
            part.register_parameter("bias", None if number else whole.bias)
            self.parts.append(part)

    def forward(self, x: torch.Tensor) -> Any:
        return sum(part(own) for part, own in zip(self.parts, x.tensor_split(len(self.parts), -1), strict=True))


class LSTMSlice(nn.Module):
    """One time step for some of the hidden units, which need all of the last hidden state."""

    def __init__(self, whole: Any, suffix: str, count: int, number: int) -> None:
        super().__init__()
        self.weights = nn.ParameterDict({"bias_ih": None, "bias_hh": None})
        for name, weight in (each for each in whole.named_parameters() if each[0].endswith(suffix)):
            gates = weight.detach().unflatten(0, (4, -1)).tensor_split(count, 1)[number]
            self.weights[name.removesuffix(suffix)] = nn.Parameter(gates.flatten(0, 1).clone(), weight.requires_grad)

    def forward(self, x: torch.Tensor, hidden: torch.Tensor, cell: torch.Tensor) -> Any:
        gates = nn.functional.linear(x, self.weights["weight_ih"], self.weights["bias_ih"])
        gates = gates + nn.functional.linear(hidden, self.weights["weight_hh"], self.weights["bias_hh"])
        keep_new, keep_old, new, show = gates.chunk(4, -1)
        cell = keep_old.sigmoid() * cell + keep_new.sigmoid() * new.tanh()
        return show.sigmoid() * cell.tanh(), cell


class SlicedLSTM(StandIn):
    """An LSTM of one layer. The GPUs exchange its state at every time step, which is slow."""

    def __init__(self, whole: nn.LSTM, count: int) -> None:
        super().__init__(whole)
        self.hidden_size, self.time = whole.hidden_size, int(whole.batch_first)
        self.count, suffixes = count, ["_l0", "_l0_reverse"][: 1 + whole.bidirectional]
        self.parts = nn.ModuleList(LSTMSlice(whole, each, count, n) for each in suffixes for n in range(count))

    def forward(self, x: torch.Tensor, hx: Any = None) -> Any:
        directions = len(self.parts) // self.count
        zeros = x.new_zeros(directions, x.size(1 - self.time), self.hidden_size)
        hiddens, cells = (zeros, zeros) if hx is None else hx
        results = [self.run(x, hiddens[each], cells[each], each) for each in range(directions)]
        outputs, hiddens, cells = zip(*results, strict=True)
        return torch.cat(outputs, -1), (torch.stack(hiddens), torch.stack(cells))

    def run(self, x: torch.Tensor, hidden: torch.Tensor, cell: torch.Tensor, direction: int) -> Any:
        parts = list(self.parts)[direction * self.count : (direction + 1) * self.count]
        outputs, order = [], -1 if direction else 1
        for step in x.unbind(self.time)[::order]:
            cells = cell.tensor_split(self.count, -1)
            results = [part(step, hidden, own) for part, own in zip(parts, cells, strict=True)]
            hidden, cell = (torch.cat(each, -1) for each in zip(*results, strict=True))
            outputs.append(hidden)
        return torch.stack(outputs[::order], self.time), hidden, cell
