"""Estimates each GPU's memory under each strategy. All but `running` and `report` runs in the user's Python."""
