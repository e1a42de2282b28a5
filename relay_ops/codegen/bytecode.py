"""The Relax VM program that runs a plan, so that a whole model is one native call.

Exported folders hold these functions, so a change to them needs a new format in `runtime.manifest`:

- `main(weights, threads, memory_limit, *inputs)` returns one tensor, or an array of them.
- `variant`, with the same arguments, returns the number of the specialised function that `main` would
  hand them to, or 0 for the generic one. Only a library with specialised functions has it.
- `release()` makes the VM let go of its last result.

`main_into`, which is not part of the format, takes the output as a last argument, where the one result
comes straight from a kernel.

A program for a GPU runs on the host too, and calls `cuda_support.c` for its memory. Its weights and results are on
the GPU, and each input may be on either side.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import tvm
from tvm import ir, relax

from relay_ops.codegen import interrupts
from relay_ops.codegen.cuda.strided import Gather
from relay_ops.codegen.forms import Form, Packer
from relay_ops.codegen.shape_function import MIN_CAPACITY, shape_function, sources_of, variant_function
from relay_ops.graph.elaborate import Example
from relay_ops.graph.nodes import Check, Tensor, flatten
from relay_ops.ir import scalar
from relay_ops.ir.scalar import Scalar, Value
from relay_ops.plan.footprint import footprint
from relay_ops.plan.fusion import MAX_INPUTS
from relay_ops.plan.memory import bytes_of, plan_memory
from relay_ops.plan.steps import Plan, Step

_WEIGHTS, _THREADS, _MEMORY_LIMIT, _FIRST_INPUT = range(4)
_IMMEDIATE, _FROM_HEAP = range(2)
# A function, its arguments and the register for its result.
_Call = tuple[str, list[Any], int | None]


class Variant(NamedTuple):
    """The plan for inputs like `examples`."""

    examples: Sequence[Example]
    plan: Plan


class Linkage:
    """How a program reaches its kernels, and the weights that they take."""

    def __init__(self) -> None:
        # By each kernel's repr: its symbol, and the packers of the inputs that it takes packed.
        self.kernels: dict[str, tuple[str, Mapping[int, Packer]]] = {}
        # The position of each in the program's argument `weights`.
        self.forms: dict[Form, int] = {}

    def position(self, form: Form) -> int:
        return self.forms.setdefault(form, len(self.forms))


class _Sizes:
    """The heap that holds a call's run-time scalars, and the function of each stage that fills it."""

    def __init__(self, plan: Plan, name: str, gpu: bool) -> None:
        self.name, self.arena = name, plan_memory(plan)
        self.footprint = footprint(plan, self.arena)
        self.slots: dict[Scalar, int] = {}
        for step in plan.steps:
            offset, room = self.arena.offsets.get(step.output), self.footprint.room.get(step.output)
            for value in (*step.scalars, *step.output.type.shape, step.guard, step.condition, offset, room):
                if isinstance(value, Scalar):
                    self.slots.setdefault(value, len(self.slots))
        if gpu and isinstance(self.arena.size, Scalar):
            self.slots.setdefault(self.arena.size, len(self.slots))
        # TVM's pool reuses a buffer only for a request of the same size, so sizes are rounded up to powers of two.
        # An unseen size then finds pages already mapped, few buffers lie idle, and untouched pages cost nothing.
        self.capacities: dict[Scalar, int] = {}
        apart = [step.output for step in plan.steps if step.kernel and step.output not in self.arena.offsets]
        for size in () if gpu else (self.arena.size, *map(bytes_of, apart)):
            if isinstance(size, Scalar):
                self.capacities.setdefault(size, len(self.slots) + len(self.capacities))
        slots: dict[int, dict[Scalar, int]] = defaultdict(dict, {0: {}})
        capacities: dict[int, dict[Scalar, int]] = defaultdict(dict)
        checks: dict[int, list[Check]] = defaultdict(list)
        for value, slot in self.slots.items():
            slots[value.stage][value] = slot
        for value, slot in self.capacities.items():
            capacities[value.stage][value] = slot
        for check in (*plan.checks, *self.footprint.checks):
            checks[max(value.stage for value in check.scalars)].append(check)
        self.arguments: dict[int, Sequence[Tensor]] = {}
        self.functions: dict[Any, Any] = {}
        # Functions that only check types. One of a thousand arguments would take quadratic time to compile.
        self.type_checks: dict[str, Sequence[Tensor]] = {}
        for start in range(0, len(plan.inputs), MAX_INPUTS) if len(plan.inputs) > MAX_INPUTS else ():
            symbol = f"{name}_types{start}"
            tensors = self.type_checks[symbol] = plan.inputs[start : start + MAX_INPUTS]
            self.functions[ir.GlobalVar(symbol)] = shape_function(
                symbol, tensors, [], {}, {}, check_types=True, gpu=gpu
            )
        for stage in sorted({*slots, *capacities, *checks}):
            checked = (value for check in checks[stage] for value in check.scalars)
            values = [*slots[stage], *capacities[stage], *checked]
            check_types = not stage and not self.type_checks
            tensors = self.arguments[stage] = plan.inputs if check_types else sources_of(values)
            symbol = f"{name}_sizes{stage}"
            self.functions[ir.GlobalVar(symbol)] = shape_function(
                symbol, tensors, checks[stage], slots[stage], capacities[stage], check_types=check_types, gpu=gpu
            )


