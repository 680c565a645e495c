"""GPU1: where tensors and layers are."""
