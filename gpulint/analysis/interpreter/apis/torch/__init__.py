"""PyTorch, apart from sharding."""
