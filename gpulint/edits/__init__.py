"""Rewrites of expressions and statements, batches of them, and writing the result."""
