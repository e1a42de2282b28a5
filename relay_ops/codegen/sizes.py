"""The run-time scalars of a plan: where each is kept, and the function that works it out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tvm import ir

from relay_ops.codegen.bands.table import Table
from relay_ops.codegen.shape_function import IS_TRIAL, shape_function, sources_of
from relay_ops.dtypes import item_bytes
from relay_ops.graph.nodes import MEMORY_LIMIT, Check, Tensor
from relay_ops.ir import scalar
from relay_ops.ir.scalar import Scalar, Value
from relay_ops.limits import MAX_CALL_DEPTH
from relay_ops.plan.footprint import MEMORY_HELD, footprint
from relay_ops.plan.fusion import MAX_INPUTS
from relay_ops.plan.memory import bytes_of, plan_memory
from relay_ops.plan.steps import Plan, Step

# How many calls of routines have yet to return.
_DEPTH = scalar.leaf("depth", "int64", None, 0)


class Growth(NamedTuple):
    """The scalars of a step that joins its inputs in a buffer."""

    is_full: Value
    # The elements and the bytes of the buffer that then replaces it.
    length: Value
    size: Value
    # In bytes, where each input starts, and its size.
    places: Sequence[tuple[Value, Value]]

    @staticmethod
    def of(step: Step) -> Growth:
        assert step.store
        needed, sizes = scalar.product(step.output.type.shape), list(map(bytes_of, step.inputs))
        places = [(sum(sizes[:number]), size) for number, size in enumerate(sizes)]
        length = 2 * needed + 1
        return Growth(step.store.type.shape[0] <= needed, length, length * item_bytes(step.store.type.dtype), places)


class Sizes:
    """The heap that holds a call's run-time scalars, and the function of each stage that fills it."""

    def __init__(
        self, plan: Plan, name: str, gpu: bool, *, prefers_other: Callable[[Value], Value] | None = None
    ) -> None:
        """With `prefers_other`, which takes the arena's size, there is another plan for the calls that do not fit."""
        self.name, self.arena = name, plan_memory(plan)
        self.footprint = footprint(plan, self.arena)
        self.takes_other: Value = prefers_other(self.arena.size) if prefers_other else False
        checks = self.footprint.checks
        if prefers_other and checks and not plan.stage(fits := checks[0].condition):
            # A trial that does not fit is refused, as the real limit may leave room for this plan.
            self.takes_other = scalar.any_of(self.takes_other, scalar.negate(scalar.any_of(fits, IS_TRIAL)))
            checks[0] = replace(checks[0], condition=scalar.any_of(fits, self.takes_other))
        sections = [step for step in plan.steps if step.section]
        self.tables = {
            step.output: Table(step.section, number, len(sections), gpu=gpu)
            for number, step in enumerate(sections)
            if step.section
        }
        self.given = (MEMORY_LIMIT, MEMORY_HELD, _DEPTH) if plan.routine else (MEMORY_LIMIT,)
        self.inner_depth = _DEPTH + 1 if plan.routine else 1
        self.slots: dict[Scalar, int] = {}
        values = [value for step in plan.steps for value in self._values_of(step)]
        for value in (
            *values,
            *(jump.guard for jump in plan.jumps),
            self.takes_other,
            self.arena.size if gpu else None,
        ):
            if isinstance(value, Scalar):
                self.slots.setdefault(value, len(self.slots))
        # TVM's pool reuses a buffer only for a request of the same size, so sizes are rounded up to powers of two.
        # An unseen size then finds pages already mapped, few buffers lie idle, and untouched pages cost nothing.
        self.capacities: dict[Scalar, int] = {}
        apart = [
            bytes_of(s.output) for s in plan.steps if (s.kernel or s.is_reserved) and s.output not in self.arena.offsets
        ]
        apart += [Growth.of(step).size for step in plan.steps if step.store]
        for size in () if gpu else (self.arena.size, *apart):
            if isinstance(size, Scalar):
                self.capacities.setdefault(size, len(self.slots) + len(self.capacities))
        self.arguments: dict[int, Sequence[Tensor]] = {}
        self.functions: dict[Any, Any] = {}
        # Functions that only check types. One of a thousand arguments would take quadratic time to compile.
        self.type_checks: dict[str, Sequence[Tensor]] = {}
        # A call reaches a routine or a plan for bands through a function that has checked its inputs.
        self._is_outermost = not (plan.routine or sections)
        is_wide = len(plan.inputs) > MAX_INPUTS and self._is_outermost
        for start in range(0, len(plan.inputs), MAX_INPUTS) if is_wide else ():
            symbol = f"{name}_types{start}"
            tensors = self.type_checks[symbol] = plan.inputs[start : start + MAX_INPUTS]
            self.functions[ir.GlobalVar(symbol)] = shape_function(
                symbol, tensors, [], {}, {}, check_types=True, gpu=gpu
            )
        self._write_stages(plan, gpu)

    def _values_of(self, step: Step) -> Iterator[Value]:
        output = step.output
        yield from (*step.scalars, *(output.type.shape if step.field is None else ()), step.guard, step.condition)
        yield from (self.arena.offsets.get(output), self.footprint.room.get(output))
        if step.section:
            yield from self.tables[output].scalars
        if step.routine:
            yield from (self.footprint.held[output], self.inner_depth)
        if step.store:
            growth = Growth.of(step)
            yield from (growth.is_full, growth.length, *(value for place in growth.places for value in place))

    def _write_stages(self, plan: Plan, gpu: bool) -> None:
        slots: dict[int, dict[Scalar, int]] = defaultdict(dict, {0: {}})
        capacities: dict[int, dict[Scalar, int]] = defaultdict(dict)
        checks: dict[int, list[Check]] = defaultdict(list)
        for value, slot in self.slots.items():
            slots[plan.stage(value)][value] = slot
        for value, slot in self.capacities.items():
            capacities[plan.stage(value)][value] = slot
        for check in (*_depth_checks(plan), *plan.checks, *self.footprint.checks):
            checks[max(map(plan.stage, check.scalars))].append(check)
        for stage in sorted({*slots, *capacities, *checks}):
            checked = (value for check in checks[stage] for value in check.scalars)
            values = [*slots[stage], *capacities[stage], *checked]
            check_types = self._is_outermost and not (stage or self.type_checks)
            tensors = self.arguments[stage] = plan.inputs if check_types else sources_of(values)
            symbol = f"{self.name}_sizes{stage}"
            filled = slots[stage], capacities[stage]
            self.functions[ir.GlobalVar(symbol)] = shape_function(
                symbol, tensors, checks[stage], *filled, check_types=check_types, gpu=gpu, given=self.given
            )


def _depth_checks(plan: Plan) -> list[Check]:
    """Each call that is not a jump takes a frame of the thread's stack."""
    if not plan.routine:
        return []
    refusal = f"calls of {plan.routine.name} are nested more than {MAX_CALL_DEPTH:,} deep; only tail calls may be"
    return [Check(_DEPTH <= MAX_CALL_DEPTH, (refusal,), ())]
