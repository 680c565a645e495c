"""GPU4: what ranks must do alike."""
