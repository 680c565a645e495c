"""Findings as text, one module for each format. Source text and file names pass through `text.printable`."""
