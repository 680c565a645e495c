"""Makes one card, or the CPU, look like several GPUs."""
