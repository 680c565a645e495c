"""A step that calls several networks, as one model."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_leaves


class Networks(nn.ModuleList):
    """Calls them one after another, each with the inputs that it got. The printed code takes a plain list of them."""

    def __init__(self, calls: Sequence[tuple[nn.Module, bool]]) -> None:
        """Each call is a network, and whether it has gradients."""
        networks = list(dict.fromkeys(each for each, _ in calls))
        super().__init__(networks)
        self.order = [(networks.index(each), has_gradients) for each, has_gradients in calls]

    def forward(self, *inputs: Any, zero: torch.Tensor) -> Any:
        """`zero` comes with the batch, so that a split returns every result to the batch's GPU."""
        results = []
        for (position, has_gradients), (args, kwargs) in zip(self.order, inputs, strict=True):
            with torch.set_grad_enabled(has_gradients):
                results.append(self[position](*args, **kwargs))
        return sum((each.float().mean() for each in tree_leaves(results) if torch.is_tensor(each)), zero)
