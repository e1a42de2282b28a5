"""Saying how a module's kernels will be scheduled."""

from __future__ import annotations

from collections.abc import Sequence

from relay_ops.codegen.choices import Choices
from relay_ops.codegen.lower import offered_knobs
from relay_ops.errors import printable
from relay_ops.plan.kernel import Kernel
from relay_ops.plan.sources import source_nodes
from relay_ops.plan.steps import Plan, Step


def describe_plan(plan: Plan, choices: Choices) -> list[str]:
    """A line for each kernel, in the order in which they run."""
    return [
        f"{_place(around, step)}{step.kernel.name} -> {step.output.type}: "
        f"{choices.machine.name}, {_schedule(step.kernel, choices)}{_from(step)}"
        for around, step in plan.all_steps()
        if step.kernel
    ]


def origin_of(kernel: Kernel, choices: Choices) -> str:
    """Where its schedule comes from."""
    if offered_knobs(kernel, choices.machine) is None:
        return "plain loops"
    match = choices.match(kernel)
    return "default" if match is None else "exact record" if match.exact else "nearby record"


def _from(step: Step) -> str:
    return f"; from {printable(', '.join(nodes))}" if (nodes := source_nodes(step)) else ""


def _place(around: Sequence[Step], step: Step) -> str:
    names = [call.routine.name for call in around if call.routine]
    return f"{'once ' * step.once}in {', in '.join(names)}: " if names else ""


def _schedule(kernel: Kernel, choices: Choices) -> str:
    knobs, origin = offered_knobs(kernel, choices.machine), origin_of(kernel, choices)
    if knobs is None or kernel.anchor is None:
        return origin
    template = kernel.anchor.template
    match = choices.match(kernel)
    config = {**{name: values[0] for name, values in knobs.items()}, **(match.config if match else {})}
    settings = ", ".join(f"{name}={value}" for name, value in config.items())
    if match:
        origin += f" ({match.source})" if match.exact else f" ({match.source}: {match.record.workload})"
    if not (match and match.exact) and (stale := choices.unusable(kernel)):
        origin += f"; {stale} of your records are for an earlier version of the template"
    return f"template {getattr(template, 'name', template)} ({settings}), {origin}"