def assemble(
    plan: Plan, linkage: Linkage, variants: Sequence[Variant] = (), *, gpu: bool = False
) -> tuple[Any, dict[Any, Any]]:
    """The VM's program, and the TIR functions that it calls besides the kernels."""
    program, functions, function = relax.ExecBuilder(), {}, _GpuFunction if gpu else _Function
    functions[ir.GlobalVar(interrupts.SYMBOL)] = interrupts.poll_function()
    names = [f"variant{number}" for number in range(len(variants) + 1)] if variants else ["main"]
    for name, each in zip(names, [plan, *(variant.plan for variant in variants)], strict=True):
        sizes = _Sizes(each, name, gpu)
        functions.update(sizes.functions)
        function(program, each, sizes, linkage).emit(name, into=False)
    if variants:
        examples = [variant.examples for variant in variants]
        functions[ir.GlobalVar("find_variant")] = variant_function("find_variant", plan.inputs, examples, gpu=gpu)
        fetched = [_FIRST_INPUT + n for n, tensor in enumerate(plan.inputs) if gpu and tensor in plan.read_by_value]
        _emit_dispatch(program, names, _FIRST_INPUT + len(plan.inputs), fetched)
    elif any(step.kernel and step.output is plan.result for step in plan.steps):
        function(program, plan, sizes, linkage).emit("main_into", into=True)
    with program.function("release", num_inputs=0):
        program.emit_call("vm.builtin.null_value", [], 0)
        program.emit_ret(0)
    return program, functions


def _emit_dispatch(program: Any, names: Sequence[str], count: int, fetched: Sequence[int]) -> None:
    """`variant`, and a `main` that hands its `count` arguments to one of the functions in `names`.

    The arguments in `fetched` are read by value, and may have to come from the GPU first.
    """
    arguments, first, second = range(count), count, count + 1
    with program.function("variant", num_inputs=count):
        for register in fetched:
            program.emit_call("cuda_on_host", [register], register)
        program.emit_call("vm.builtin.alloc_shape_heap", [program.vm_state(), program.imm(1)], first)
        program.emit_call("find_variant", [first, *arguments[_FIRST_INPUT:]])
        program.emit_call("vm.builtin.make_prim_value", [first, program.imm(_FROM_HEAP), program.imm(0)], second)
        program.emit_ret(second)
    with program.function("main", num_inputs=count):
        program.emit_call("variant", list(arguments), first)
        program.emit_call("vm.builtin.make_tuple", list(map(program.f, names)), second)
        program.emit_call("vm.builtin.tuple_getitem", [second, first], second)
        program.emit_call("vm.builtin.invoke_closure", [program.vm_state(), second, *arguments], first)
        program.emit_ret(first)


