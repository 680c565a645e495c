"""The fixes that change where a tensor or layer is put, and the conditions that make them safe. Start at `moves`."""
