"""The libraries that run the training."""
