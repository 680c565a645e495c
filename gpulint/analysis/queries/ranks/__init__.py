"""Which processes run a line, and what differs between them."""
