"""Attributes, items and environment variables, and calls into unseen code."""
