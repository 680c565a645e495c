"""The parts of GPU202: what is read from the wrong side of a wrapper, and how to mend it."""
