"""Activation checkpointing."""

CHECKPOINT = "torch.utils.checkpoint.checkpoint"
"""Reentrant unless it is given `use_reentrant=False`."""
