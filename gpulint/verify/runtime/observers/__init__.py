"""Watches for the failures that raise nothing. The same on real and logical GPUs."""
