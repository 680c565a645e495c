"""From a file's bytes to its tree and summary."""
