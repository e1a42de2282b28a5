"""Templates for CPUs. They use AVX-512 or AVX2 where the machine has it, and portable vectors elsewhere."""

from schedules.template import Template

TEMPLATES: dict[str, Template] = {}
