"""GPU5: Lightning and Accelerate."""
