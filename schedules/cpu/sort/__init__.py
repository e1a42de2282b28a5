"""Templates that order and select."""
