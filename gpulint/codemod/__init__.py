"""Builds each rewrite with libcst, on the one expression it concerns, and turns it into a text edit."""
