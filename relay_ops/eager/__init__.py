"""The frameworks' own functions, run at once on arrays."""
