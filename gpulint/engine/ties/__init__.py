"""Which code shares a process, and which an environment."""
