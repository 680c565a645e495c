"""Traces a training step on the meta device, where tensors have sizes and no memory."""
