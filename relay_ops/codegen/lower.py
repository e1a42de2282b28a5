"""From a kernel's description to its TIR."""

from __future__ import annotations

import hashlib
import inspect
import pkgutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

from tvm import ir, te, tirx

from relay_ops.codegen import dltensor
from relay_ops.codegen.forms import Packer
from relay_ops.errors import ProgramError
from relay_ops.graph.nodes import map_nested
from relay_ops.ir.operator import Pattern
from relay_ops.plan.kernel import Kernel, Operation, Slot, map_leaves
from relay_ops.runtime.library import ERROR_KIND
from relay_ops.schedules.backend import backend_for
from relay_ops.schedules.loops.builder import Array, Pointer, pointer_type
from relay_ops.schedules.loops.epilogue import Epilogue, PartialRows
from relay_ops.schedules.loops.evaluator import identity
from relay_ops.schedules.loops.stages import UnsupportedCompute
from relay_ops.schedules.machine import Machine
from relay_ops.schedules.template import Config, Knobs, Packing, Template, Work
from relay_ops.topi.arithmetic import Expr, index, static

# Importing TVM wraps the hook in one that kills the children of multiprocessing at any uncaught error.
if getattr(sys.excepthook, "__module__", "") == "tvm":
    sys.excepthook = inspect.getclosurevars(sys.excepthook).nonlocals["exception_hook"]

_NO_ROOM = "its scratch would take this call over the memory limit (RELAY_OPS_MEMORY_LIMIT)"


Functions: TypeAlias = dict[ir.GlobalVar, tirx.PrimFunc]


@dataclass(frozen=True)
class Lowered:
    functions: Functions
    # For each input that the kernel takes packed: its packer, which is called as a kernel is, and the packer's code.
    packers: dict[int, tuple[Packer, Functions]] = field(default_factory=dict)


def lower(kernel: Kernel, machine: Machine, symbol: str, chosen: Config | None) -> Lowered:
    """The kernel as a function called `symbol`, and the private functions that it calls.

    `chosen` sets knobs of its template, and the rest keep their defaults. With None, it gets plain loops.
    """
    lowering = _Lowering(kernel, machine)
    with lowering.builder.block() as body:
        try:
            lowering.emit(chosen)
        except UnsupportedCompute as error:
            raise ProgramError(f"{kernel.name}: {error}") from None
    return Lowered(lowering.named(symbol, body[0]), lowering.packers)


def offered_knobs(kernel: Kernel, machine: Machine) -> Knobs | None:
    """The values that the kernel's template offers at its shape, or None if it gets plain loops."""
    lowering = _Lowering(kernel, machine)
    with lowering.builder.block():
        lowering.declare()
        return lowering.knobs()


class _Function:
    """One that is called as a kernel is."""

    def __init__(self, name: str, machine: Machine, tensors: int, scalars: int) -> None:
        self.name, self.machine, self.backend = name, machine, backend_for(machine)
        self.builder = self.backend.builder()
        self.builder.no_room = ERROR_KIND, f"{name}: {_NO_ROOM}"
        self.handles = [tirx.Var("tensor", "handle") for _ in range(tensors)]
        self.packed = [tirx.Var("scalar", "int64") for _ in range(scalars)]
        self.arguments = [*self.handles, *self.packed, self.builder.threads, self.builder.room]

    def array(self, number: int, shape: tuple[Expr, ...], dtype: str) -> Array:
        return Array(dltensor.data_of(self.builder, self.handles[number], dtype), shape, dtype)

    def named(self, symbol: str, body: tirx.Stmt) -> Functions:
        """It, with the private functions that it calls."""
        entry = tirx.PrimFunc(self.arguments, body).with_attr("global_symbol", symbol)
        return {**self.builder.functions, ir.GlobalVar(symbol): entry}


def digest(functions: Functions) -> str:
    return hashlib.sha256(ir.IRModule(functions).script(show_meta=True).encode()).hexdigest()


