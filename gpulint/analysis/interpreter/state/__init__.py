"""What one trace keeps while it runs, and how branches fork and merge it."""
