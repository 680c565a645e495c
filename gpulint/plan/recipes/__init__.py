"""The code that a plan prints. The layers here are also what it measures."""
