"""The Relax VM program that runs a plan, so that a whole model is one native call.

`main(weights, threads, memory_limit, *inputs)` returns one tensor, or an array of them.
`main_into` takes the output as a last argument, where the one result comes straight from a kernel.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tvm
from tvm import ir, relax

from relay_ops.compiler.kernel import Kernel
from relay_ops.compiler.plan import Plan, Step
from relay_ops.compiler.shape_function import shape_function, sources_of
from relay_ops.graph.nodes import Check, Tensor, flatten
from relay_ops.ir import scalar
from relay_ops.ir.scalar import Scalar, Value

_WEIGHTS, _THREADS, _MEMORY_LIMIT, _FIRST_INPUT = range(4)
_IMMEDIATE, _FROM_HEAP = range(2)


def _storage_bytes(tensor: Tensor) -> Value:
    """Rounded up, so that the VM's pool can serve sizes that it has never seen from pages already mapped."""
    size = scalar.product([np.dtype(tensor.type.dtype).itemsize, *tensor.type.shape])
    return scalar.round_up_to_eighths(scalar.maximum(size, 64))


class _Sizes:
    """The heap that holds a call's run-time scalars, and the function of each stage that fills it."""

    def __init__(self, plan: Plan) -> None:
        self.slots: dict[Scalar, int] = {}
        for step in plan.steps:
            storage = [_storage_bytes(step.output)] if step.kernel else []
            for value in (*step.scalars, *step.output.type.shape, *storage, step.guard, step.condition):
                if isinstance(value, Scalar):
                    self.slots.setdefault(value, len(self.slots))
        slots: dict[int, dict[Scalar, int]] = defaultdict(dict, {0: {}})
        checks: dict[int, list[Check]] = defaultdict(list)
        for value, slot in self.slots.items():
            slots[value.stage][value] = slot
        for check in plan.checks:
            checks[max(value.stage for value in (check.condition, *check.values))].append(check)
        self.arguments: dict[int, Sequence[Tensor]] = {}
        self.functions: dict[Any, Any] = {}
        for stage in sorted({*slots, *checks}):
            values = [*slots[stage], *(v for check in checks[stage] for v in (check.condition, *check.values))]
            tensors = self.arguments[stage] = sources_of(values) if stage else plan.inputs
            symbol = f"sizes{stage}"
            function = shape_function(symbol, tensors, checks[stage], slots[stage], check_types=not stage)
            self.functions[ir.GlobalVar(symbol)] = function


def assemble(plan: Plan, symbol_of: Callable[[Kernel], str]) -> tuple[Any, dict[Any, Any]]:
    """The VM's program, and the TIR functions that it calls besides the kernels."""
    program, sizes = relax.ExecBuilder(), _Sizes(plan)
    _Function(program, plan, sizes, symbol_of).emit("main", into=False)
    if any(step.kernel and step.output is plan.result for step in plan.steps):
        _Function(program, plan, sizes, symbol_of).emit("main_into", into=True)
    return program, sizes.functions


