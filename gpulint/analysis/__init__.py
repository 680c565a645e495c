"""One flow analysis for all rules: what each value is, and where each line runs."""
