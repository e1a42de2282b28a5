"""Running at build time the kernels that need only weights and known sizes, such as those of masks and anchors.

Their results become constants of the module's code, so its weights are still those that all modules share.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from relay_ops.codegen.build import build
from relay_ops.codegen.choices import Choices
from relay_ops.codegen.packing import weights_for
from relay_ops.codegen.shape_function import sources_of
from relay_ops.codegen.target import machine_for
from relay_ops.graph.elaborate import Example
from relay_ops.graph.nodes import Check, Tensor
from relay_ops.ir.module import IRModule, constants_of
from relay_ops.plan.fixed import fixed_tensors, remaining
from relay_ops.plan.steps import Plan, Step, make_plan
from relay_ops.runtime import pool
from relay_ops.runtime.cpu import lacking
from relay_ops.runtime.library import Library, as_tensor, ffi, refusal
from relay_ops.store.cache import Cache

# Of all that their kernels hold at once.
_MAX_WORKING_BYTES = 256 * 2**20


def specialised_plan(module: IRModule, examples: Sequence[Example], choices: Choices, cache: Cache) -> Plan:
    plan = make_plan(module, examples)
    fixed = fixed_tensors(plan, choices.machine)
    steps, folded = remaining(plan, fixed)
    if not folded:
        return plan
    if lacking(choices.machine.isa.cpu_flags):
        choices = Choices(machine_for("cpu"))
    built = build(_plan_for(plan, folded, fixed), choices, cache)
    weights = ffi().Array(list(map(as_tensor, weights_for(built, constants_of(module), cache))))
    try:
        results = Library(built.code).call("main", weights, (), 1, _MAX_WORKING_BYTES)
        data = {tensor: np.from_dlpack(result).copy() for tensor, result in zip(folded, results, strict=True)}
    except Exception as error:
        if refusal(error):  # Each call then raises it, unless it has more memory.
            return plan
        raise
    finally:
        results = None
        pool.empty()
    steps = [Step(step.output, (), True, data=data[step.output]) if step.output in data else step for step in steps]
    return replace(plan, steps=steps)


def _plan_for(plan: Plan, results: Sequence[Tensor], fixed: set[Tensor]) -> Plan:
    """With the checks that keep its kernels within their data."""
    checks = [check for check in plan.checks if fixed.issuperset(_read_by(check))]
    read = frozenset(tensor for check in checks for tensor in _read_by(check))
    needed, steps = {*results, *read}, []
    for step in reversed(plan.steps):
        if step.output in needed:
            steps.append(step)
            needed.update(step.inputs)
    return replace(plan, inputs=[], steps=steps[::-1], checks=checks, result=tuple(results), read_by_value=read)


def _read_by(check: Check) -> list[Tensor]:
    return sources_of(check.scalars)
