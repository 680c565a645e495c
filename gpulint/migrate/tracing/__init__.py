"""Follows one program from its first line, and records all that it may do.

`gpulint.analysis` reports what is sure and skips the rest. A conversion must not overlook anything, so here a value
is everything that it may be, and no call of the project's is left out.
"""
