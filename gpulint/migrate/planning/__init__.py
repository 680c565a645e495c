"""Decides, from a trace, what to change in a program and what stands in the way."""
