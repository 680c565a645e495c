"""From one traced training step to the memory of each strategy. Nothing here needs torch."""