class _Function:
    def __init__(self, program: Any, plan: Plan, sizes: _Sizes, linkage: Linkage) -> None:
        self._program, self._plan, self._sizes, self._linkage = program, plan, sizes, linkage
        self._registers = {tensor: _FIRST_INPUT + number for number, tensor in enumerate(plan.inputs)}
        self._scalars: dict[Value, int] = {}
        self._count = _FIRST_INPUT + len(plan.inputs)

    def _fresh(self) -> int:
        self._count += 1
        return self._count - 1

    def _builtin(self, name: str, *arguments: Any, into: int | None = None) -> int:
        return self._call(f"vm.builtin.{name}", *arguments, into=into)

    def _call(self, name: str, *arguments: Any, into: int | None = None) -> int:
        register = self._fresh() if into is None else into
        self._program.emit_call(name, list(arguments), register)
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
            slots = len(self._sizes.slots) + len(self._sizes.capacities)
            self._heap = self._builtin("alloc_shape_heap", program.vm_state(), program.imm(slots + 1))
            for symbol, tensors in self._sizes.type_checks.items():
                program.emit_call(symbol, [self._heap, _MEMORY_LIMIT, *map(self._for_sizes, tensors)])
            self._run_stage(0)
            if self._sizes.arena.offsets:
                self._arena = self._allocate_arena()
            kernels = [step for step in plan.steps if step.kernel]
            for step in plan.steps:
                if step.kernel and len(kernels) > 1:
                    # With a register for its result, which the VM writes to if a handler calls the model again.
                    self._call(interrupts.SYMBOL, self._heap, program.imm(slots), program.imm(step is kernels[0]))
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
            tensors = [self._for_sizes(tensor) for tensor in self._sizes.arguments[stage]]
            self._program.emit_call(f"{self._sizes.name}_sizes{stage}", [self._heap, _MEMORY_LIMIT, *tensors])

    def _weight(self, tensor: Tensor, packer: Packer | None = None) -> int:
        position = self._linkage.position(Form(self._plan.weights[tensor], packer))
        return self._builtin("tuple_getitem", _WEIGHTS, self._program.imm(position))

    def _tensor(self, tensor: Tensor) -> int:
        if tensor not in self._registers:
            self._registers[tensor] = self._weight(tensor)
        return self._registers[tensor]

    _for_sizes = _for_steps = _tensor

    def _source(self, value: Value) -> list[int]:
        how, what = (_FROM_HEAP, self._sizes.slots[value]) if isinstance(value, Scalar) else (_IMMEDIATE, value)
        return [self._program.imm(how), self._program.imm(what)]

    def _scalar(self, value: Value) -> int:
        if value not in self._scalars:
            self._scalars[value] = self._builtin("make_prim_value", self._heap, *self._source(value))
        return self._scalars[value]

    def _shape(self, dims: Sequence[Value]) -> Any:
        if scalar.known(*dims):
            return tuple(dims)
        sources = [item for dim in dims for item in self._source(dim)]
        return self._builtin("make_shape", self._heap, self._program.imm(len(dims)), *sources)

    def _capacity(self, size: Value) -> Any:
        if not isinstance(size, Scalar):
            return (1 << (max(size, MIN_CAPACITY) - 1).bit_length(),)
        source = map(self._program.imm, (1, _FROM_HEAP, self._sizes.capacities[size]))
        return self._builtin("make_shape", self._heap, *source)

    def _storage(self, size: Value) -> list[Any]:
        """The arguments that allocate `size` bytes."""
        program = self._program
        where = program.imm(0), tvm.DataType("uint8"), program.convert_constant("global")
        return [program.vm_state(), self._capacity(size), *where]

    def _allocate_arena(self) -> int:
        return self._builtin("alloc_storage", *self._storage(self._sizes.arena.size))

    def _start(self, output: Tensor) -> Any:
        offset = self._sizes.arena.offsets.get(output, 0)
        return self._scalar(offset) if isinstance(offset, Scalar) else self._program.imm(offset)

    def _allocation(self, output: Tensor, shape: Any, register: int) -> list[_Call]:
        view = [self._start(output), shape, tvm.DataType(output.type.dtype)]
        if output in self._sizes.arena.offsets:
            return [("vm.builtin.alloc_tensor", [self._arena, *view], register)]
        storage = "vm.builtin.alloc_storage", self._storage(bytes_of(output)), register
        return [storage, ("vm.builtin.alloc_tensor", [register, *view], register)]

    def _step(self, step: Step) -> None:
        program, output = self._program, step.output
        symbol, packers = self._linkage.kernels[repr(step.kernel)] if step.kernel else ("", {})
        inputs = [
            self._weight(tensor, packers[number]) if number in packers else self._for_steps(tensor)
            for number, tensor in enumerate(step.inputs)
        ]
        shape = self._shape(output.type.shape)
        given = output in self._registers
        # Each entry is one instruction, so that a false guard can jump over them.
        calls: list[_Call] = []
        register = self._registers[output] if given else self._fresh()
        self._registers[output] = register
        if step.kernel:
            if not given:
                calls += self._allocation(output, shape, register)
            scalars = [self._scalar(value) for value in step.scalars]
            room = self._scalar(self._sizes.footprint.room[output])
            calls.append((symbol, [*inputs, register, *scalars, _THREADS, room], None))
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


class _GpuFunction(_Function):
    """A tensor crosses between the host and the GPU at most once, and only if the other side reads it."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._on_host: dict[Tensor, int] = {}
        self._on_gpu: dict[Tensor, int] = {}

    def _for_sizes(self, tensor: Tensor) -> int:
        if tensor in self._plan.read_by_value and tensor not in self._on_host:
            self._on_host[tensor] = self._call("cuda_on_host", self._tensor(tensor))
        return self._on_host[tensor] if tensor in self._on_host else self._tensor(tensor)

    def _for_steps(self, tensor: Tensor) -> int:
        if tensor in self._plan.inputs and tensor not in self._on_gpu:
            gather = []
            if tensor.type.rank:
                self._program.declare_function(symbol := Gather.of(tensor).symbol)
                gather.append(self._program.f(symbol))
            self._on_gpu[tensor] = self._call("cuda_on_device", self._tensor(tensor), *gather)
        return self._on_gpu[tensor] if tensor in self._on_gpu else self._tensor(tensor)

    def _allocate_arena(self) -> int:
        return self._call("cuda_empty", self._shape([self._sizes.arena.size]), tvm.DataType("uint8"))

    def _allocation(self, output: Tensor, shape: Any, register: int) -> list[_Call]:
        dtype = tvm.DataType(output.type.dtype)
        if output in self._sizes.arena.offsets:
            return [("cuda_view", [self._arena, self._start(output), shape, dtype], register)]
        return [("cuda_empty", [shape, dtype], register)]
