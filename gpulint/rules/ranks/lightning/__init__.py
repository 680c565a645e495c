"""The parts of the rules on ranks that are about Lightning's hooks."""
