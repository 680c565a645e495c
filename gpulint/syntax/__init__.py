"""Reads Python text into compact, cacheable facts."""
