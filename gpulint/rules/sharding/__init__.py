"""GPU6: models whose weights are divided among the ranks."""
