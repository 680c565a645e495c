"""For GPU401: which collectives really wait, and how to say so."""
