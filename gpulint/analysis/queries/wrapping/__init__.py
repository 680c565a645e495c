"""What must be established before a use of a model is sent through its wrapper, or around it."""
