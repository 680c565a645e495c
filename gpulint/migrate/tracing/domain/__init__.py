"""Values, the marks that they carry, events, and where a trace stands."""
