"""The VM function that runs the steps of one plan.

That of a routine takes the first three arguments of `main`, the bytes that its callers hold, the
depth of its call, where the time of the next poll is kept, its closure and what it carries. A closure is a tuple of the
tensors that the routine captures, and last the closure of the routine around it.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import tvm
from tvm import ir
from tvm.relax.exec_builder import VMFuncKind

from relay_ops.codegen import interrupts, loop_support, stretches
from relay_ops.codegen.bands import driver
from relay_ops.codegen.cuda.strided import Gather
from relay_ops.codegen.forms import Form, Packer
from relay_ops.codegen.instructions import Instructions
from relay_ops.codegen.shape_function import MIN_CAPACITY
from relay_ops.codegen.sizes import Growth, Sizes
from relay_ops.codegen.stretches import Stretch
from relay_ops.graph.nodes import Routine, Tensor, flatten
from relay_ops.ir import scalar
from relay_ops.ir.scalar import Scalar, Value
from relay_ops.plan.fusion import is_view
from relay_ops.plan.loops import Jump
from relay_ops.plan.memory import alternating, bytes_of
from relay_ops.plan.steps import Plan, Step

_WEIGHTS, _THREADS, _MEMORY_LIMIT, FIRST_INPUT = range(4)
_IMMEDIATE, FROM_HEAP = range(2)
# A turn polls for signals as it starts, and again before each kernel whose output may be larger than this.
_QUICK_BYTES = 2**16


class Linkage:
    """How a program reaches its kernels, and the weights that they take."""

    def __init__(self) -> None:
        # By each kernel's repr: its symbol, and the packers of the inputs that it takes packed.
        self.kernels: dict[str, tuple[str, Mapping[int, Packer]]] = {}
        # The position of each in the program's argument `weights`.
        self.forms: dict[Form, int] = {}
        # The kernels that stretches call, by their symbols, and the most arguments that one takes.
        self.numbers: dict[str, int] = {}
        self.most_arguments = 0

    def number(self, symbol: str, arguments: int) -> int:
        self.most_arguments = max(self.most_arguments, arguments)
        return self.numbers.setdefault(symbol, len(self.numbers))

    def position(self, form: Form) -> int:
        return self.forms.setdefault(form, len(self.forms))


class Function:
    """Writes the VM function of `main` or of a routine, and those of the routines that it enters."""

    is_for_gpu = False

    def __init__(self, program: Any, plan: Plan, sizes: Sizes, linkage: Linkage, functions: dict[Any, Any]) -> None:
        self._program, self._plan, self._sizes, self._linkage = program, plan, sizes, linkage
        self._functions = functions
        self._code = Instructions(program)
        self._given = [self._code.fresh() for _ in range(FIRST_INPUT)][_MEMORY_LIMIT:]
        self._registers: dict[Tensor, int] = {}
        # For the tensor that holds each result of `main`: the caller's array, and whether there is none.
        self._destinations: dict[Tensor, tuple[int, int]] = {}
        self._scalars: dict[Value, int] = {}
        self._arena: int | None = None
        self._stretch = Stretch(sizes.slots)
        # Where the tensors lie that stretches have put in the arena. They get a register only if a step needs one.
        self._offsets: dict[Tensor, Value] = {}
        self._arena_start: int | None = None
        # The registers to empty once the stretch has run.
        self._spent: list[int] = []
        self._alternating = alternating(plan)
        # The functions of this routine and of those around it, innermost first.
        self._enclosing: list[tuple[Routine | None, str, int]] = []

    def emit_main(self, name: str, other: str = "", *, takes_out: bool = True) -> None:
        """With `takes_out`, its inputs are followed by an array for each result, and then by whether each is lacking.

        It hands the calls that its sizes say to the function `other`.
        """
        plan, code = self._plan, self._code
        self._start_main(name)
        outputs = flatten(plan.result) if takes_out else []
        arrays, lacks = ([code.fresh() for _ in outputs] for _ in range(2))
        views = {step.output: step.inputs[0] for step in plan.steps if is_view(step.output)}
        for tensor, array, is_lacking in zip(outputs, arrays, lacks, strict=True):
            while tensor in views:
                tensor = views[tensor]
            self._destinations[tensor] = array, is_lacking
        self._check_types()
        self._run_stage(0)
        count = FIRST_INPUT + len(plan.inputs) + 2 * len(outputs)
        if other and (takes_other := self._sizes.takes_other) is not False:
            with code.when(self._scalar(takes_other)):
                lacking = [] if takes_out else [self._program.imm(1)] * (2 * len(flatten(plan.result)))
                code.leave(code.call(other, *range(count), *lacking))
        self._steps()
        results = [self._registers[tensor] for tensor in flatten(plan.result)]
        result = results[0] if isinstance(plan.result, Tensor) else code.builtin("make_tuple", *results)
        code.finish(name, count, result)

    def emit_shapes(self, name: str) -> None:
        """It returns the shape of each result, with -1 for a dim that kernels decide."""
        plan, code = self._plan, self._code
        self._start_main(name)
        self._check_types()
        self._run_stage(0)
        shapes = [[-1 if plan.stage(dim) else dim for dim in tensor.type.shape] for tensor in flatten(plan.result)]
        code.finish(name, FIRST_INPUT + len(plan.inputs), code.builtin("make_tuple", *map(self._shape, shapes)))

    def _start_main(self, name: str) -> None:
        self._name, self._registers = name, {tensor: self._code.fresh() for tensor in self._plan.inputs}
        self._closure = self._program.imm(0)

    def _check_types(self) -> None:
        self._clock = [self._allocate_heap(), self._program.imm(len(self._sizes.slots) + len(self._sizes.capacities))]
        for symbol, tensors in self._sizes.type_checks.items():
            self._code.run(symbol, self._heap, _MEMORY_LIMIT, *map(self._for_sizes, tensors))

    def _emit_routine(self, name: str, enclosing: list[tuple[Routine | None, str, int]]) -> None:
        plan, code = self._plan, self._code
        self._program.declare_function(name, VMFuncKind.VM_FUNC)
        self._name, self._enclosing = name, [(plan.routine, name, len(plan.captured)), *enclosing]
        self._given += [code.fresh(), code.fresh()]
        self._clock, self._closure = [code.fresh(), code.fresh()], code.fresh()
        self._registers = {tensor: code.fresh() for tensor in plan.inputs}
        with code.prologue():
            self._allocate_heap()
            for place, tensor in enumerate(plan.captured):
                self._registers[tensor] = self._item(self._closure, place)
                self._for_sizes(tensor)
            for store in (step.store for step in plan.steps if step.store):
                self._registers[store] = code.builtin("null_value")
            self._spares = {tensor: code.builtin("null_value") for tensor in self._alternating}
            # Whether this turn, and the next, still lacks the buffers that alternate.
            self._lacks = [code.builtin("copy", self._program.imm(1)) for _ in range(2)]
        self._poll()
        self._run_stage(0)
        self._steps()
        for jump in plan.jumps:
            self._jump(jump)
        result = code.builtin("make_tuple", *map(self._for_steps, flatten(plan.result)))
        code.finish(name, self._closure + 1 + len(plan.inputs), result)

    def _allocate_heap(self) -> int:
        """Its last two slots are the clock's, and that of the end of the stack."""
        slots = len(self._sizes.slots) + len(self._sizes.capacities) + 2
        self._heap = self._code.builtin("alloc_shape_heap", self._program.vm_state(), self._program.imm(slots))
        return self._heap

    def _poll(self, *, starts: bool = False) -> None:
        # With a register for its result, which the VM writes to if a handler calls the model again.
        self._code.call(interrupts.SYMBOL, *self._clock, self._program.imm(starts))

    def _steps(self) -> None:
        plan, last_use = self._plan, {}
        for step in plan.steps:
            for tensor in (step.output, *step.inputs, *self._stage_inputs(step)):
                last_use[tensor] = step
        released = {step.output for step in plan.steps}.difference(plan.outliving, self._destinations)
        if self._sizes.arena.offsets:
            self._arena = self._hoisted([self._sizes.arena.size], self._allocate_arena)
        work = [step for step in plan.steps if step.kernel or step.routine or step.section]
        if not plan.routine and (len(work) > 1 or any(step.routine for step in work)):
            self._poll(starts=True)
        uses_stretches = len(work) > 1 and not (plan.routine or self.is_for_gpu)
        for step in plan.steps:
            if not (uses_stretches and self._joins_stretch(step)):
                self._end_stretch()
                if not plan.routine and (step.routine or step.kernel) and step is not work[0]:
                    self._poll()
                self._step(step)
            if step.output.position in self._sizes.arguments:
                self._end_stretch()
                self._run_stage(step.output.position)
            for tensor in dict.fromkeys([*step.inputs, step.output, *self._stage_inputs(step)]):
                if tensor in released and last_use[tensor] is step and not self._is_fixed(tensor):
                    self._spent += [self._registers[tensor]] if tensor in self._registers else []
            if not self._stretch:
                self._end_stretch()
        self._end_stretch()

    def _joins_stretch(self, step: Step) -> bool:
        """Whether the step is now written, but for its kernel's call. A view needs no data, and so need not wait."""
        output, offsets = step.output, self._sizes.arena.offsets
        if step.guard is not True or not (step.kernel or is_view(output) or step.data is not None):
            return False
        if not step.kernel:
            if step.inputs and step.inputs[0] in self._offsets:
                self._offsets[output] = self._offsets[step.inputs[0]]
            else:
                self._step(step)
            return True
        if output in offsets:
            self._offsets[output] = offsets[output]
        else:
            if self._spent:  # The memory limit counts on their going first.
                self._end_stretch()
            self._registers[output] = self._code.fresh()
            self._allocate_output(output)
        stretch, (symbol, packers) = self._stretch, self._linkage.kernels[repr(step.kernel)]

        def word(number: int, tensor: Tensor) -> int:
            if tensor in self._offsets:
                return stretch.in_arena(self._offsets[tensor])
            if tensor in self._plan.weights:
                return stretch.weight(self._linkage.position(Form(self._plan.weights[tensor], packers.get(number))))
            return stretch.given(self._tensor(tensor))

        arguments = [*itertools.starmap(word, enumerate([*step.inputs, output])), *map(stretch.integer, step.scalars)]
        arguments += [stretch.given(_THREADS), stretch.integer(self._sizes.footprint.room[output])]
        stretch.add(self._linkage.number(symbol, len(arguments)), arguments)
        return True

    def _end_stretch(self) -> None:
        """Call the kernels that have waited, and let go of what nothing later reads."""
        code, stretch = self._code, self._stretch
        if stretch:
            if stretch.last_weight >= 0:
                self._item(_WEIGHTS, stretch.last_weight)  # The loop takes it on trust that they are there.
            if self._arena_start is None:
                view = self._program.imm(0), (0,), tvm.DataType("uint8")
                is_empty = self._arena is None
                self._arena_start = (
                    code.builtin("null_value") if is_empty else code.builtin("alloc_tensor", self._arena, *view)
                )
            given = code.builtin("make_tuple", *stretch.registers)
            # With a register of its own for its result, as a poll has.
            code.call(stretches.SYMBOL, tuple(stretch.table), _WEIGHTS, given, self._arena_start, *self._clock)
            self._spent.append(given)
            self._stretch = Stretch(self._sizes.slots)
        while self._spent:
            code.builtin("null_value", into=self._spent.pop())

    def _stage_inputs(self, step: Step) -> Sequence[Tensor]:
        return self._sizes.arguments.get(step.output.position, ())

    def _run_stage(self, stage: int) -> None:
        if stage in self._sizes.arguments:
            tensors = [self._for_sizes(tensor) for tensor in self._sizes.arguments[stage]]
            self._code.run(f"{self._sizes.name}_sizes{stage}", self._heap, *self._given, *tensors)

    def _hoisted(self, values: Sequence[Value], write: Callable[[], int]) -> int:
        """In a loop, what `write` makes of numbers alone is made before the first turn."""
        with self._code.prologue() if self._plan.jumps and scalar.known(*values) else contextlib.nullcontext():
            return write()

    def _is_fixed(self, tensor: Tensor) -> bool:
        """Whether it has one shape and one place in the arena, in every turn of a loop."""
        arena = self._sizes.arena
        is_placed = bool(self._plan.jumps) and tensor in arena.offsets
        return is_placed and scalar.known(arena.size, arena.offsets[tensor], *tensor.type.shape)

    def _item(self, items: int, place: int) -> int:
        return self._code.builtin("tuple_getitem", items, self._program.imm(place))

    def _weight(self, tensor: Tensor, packer: Packer | None = None) -> int:
        position = self._linkage.position(Form(self._plan.weights[tensor], packer))
        return self._hoisted([], partial(self._item, _WEIGHTS, position))

    def _tensor(self, tensor: Tensor) -> int:
        if tensor in self._offsets and tensor not in self._registers:
            self._registers[tensor] = self._place(self._start(self._offsets[tensor]), tensor, self._code.fresh())
        elif tensor not in self._registers:
            self._registers[tensor] = self._weight(tensor)
        return self._registers[tensor]

    _for_sizes = _for_steps = _tensor

    def _source(self, value: Value) -> list[int]:
        how, what = (FROM_HEAP, self._sizes.slots[value]) if isinstance(value, Scalar) else (_IMMEDIATE, value)
        return [self._program.imm(how), self._program.imm(what)]

    def _scalar(self, value: Value) -> int:
        """Later steps reuse its register, so it must not be asked for first under a condition."""
        if value not in self._scalars:
            self._scalars[value] = self._read(value)
        return self._scalars[value]

    def _read(self, value: Value) -> int:
        return self._hoisted([value], partial(self._code.builtin, "make_prim_value", self._heap, *self._source(value)))

    def _condition(self, guard: Value) -> int | None:
        return self._scalar(guard) if isinstance(guard, Scalar) else None

    def _shape(self, dims: Sequence[Value]) -> Any:
        if scalar.known(*dims):
            return tuple(dims)
        sources = [item for dim in dims for item in self._source(dim)]
        return self._code.builtin("make_shape", self._heap, self._program.imm(len(dims)), *sources)

    def _capacity(self, size: Value) -> Any:
        if not isinstance(size, Scalar):
            return (1 << (max(size, MIN_CAPACITY) - 1).bit_length(),)
        source = map(self._program.imm, (1, FROM_HEAP, self._sizes.capacities[size]))
        return self._code.builtin("make_shape", self._heap, *source)

    def _storage(self, capacity: Any, into: int | None = None) -> int:
        program = self._program
        where = program.imm(0), tvm.DataType("uint8"), program.convert_constant("global")
        return self._code.builtin("alloc_storage", program.vm_state(), capacity, *where, into=into)

    def _allocate_arena(self) -> int:
        return self._storage(self._capacity(self._sizes.arena.size))

    def _allocate(self, dims: Sequence[Value], dtype: str, size: Value, into: int) -> int:
        """A tensor of `size` bytes, outside the arena."""
        view = self._program.imm(0), self._shape(dims), tvm.DataType(dtype)
        return self._code.builtin("alloc_tensor", self._storage(self._capacity(size), into), *view, into=into)

    def _allocate_result(self, tensor: Tensor, into: int) -> None:
        """The caller's array, if there is one. It has the shape of the result, which may be a view of `tensor`."""
        array, is_lacking = self._destinations[tensor]
        with self._code.when(is_lacking):
            self._allocate(tensor.type.shape, tensor.type.dtype, bytes_of(tensor), array)
        if tensor in flatten(self._plan.result):
            self._code.builtin("copy", array, into=into)
        else:
            self._code.builtin("reshape", array, self._shape(tensor.type.shape), into=into)

    def _allocate_output(self, output: Tensor) -> None:
        """Of a kernel, outside the arena."""
        if output in self._destinations:
            return self._allocate_result(output, self._registers[output])
        with self._code.when(self._lacks[0] if output in self._alternating else None):
            self._allocate(output.type.shape, output.type.dtype, bytes_of(output), self._registers[output])

    def _start(self, offset: Value) -> Any:
        return self._scalar(offset) if isinstance(offset, Scalar) else self._program.imm(offset)

    def _place(self, start: Any, tensor: Tensor, into: int) -> int:
        """A tensor in the arena."""
        view = start, self._shape(tensor.type.shape), tvm.DataType(tensor.type.dtype)
        return self._code.builtin("alloc_tensor", self._arena, *view, into=into)

    def _write(self, buffer: int, start: int, size: int, source: int, dtype: str) -> None:
        """Copy a tensor of `size` bytes to `start` bytes into a buffer. All are registers."""
        self._support(loop_support.copy_into, buffer, start, size, source)

    def _support(self, function: Callable[[], Any], *arguments: Any) -> None:
        symbol = function.__name__
        if not any(known.name_hint == symbol for known in self._functions):
            self._functions[ir.GlobalVar(symbol)] = function().with_attr("global_symbol", symbol)
        self._code.run(symbol, *arguments)

    def _step(self, step: Step) -> None:
        code, output = self._code, step.output
        register = self._registers[output] = code.fresh()
        # Operands are fetched first, and the work itself is written under the step's conditions.
        work = self._kernel(step) if step.kernel else self._section(step) if step.section else self._control(step)
        guard, is_due = self._condition(step.guard), None
        if step.once:
            with code.prologue():
                is_due = code.builtin("copy", self._program.imm(1))
        if (guard is not None or self._plan.jumps) and not self._is_fixed(output):
            # What an earlier turn left in it is as good as absent.
            self._hoisted([], partial(code.builtin, "null_value", into=register))
        with code.when(guard), code.when(is_due):
            work()
            if step.once:
                code.builtin("copy", self._program.imm(0), into=is_due)

    def _kernel(self, step: Step) -> Callable[[], object]:
        output, register = step.output, self._registers[step.output]
        symbol, packers = self._linkage.kernels[repr(step.kernel)]
        inputs = [
            self._weight(tensor, packers[number]) if number in packers else self._for_steps(tensor)
            for number, tensor in enumerate(step.inputs)
        ]
        scalars = [self._scalar(value) for value in step.scalars]
        room = self._scalar(self._sizes.footprint.room[output])
        start = self._start(self._sizes.arena.offsets.get(output, 0))
        if is_fixed := self._is_fixed(output):
            self._hoisted([], partial(self._place, start, output, register))

        def work() -> None:
            size = bytes_of(output)
            if self._plan.routine and not (scalar.known(size) and size <= _QUICK_BYTES):
                self._poll()
            if output not in self._sizes.arena.offsets:
                self._allocate_output(output)
            elif not is_fixed:
                self._place(start, output, register)
            self._code.run(symbol, *inputs, register, *scalars, _THREADS, room)

        return work

    def _section(self, step: Step) -> Callable[[], object]:
        code, program, table = self._code, self._program, self._sizes.tables[step.output]
        symbols = [f"{self._sizes.name}_geometry{table.head.number}"]
        self._functions[ir.GlobalVar(symbols[0])] = table.geometry.function(symbols[0])
        symbols += [self._linkage.kernels[repr(piece.kernel)][0] for piece, _ in table.kernels]
        for symbol in symbols:
            program.declare_function(symbol)
        given = list(map(program.f, symbols))
        for piece, number, _ in table.inputs:
            tensor, packer = piece.operands[number].tensor, self._linkage.kernels[repr(piece.kernel)][1].get(number)
            given.append(self._weight(tensor, packer) if packer else self._for_steps(tensor))
        given += [self._registers[tensor] for tensor, _ in table.outputs]
        limits = _THREADS, self._scalar(self._sizes.footprint.room[step.output]), _MEMORY_LIMIT

        def work() -> None:
            items = code.builtin("make_tuple", *given)
            planned = code.builtin("alloc_shape_heap", program.vm_state(), program.imm(table.head.size))
            code.run(driver.PLAN, planned, table.content(self._sizes.slots), self._heap, items, *limits)
            words, capacity = (
                [program.imm(FROM_HEAP), program.imm(table.head.offset_of(name))] for name in ("all_words", "capacity")
            )
            tasks = code.builtin(
                "alloc_shape_heap", program.vm_state(), code.builtin("make_prim_value", planned, *words)
            )
            workspace = self._allocate_bytes(code.builtin("make_shape", planned, program.imm(1), *capacity))
            code.call(driver.RUN, tasks, planned, workspace)
            for register in (items, planned, tasks, workspace):
                code.builtin("null_value", into=register)

        return work

    def _allocate_bytes(self, shape: int) -> int:
        storage = self._storage(shape)
        return self._code.builtin(
            "alloc_tensor", storage, self._program.imm(0), shape, tvm.DataType("uint8"), into=storage
        )

    def _control(self, step: Step) -> Callable[[], object]:
        code, register = self._code, self._registers[step.output]
        if step.is_reserved:
            return partial(self._allocate_output, step.output)
        inputs = list(map(self._for_steps, step.inputs))
        if step.data is not None:
            return partial(code.builtin, "copy", tvm.runtime.tensor(step.data), into=register)
        if step.routine:
            return self._routine_call(step, inputs)
        if step.store:
            return self._growth(step, inputs)
        if step.field is not None:
            return partial(code.builtin, "tuple_getitem", inputs[0], self._program.imm(step.field), into=register)
        if step.condition is None:
            return lambda: code.builtin("reshape", inputs[0], self._shape(step.output.type.shape), into=register)
        # Picking needs no jump: the tensor of the branch that was not taken is simply absent.
        place = self._scalar(step.condition)
        pair = partial(code.builtin, "make_tuple", inputs[1], inputs[0], into=register)
        return lambda: code.builtin("tuple_getitem", pair(), place, into=register)

    def _routine_call(self, step: Step, inputs: Sequence[int]) -> Callable[[], object]:
        code, sizes, closure = self._code, self._sizes, self._closure
        counts = self._scalar(sizes.footprint.held[step.output]), self._scalar(sizes.inner_depth)
        common = [*range(FIRST_INPUT), *counts, *self._clock]
        call = partial(code.call, into=self._registers[step.output])
        if step.body is None:
            for routine, name, captures in self._enclosing:  # noqa: B007
                if routine is step.routine:
                    break
                closure = self._item(closure, captures)

            def again() -> None:
                self._support(loop_support.check_stack, *self._clock, counts[1])
                call(name, *common, closure, *inputs)

            return again
        name, count = f"{self._name}_loop{step.output.position}", len(step.body.inputs)
        inner = Sizes(step.body, name, self.is_for_gpu)
        self._functions.update(inner.functions)
        type(self)(self._program, step.body, inner, self._linkage, self._functions)._emit_routine(name, self._enclosing)

        def work() -> None:
            own = code.builtin("make_tuple", *inputs[count:], closure)
            call(name, *common, own, *inputs[:count])
            code.builtin("null_value", into=own)

        return work

    def _growth(self, step: Step, inputs: Sequence[int]) -> Callable[[], object]:
        assert step.store
        code, growth, store = self._code, Growth.of(step), self._registers[step.store]
        is_full = self._scalar(growth.is_full)

        def write(number: int) -> None:
            start, size = map(self._read, growth.places[number])
            self._write(store, start, size, inputs[number], step.output.type.dtype)

        def work() -> None:
            with code.when(is_full):
                self._allocate([growth.length], step.output.type.dtype, growth.size, store)
                write(0)
            for number in range(1, len(inputs)):
                write(number)
            code.builtin("reshape", store, self._shape(step.output.type.shape), into=self._registers[step.output])

        return work

    def _jump(self, jump: Jump) -> None:
        code, carried = self._code, [self._registers[tensor] for tensor in self._plan.inputs]
        sources = list(map(self._for_steps, jump.arguments))
        with code.when(self._condition(jump.guard)):
            moves = [(source, target) for source, target in zip(sources, carried, strict=True) if source != target]
            # Carried tensors may change places.
            moves = [(code.builtin("copy", a) if a in carried else a, b) for a, b in moves]
            for source, target in moves:
                code.builtin("copy", source, into=target)
            for output, place in self._alternating.items():
                code.builtin("copy", self._spares[output], into=self._registers[output])
                code.builtin("copy", carried[place], into=self._spares[output])
            if self._alternating:
                code.builtin("copy", self._lacks[1], into=self._lacks[0])
                code.builtin("copy", self._program.imm(0), into=self._lacks[1])
            if self._arena is not None and not scalar.known(self._sizes.arena.size):
                code.builtin("null_value", into=self._arena)  # so that the next turn gets the same memory
            code.start_again()


