"""Templates that combine many elements into few."""
