"""Runs a program on abstract values, and records events for the rules."""
