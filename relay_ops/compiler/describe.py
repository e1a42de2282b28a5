"""Saying how a module's kernels will be scheduled."""

from __future__ import annotations

from relay_ops.compiler.lower import lower
from relay_ops.compiler.plan import make_plan
from relay_ops.compiler.target import machine_for
from relay_ops.ir.module import IRModule


def describe_kernels(module: IRModule, target: str) -> list[str]:
    """A line for each kernel of the generic module, in the order in which they run."""
    machine, lines = machine_for(target), []
    for step in make_plan(module).steps:
        if step.kernel:
            lowered = lower(step.kernel, machine, "kernel", {})
            knobs = ", ".join(f"{name}={value}" for name, value in lowered.config.items())
            schedule = f"template {lowered.template.name} ({knobs})" if lowered.template else "plain loops"
            lines.append(f"{step.kernel.name} -> {step.output.type}: {machine.name}, {schedule}")
    return lines
