"""Reads Python text into compact, cacheable trees."""
