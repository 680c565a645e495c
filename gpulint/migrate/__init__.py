"""Converts a program for one GPU to DistributedDataParallel."""
