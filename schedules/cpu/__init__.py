"""Templates for CPUs. They use AVX-512 or AVX2 where the machine has it, and portable vectors elsewhere."""
