"""Tracing, scripting and ONNX."""

from gpulint.libraries.words import words

EXPORT_TESTS = words("jit.is_tracing jit.is_scripting onnx.is_in_onnx_export", "torch.")
"""False whenever a model runs as plain Python."""
