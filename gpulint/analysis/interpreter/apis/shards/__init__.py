"""PyTorch's ways to divide weights among the ranks."""
