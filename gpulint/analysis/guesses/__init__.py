"""Every inference from what something is called. See docs/architecture.md for what a guess may support."""
