"""Applies the findings' fixes: planned in memory first, written afterwards."""
