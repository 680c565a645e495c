"""Activation checkpointing."""

CHECKPOINTS = frozenset({"torch.utils.checkpoint.checkpoint"})
"""Reentrant unless they are given `use_reentrant=False`."""