class GpuFunction(Function):
    """A tensor crosses between the host and the GPU at most once a turn, and only if the other side reads it."""

    is_for_gpu = True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._on_host: dict[Tensor, int] = {}
        self._on_gpu: dict[Tensor, int] = {}

    def _for_sizes(self, tensor: Tensor) -> int:
        if tensor in self._plan.read_by_value and tensor not in self._on_host:
            self._on_host[tensor] = self._code.call("cuda_on_host", self._tensor(tensor))
        return self._on_host[tensor] if tensor in self._on_host else self._tensor(tensor)

    def _for_steps(self, tensor: Tensor) -> int:
        if not self._plan.routine and tensor in self._plan.inputs and tensor not in self._on_gpu:
            gather = []
            if tensor.type.rank:
                self._program.declare_function(symbol := Gather.of(tensor).symbol)
                gather.append(self._program.f(symbol))
            self._on_gpu[tensor] = self._code.call("cuda_on_device", self._tensor(tensor), *gather)
        return self._on_gpu[tensor] if tensor in self._on_gpu else self._tensor(tensor)

    def _allocate_arena(self) -> int:
        return self._allocate([self._sizes.arena.size], "uint8", None, self._code.fresh())

    def _allocate(self, dims: Sequence[Value], dtype: str, size: Value, into: int) -> int:
        return self._code.call("cuda_empty", self._shape(dims), tvm.DataType(dtype), into=into)

    def _allocate_bytes(self, shape: int) -> int:
        return self._code.call("cuda_empty", shape, tvm.DataType("uint8"))

    def _place(self, start: Any, tensor: Tensor, into: int) -> int:
        view = start, self._shape(tensor.type.shape), tvm.DataType(tensor.type.dtype)
        return self._code.call("cuda_view", self._arena, *view, into=into)

    def _write(self, buffer: int, start: int, size: int, source: int, dtype: str) -> None:
        shape = self._code.builtin("shape_of", source)
        view = self._code.call("cuda_view", buffer, start, shape, tvm.DataType(dtype))
        self._code.call("cuda_copy", view, source, into=view)
