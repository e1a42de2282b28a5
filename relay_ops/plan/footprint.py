"""How much memory a call holds at once, which the memory limit bounds."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from relay_ops.graph.nodes import MEMORY_LIMIT, Check, Tensor, flatten
from relay_ops.graph.substitute import typical_numbers
from relay_ops.ir import scalar
from relay_ops.ir.scalar import Value
from relay_ops.plan.fusion import base_of
from relay_ops.plan.memory import Arena, bytes_of, lifetimes
from relay_ops.plan.steps import Plan

REFUSAL = ("this call needs ", " bytes at once, over the memory limit of ", " (RELAY_OPS_MEMORY_LIMIT)")
_MOST_STATISTICS = 4096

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
    steps = [(n, step) for n, step in enumerate(plan.steps) if step.takes_memory or step.routine or step.section]
    sizes = [
        scalar.select(step.guard, bytes_of(step.output), 0)
        if step.takes_memory and step.output not in arena.offsets
        else 0
        for _, step in steps
    ]
    stages = itertools.accumulate(map(plan.stage, sizes), max)
    carried = sum(map(bytes_of, plan.inputs), MEMORY_HELD) if plan.routine else 0
    # The bytes that are held, by the last step that needs them.
    held: dict[int, Value] = defaultdict(int, {len(plan.steps): arena.size + carried})
    refusal = (*REFUSAL[:-1], REFUSAL[-1] + _reason(plan, spans))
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
            elif step.kernel or step.section:
                outputs.append(step.output)
        peak = scalar.maximum(peak, sum(held.values()))
        found.checks.append(Check(scalar.less_equal(peak, MEMORY_LIMIT), refusal, (peak, MEMORY_LIMIT)))
        found.room.update(dict.fromkeys(outputs, MEMORY_LIMIT - peak))
    return found


def _may_be_an_image(tensor: Tensor) -> bool:
    """And not a statistic with a few numbers for each image."""
    each = scalar.product(tensor.type.shape[1:])
    return not scalar.known(each) or each > _MOST_STATISTICS


def needing_whole(readers: Mapping[Tensor, Tensor]) -> str:
    """For a refusal: the operator that reads the largest of these tensors. `readers` has a kernel's result for each."""
    images = [tensor for tensor in readers if _may_be_an_image(tensor)]
    if not images:
        return ""
    sizes = dict(zip(images, typical_numbers(list(map(bytes_of, images))), strict=True))
    tensor = max(images, key=sizes.__getitem__)
    pending = [readers[tensor]]
    for result in pending:
        sources = flatten(result.node.inputs) if result.node else []
        if result.node and tensor in map(base_of, sources):
            return f"; {result.node.label} needs the whole image"
        pending += [source for source in sources if source.position > tensor.position and source not in pending]
    return ""


def _reason(plan: Plan, intermediates: Collection[Tensor]) -> str:
    """Only a plan for bands has one, as in any other every operator takes whole tensors."""
    if not any(step.section for step in plan.steps):
        return ""
    read = ((base_of(tensor), step.output) for step in reversed(plan.steps) if step.kernel for tensor in step.inputs)
    return needing_whole({tensor: reader for tensor, reader in read if tensor in intermediates})