class _Lowering(_Function):
    def __init__(self, kernel: Kernel, machine: Machine) -> None:
        super().__init__(kernel.name, machine, len(kernel.inputs) + 1, len(kernel.scalars))
        self.kernel = kernel
        self.packers: dict[int, tuple[Packer, Functions]] = {}

    def declare(self) -> None:
        """Read the arguments, and state each operation's compute."""
        kernel, builder = self.kernel, self.builder
        self.scalars = [
            builder.let(dltensor.unpack(bits, parameter.dtype))
            for bits, parameter in zip(self.packed, kernel.scalars, strict=True)
        ]
        slots = [*kernel.inputs, kernel.operations[-1].result]
        *self.inputs, self.output = (self.array(n, self.shape(slot), slot.dtype) for n, slot in enumerate(slots))
        self.tensors = [te.placeholder(array.shape, array.dtype) for array in self.inputs]
        self.in_memory = {tensor.op: array for tensor, array in zip(self.tensors, self.inputs, strict=True)}
        for operation in kernel.operations:
            self.tensors.append(self.compute(operation, self.tensors))

    def template(self) -> Template | None:
        return self.backend.template(self.kernel.anchor.template) if self.kernel.anchor else None

    def work(self, spare: Expr, *, fused: bool = True) -> Work:
        """`spare` is the address that the template's output gets if it cannot share the kernel's."""
        operations, anchor, result = self.kernel.operations, self.kernel.anchor, self.output
        assert anchor
        later = operations[self.anchor_number() + 1 :]
        reduces = any(operation.op.pattern is Pattern.COMM_REDUCE for operation in later)
        dtype, output = anchor.result.dtype, result
        if reduces or dtype != result.dtype:
            output = Array(self.builder.pointer(spare, dtype), self.shape(anchor.result), dtype)
        source = self.tensors[len(self.inputs) + self.anchor_number()]
        last, result = (self.tensors[-1], result) if fused else (source, output)
        arguments = self.builder, self.machine, (source, last), self.in_memory
        epilogue = Epilogue(*arguments, output=output, result=result, reduces=reduces and fused)
        plain = partial(self.backend.write_stages, self.builder, last, result, self.in_memory)
        arrays = map_nested(self.inputs.__getitem__, anchor.inputs)
        constants = frozenset(place for place, n in enumerate(anchor.inputs) if n in self.kernel.constants)
        parameters = self.concrete(anchor.parameters)
        return Work(arrays, output, parameters, self.machine, epilogue, plain, constants, self.prepack)

    def prepack(self, place: int, dtype: str, length: Expr, packing: Packing) -> Pointer | None:
        """See `Work.prepack`."""
        number = self.kernel.operations[self.anchor_number()].inputs[place]
        if number not in self.kernel.constants or static(length) is None:
            return None
        given, shape = self.inputs[number], (index(length),)
        function = _Function("packing a weight", self.machine, tensors=2, scalars=0)
        with function.builder.block() as body:
            source, target = function.array(0, given.shape, given.dtype), function.array(1, shape, dtype)
            packing(function.builder, source.pointer, target.pointer)
        if tirx.analysis.undefined_vars(body[0], function.arguments):  # such as a zero point that comes with the call
            return None
        symbol = f"pack_{digest(function.named('pack', body[0]))[:24]}"
        self.packers[number] = Packer(symbol, dtype, int(length)), function.named(symbol, body[0])
        return self.array(number, shape, dtype).pointer

    def anchor_number(self) -> int:
        return next(n for n, operation in enumerate(self.kernel.operations) if operation is self.kernel.anchor)

    def spare_address(self) -> Expr:
        return tirx.Var("spare", pointer_type(self.kernel.operations[self.anchor_number()].result.dtype))

    def knobs(self) -> Knobs | None:
        template = self.template()
        with self.builder.block():
            return template.knobs(self.work(self.spare_address())) if template else None

    def emit(self, chosen: Config | None) -> None:
        self.declare()
        template = self.template()
        knobs = None if chosen is None and not (template and template.is_definition) else self.knobs()
        config = {name: (chosen or {}).get(name, values[0]) for name, values in (knobs or {}).items()}
        # Schedules may divide by the result's dims.
        for _ in self.builder.choose((self.output.size > 0, None)):
            self.backend.prepare_output(self.builder, self.output)
            if template is None or knobs is None:
                self.backend.write_stages(self.builder, self.tensors[-1], self.output, self.in_memory)
            elif not self._emit_template(template, config, fused=True):
                self._emit_template(template, config, fused=False)

    def _emit_template(self, template: Template, config: Config, *, fused: bool) -> bool:
        """Emits nothing, and says so, if the template is left to apply the `fused` operators and does not."""
        builder, spare, functions = self.builder, self.spare_address(), set(self.builder.functions)
        with builder.block() as declaration:
            work = self.work(spare, fused=fused)
        try:
            with builder.block() as body:
                template.emit(builder, work, config)
                if not fused:
                    source = identity(self.tensors[len(self.inputs) + self.anchor_number()])
                    arrays = {**self.in_memory, source: work.output}
                    self.backend.write_stages(builder, self.tensors[-1], self.output, arrays)
        except PartialRows:
            body = []
        if not body or not work.epilogue.applied:
            for function in set(builder.functions) - functions:
                del builder.functions[function]
            self.packers.clear()
            return False
        used = set(tirx.analysis.undefined_vars(body[0]))
        if any(self.inputs[number].pointer.buffer in used for number in self.packers):
            raise TypeError(f"template {template.name} reads an input that it has asked to be given packed")
        if work.output is not self.output and used & {spare, work.output.pointer.buffer}:
            builder.emit(tirx.Bind(spare, builder.scratch(work.output.dtype, work.output.size).address()))
            builder.emit(declaration[0])
        builder.emit(body[0])
        return True

    def concrete(self, value: Any) -> Any:
        return map_leaves(lambda parameter: self.scalars[parameter.index], value)

    def shape(self, slot: Slot) -> tuple[Expr, ...]:
        return tuple(map(index, self.concrete(slot.shape)))

    def compute(self, operation: Operation, tensors: Sequence[te.Tensor]) -> te.Tensor:
        op, expected = operation.op, operation.result
        compute = pkgutil.resolve_name(op.compute) if isinstance(op.compute, str) else op.compute
        result = compute(*map_nested(tensors.__getitem__, operation.inputs), **self.concrete(operation.parameters))
        if op.built_in:
            return result
        if not isinstance(result, te.Tensor):
            raise ProgramError(f"{op.name}: its compute returned a {type(result).__name__}, not a te.Tensor")
        mismatch = f"{op.name}: its compute and its relation disagree on the type of the result"
        if (len(result.shape), str(result.dtype)) != (len(expected.shape), expected.dtype):
            raise ProgramError(f"{mismatch}: rank {len(result.shape)} and {result.dtype} from the compute")
        for found, wanted in zip(map(index, result.shape), self.shape(expected), strict=True):
            if static(found.equal(wanted)) == 0:
                raise ProgramError(f"{mismatch}: a dim is {static(found)} and {static(wanted)}")
            self.builder.require(found.equal(wanted), ERROR_KIND, mismatch)
        return result
