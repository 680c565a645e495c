"""Where a call leads, and whether it is followed."""
