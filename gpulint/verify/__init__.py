"""Runs the user's code on two or more GPUs, real or logical, and reports what went wrong.

The modules at this level run in gpulint's own process and never import torch. `boot`, `runtime` and `harness` run
inside the user's processes, possibly under another interpreter: they may import the standard library and torch only.
"""