class _Function:
    def __init__(self, program: Any, plan: Plan, sizes: _Sizes, symbol_of: Callable[[Kernel], str]) -> None:
        self._program, self._plan, self._sizes, self._symbol_of = program, plan, sizes, symbol_of
        self._registers = {tensor: _FIRST_INPUT + number for number, tensor in enumerate(plan.inputs)}
        self._scalars: dict[Scalar, int] = {}
        self._count = _FIRST_INPUT + len(plan.inputs)

    def _fresh(self) -> int:
        self._count += 1
        return self._count - 1

    def _builtin(self, name: str, *arguments: Any, into: int | None = None) -> int:
        register = self._fresh() if into is None else into
        self._program.emit_call(f"vm.builtin.{name}", list(arguments), register)
        return register

    def emit(self, name: str, *, into: bool) -> None:
        program, plan = self._program, self._plan
        if into:
            self._registers[plan.result] = self._fresh()
        results, last_use = flatten(plan.result), {}
        for step in plan.steps:
            for tensor in (step.output, *step.inputs, *self._sizes.arguments.get(step.output.position, ())):
                last_use[tensor] = step
        with program.function(name, num_inputs=self._count):
            self._heap = self._builtin("alloc_shape_heap", program.vm_state(), program.imm(len(self._sizes.slots) + 1))
            self._run_stage(0)
            for step in plan.steps:
                self._step(step)
                self._run_stage(step.output.position)
                for tensor in dict.fromkeys([*step.inputs, step.output]):
                    if tensor.node and last_use[tensor] is step and tensor not in results:
                        self._builtin("null_value", into=self._registers[tensor])
            registers = [self._registers[tensor] for tensor in results]
            program.emit_ret(
                registers[0] if isinstance(plan.result, Tensor) else self._builtin("make_tuple", *registers)
            )

    def _run_stage(self, stage: int) -> None:
        if stage in self._sizes.arguments:
            tensors = [self._tensor(tensor) for tensor in self._sizes.arguments[stage]]
            self._program.emit_call(f"sizes{stage}", [self._heap, _MEMORY_LIMIT, *tensors])

    def _tensor(self, tensor: Tensor) -> int:
        if tensor not in self._registers:
            self._registers[tensor] = self._builtin(
                "tuple_getitem", _WEIGHTS, self._program.imm(self._plan.weights[tensor])
            )
        return self._registers[tensor]

    def _source(self, value: Value) -> list[int]:
        how, what = (_FROM_HEAP, self._sizes.slots[value]) if isinstance(value, Scalar) else (_IMMEDIATE, value)
        return [self._program.imm(how), self._program.imm(what)]

    def _scalar(self, value: Scalar) -> int:
        if value not in self._scalars:
            self._scalars[value] = self._builtin("make_prim_value", self._heap, *self._source(value))
        return self._scalars[value]

    def _shape(self, dims: Sequence[Value]) -> Any:
        if scalar.known(*dims):
            return tuple(dims)
        sources = [item for dim in dims for item in self._source(dim)]
        return self._builtin("make_shape", self._heap, self._program.imm(len(dims)), *sources)

    def _step(self, step: Step) -> None:
        program, output = self._program, step.output
        inputs, shape = [self._tensor(tensor) for tensor in step.inputs], self._shape(output.type.shape)
        given = output in self._registers
        # Each entry is one instruction, so that a false guard can jump over them.
        calls: list[tuple[str, list[Any], int | None]] = []
        register = self._registers[output] if given else self._fresh()
        self._registers[output] = register
        if step.kernel:
            if not given:
                size = self._shape([_storage_bytes(output)])
                storage = [
                    program.vm_state(),
                    size,
                    program.imm(0),
                    tvm.DataType("uint8"),
                    program.convert_constant("global"),
                ]
                view = [register, program.imm(0), shape, tvm.DataType(output.type.dtype)]
                calls += [("vm.builtin.alloc_storage", storage, register), ("vm.builtin.alloc_tensor", view, register)]
            scalars = [self._scalar(value) for value in step.scalars]
            calls.append((self._symbol_of(step.kernel), [*inputs, register, *scalars, _THREADS], None))
        elif step.condition is not None:
            # Picking needs no jump: the tensor of the branch that was not taken is simply absent.
            pair = [inputs[1], inputs[0]]
            calls.append(("vm.builtin.make_tuple", pair, register))
            calls.append(("vm.builtin.tuple_getitem", [register, self._scalar(step.condition)], register))
        else:
            calls.append(("vm.builtin.reshape", [inputs[0], shape], register))
        if isinstance(step.guard, Scalar):
            guard = self._scalar(step.guard)
            self._builtin("null_value", into=register)
            program.emit_if(guard, len(calls) + 1)
        for name, arguments, destination in calls:
            program.emit_call(name, arguments, destination)
