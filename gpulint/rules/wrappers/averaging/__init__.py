"""The causes of GPU209: backward passes that DDP skips, and weights that it does not hold."""
