"""What happens to tensors, layers and wrappers."""
