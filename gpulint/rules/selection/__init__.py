"""GPU3: which GPU a process uses."""
