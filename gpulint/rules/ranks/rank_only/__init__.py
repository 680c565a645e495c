"""What only the main process counts, opens, steps or loads."""
