"""Finds the `x` of `.to(x.device)`: something that is a tensor, on the right device, on every path to a line."""
