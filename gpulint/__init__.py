"""Finds, fixes and reproduces multi-GPU bugs in PyTorch code.

The command line is the public interface. Every module below this one is private.

PYTEST_DONT_REWRITE: `verify` imports this package before pytest starts, which would warn about that in a plugin.
"""

__version__ = "0.2.0"
