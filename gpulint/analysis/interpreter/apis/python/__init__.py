"""Python's own library, and what is called much like it: paths, files and random numbers."""
