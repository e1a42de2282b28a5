"""How operators run fast: templates with knobs, and plain loops for everything else."""
