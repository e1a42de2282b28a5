"""Templates for CPUs. They use AVX-512 or AVX2 where the machine has it, and portable vectors elsewhere."""

from schedules.x86.blocks import FROM_STACK, TO_STACK
from schedules.x86.conv2d import CONV2D
from schedules.x86.resize import RESIZE

TEMPLATES = {template.name: template for template in (CONV2D, FROM_STACK, RESIZE, TO_STACK)}
