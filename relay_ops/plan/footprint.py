"""How much memory a call holds at once, which the memory limit bounds."""

from __future__ import annotations

import itertools
from collections import defaultdict
from dataclasses import dataclass

from relay_ops.graph.nodes import MEMORY_LIMIT, Check, Tensor
from relay_ops.ir import scalar
from relay_ops.ir.scalar import Value
from relay_ops.plan.memory import Arena, bytes_of, lifetimes
from relay_ops.plan.steps import Plan

_REFUSAL = ("this call needs ", " bytes at once, over the memory limit of ", " (RELAY_OPS_MEMORY_LIMIT)")

# What the callers of a routine hold while it runs.
MEMORY_HELD = scalar.leaf("memory_held", "int64", None, 0)


@dataclass(frozen=True)
class Footprint:
    checks: list[Check]
    # By the output of each kernel, the bytes that the limit leaves for its scratch.
    room: dict[Tensor, Value]
    # By each call of a routine, the bytes that are held around it.
    held: dict[Tensor, Value]


def footprint(plan: Plan, arena: Arena) -> Footprint:
    """Of the arena and the tensors outside it. A check covers all the steps up to one whose size is not yet known."""
    spans, found = lifetimes(plan), Footprint([], {}, {})
    steps = [(number, step) for number, step in enumerate(plan.steps) if step.takes_memory or step.routine]
    sizes = [
        0 if step.routine or step.output in arena.offsets else scalar.select(step.guard, bytes_of(step.output), 0)
        for _, step in steps
    ]
    stages = itertools.accumulate(map(plan.stage, sizes), max)
    carried = sum(map(bytes_of, plan.inputs), MEMORY_HELD) if plan.routine else 0
    # The bytes that are held, by the last step that needs them.
    held: dict[int, Value] = defaultdict(int, {len(plan.steps): arena.size + carried})
    for _, part in itertools.groupby(zip(stages, steps, sizes, strict=True), key=lambda item: item[0]):
        peak: Value = 0
        outputs = []
        for _, (number, step), size in part:
            if ended := [last for last in held if last < number]:
                peak = scalar.maximum(peak, sum(held.values()))
                for last in ended:
                    del held[last]
            if step.output not in arena.offsets:
                held[spans[step.output][1] if step.output in spans else len(plan.steps)] += size
            if step.routine:
                found.held[step.output] = sum(held.values())
            elif step.kernel:
                outputs.append(step.output)
        peak = scalar.maximum(peak, sum(held.values()))
        found.checks.append(Check(scalar.less_equal(peak, MEMORY_LIMIT), _REFUSAL, (peak, MEMORY_LIMIT)))
        found.room.update(dict.fromkeys(outputs, MEMORY_LIMIT - peak))
    return found
