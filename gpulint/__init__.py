"""Finds, fixes and reproduces multi-GPU bugs in PyTorch code.

The command line is the public interface. Every module below this one is private.
"""

__version__ = "0.1.0"
