"""Stands in for visdom, for programs that import it and are run without it."""

Visdom = None
