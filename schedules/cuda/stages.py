"""Plain loops on a GPU, for any TE compute. Each stage that needs memory is a launch of its own."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import tvm_ffi
from tvm import ir, te, tirx

from relay_ops.dtypes import FLOATS, item_bytes
from relay_ops.schedules.cuda.epilogue import ENOUGH_THREADS
from relay_ops.schedules.cuda.launch import WARP, Thread, launch, proven_narrow
from relay_ops.schedules.loops.builder import Array, Builder
from relay_ops.schedules.loops.evaluator import Evaluator, call_name
from relay_ops.schedules.loops.stages import merged_axes, stages_under, write_stages
from relay_ops.schedules.machine import Machine
from relay_ops.topi.arithmetic import Expr, ceil_divide, convert, element_dtype, equal, index, product, static

_THREAD_BITS = 8
_THREADS = 1 << _THREAD_BITS
# One load at a time for each thread does not fill the memory bus.
_ITEMS = 4
_LEAST_TERMS = 4


def write_on_device(
    machine: Machine, builder: Builder, result: te.Tensor, destination: Array, arrays: Mapping[Any, Array]
) -> None:
    # Integer results are the same on every target, so a float sum that becomes one keeps its order.
    writer = partial(_Stage, reorders_floats=destination.dtype in FLOATS)
    write_stages(machine, builder, result, destination, arrays, writer)


class _Stage:
    def __init__(
        self,
        builder: Builder,
        machine: Machine,
        tensor: te.Tensor,
        destination: Array,
        arrays: Mapping[Any, Array],
        *,
        reorders_floats: bool,
    ) -> None:
        self._builder, self._tensor, self._destination, self._arrays = builder, tensor, destination, arrays
        self._reorders = reorders_floats or destination.dtype not in FLOATS
        self._size, shape = builder.let(destination.size), destination.shape
        self._first_merged = next((axis for axis in range(len(shape) - 1) if self._merges(axis)), len(shape) - 1)

    def _merges(self, first: int) -> bool:
        """Whether the axes from `first` on can be walked as one, which saves the divisions that tell them apart."""
        indices = [tirx.Var("i", "int64") for _ in range(first + 1)]
        with self._builder.block() as trial:
            value, merged = self._value(partial(Evaluator, self._builder, self._arrays), indices)
            self._builder.emit(value)
        return not set(merged) & set(tirx.analysis.undefined_vars(trial[0]))

    def _value(self, evaluator: Callable[..., Evaluator], indices: Sequence[Expr]) -> tuple[Expr, list[Expr]]:
        """The element at `indices`, whose last walks all the axes left, and the variables that stood for those."""
        *outer, flat = (self._builder.bind(index(i)) for i in indices)
        inner, run = merged_axes(self._destination.shape[len(outer) :], flat)
        outer = [index(0) if static(e) == 1 else i for i, e in zip(outer, self._destination.shape, strict=False)]
        merged = [variable for variable, _ in run if variable is not flat]
        return evaluator(run, flat).define(self._tensor, [*outer, *inner]), merged

    def _element(self, gpu: Thread, at: Expr, evaluator: Callable[..., Evaluator]) -> Expr:
        """Threads past the end compute the last element, so that no branch stands between a thread's loads."""
        array, first = self._destination, max(self._first_merged, 0)
        extents = [*array.shape[:first], gpu.on_host(array.stride(first - 1))]
        return self._value(evaluator, gpu.unravel(tirx.min(at, gpu.index(self._size) - 1), extents))[0]

    def write_all(self) -> None:
        body = self._tensor.op.body[self._tensor.value_index]
        # With several results, as in argmax, the order of the terms settles ties.
        if isinstance(body, tirx.Reduce) and len(body.source) == 1 and not body.init and self._reorders:
            bounds = [bound for axis in body.axis for bound in (axis.dom.min, axis.dom.extent)]
            if not _uses(bounds, [axis.var for axis in self._tensor.op.axis]):
                terms, along = self._builder.let(product(bounds[1::2])), _reads_along_terms(body)
                if static(bits := self._group_bits(terms, along)) != 0:
                    return self._write_by_groups(terms, bits, along)
        self._write_by_threads()

    def _write_by_threads(self) -> None:
        """A warp writes 128 consecutive bytes or more at a time."""
        builder, to, size = self._builder, self._destination.pointer, self._size
        reduces = any(stage.op.reduce_axis for stage in stages_under(self._tensor, self._arrays))
        is_small = static(size < _ITEMS * ENOUGH_THREADS)
        items = 1 if reduces or is_small else _ITEMS
        pack = max(items // item_bytes(to.dtype), 1)
        with launch(builder, [ceil_divide(size, _THREADS * items)], [_THREADS], narrow=proven_narrow(size)) as gpu:
            first = gpu.let(gpu.block[0] * (_THREADS * items) + gpu.number * pack)
            values = gpu.registers(to.dtype, items)
            with gpu.unrolled(items // pack) as part, gpu.unrolled(pack) as i:
                at = first + part * (_THREADS * pack) + i
                values[part * pack + i] = self._element(gpu, at, partial(Evaluator, builder, self._arrays))
            with gpu.unrolled(items // pack) as part:
                at = gpu.let(first + part * (_THREADS * pack))
                gpu.write(to + at, values + part * pack, pack, valid=gpu.index(size) - at)

    def _group_bits(self, terms: Expr, along: bool) -> Expr:
        """The logarithm of how many threads share each element: enough to fill the GPU, and to read whole sectors."""
        bits = index(0)
        for group in (1 << n for n in range(_THREAD_BITS)):
            idle = self._size * group < ENOUGH_THREADS
            if group < WARP:
                wanted = along or idle
            elif along:
                wanted = idle
            else:
                wanted = self._size < _THREADS // group
            bits = bits + index(tirx.all(terms >= 2 * group * _LEAST_TERMS, wanted))
        return self._builder.let(bits)

    def _write_by_groups(self, terms: Expr, bits: Expr, along: bool) -> None:
        """Neighbouring threads take neighbouring terms if `along`, and else neighbouring elements."""
        builder, size = self._builder, self._size
        per_block = builder.let(index(_THREADS) >> bits)
        with launch(builder, [ceil_divide(size, per_block)], [_THREADS], narrow=proven_narrow(size, terms)) as gpu:
            bits = convert(bits, "int32")
            low_bits = gpu.let(bits if along else _THREAD_BITS - bits)
            high = gpu.let(gpu.number >> low_bits)
            low = gpu.let(gpu.number - (high << low_bits))
            place, member, distance = (high, low, 1) if along else (low, high, convert(per_block, "int32"))
            at = gpu.let(gpu.block[0] * gpu.index(per_block) + place)
            value = self._element(gpu, at, partial(_Group, gpu, terms, bits, member, distance, self._arrays))
            with builder.when(tirx.all(equal(member, 0), at < gpu.index(size))):
                self._destination.pointer[at] = value


class _Group(Evaluator):
    """Shares the outermost reduction among 2^`bits` threads that lie `distance` apart. Member 0 gets the total."""

    def __init__(self, gpu: Thread, terms: Expr, bits: Expr, member: Expr, distance: Expr, *context: Any) -> None:
        super().__init__(gpu.builder, *context)
        self._gpu, self._terms, self._bits, self._member, self._distance = gpu, terms, bits, member, distance
        self._is_nested = False

    def _reduce(self, reduction: tirx.Reduce, values: dict[Any, Expr]) -> Expr:
        if self._is_nested:
            return super()._reduce(reduction, values)
        self._is_nested = True
        gpu, builder, bits, combiner = self._gpu, self._builder, self._bits, reduction.combiner

        def combine(a: Expr, b: Expr) -> Expr:
            return self._rewrite(combiner.result[0], {combiner.lhs[0]: gpu.let(a), combiner.rhs[0]: gpu.let(b)})

        total = builder.cell(self._rewrite(combiner.identity_element[0], values))
        last = gpu.index(self._terms) - 1 - self._member
        with gpu.loop((last >> gpu.index(bits)) + 1) as turn:
            extents = [gpu.on_host(index(axis.dom.extent)) for axis in reduction.axis]
            places = gpu.unravel((turn << gpu.index(bits)) + self._member, extents)
            for axis, place in zip(reduction.axis, places, strict=True):
                values[axis.var] = builder.bind(index(axis.dom.min) + index(place))
            with builder.when(self._rewrite(reduction.condition, values)):
                total.set(combine(total.get(), self._rewrite(reduction.source[0], values)))
        totals = Array(gpu.shared(element_dtype(total.get()), gpu.count), (), element_dtype(total.get()))
        totals.pointer[gpu.number] = total.get()
        with gpu.loop(bits) as step:
            half = gpu.let(convert(1, "int32") << (bits - 1 - convert(step, "int32")))
            gpu.barrier()
            with builder.when(self._member < half):
                total.set(combine(total.get(), totals.read(gpu.number + half * self._distance)))
                totals.pointer[gpu.number] = total.get()
        return total.get()


def _uses(expressions: Sequence[Expr], variables: Sequence[Expr]) -> bool:
    found: list[Expr] = []
    tvm_ffi.structural_walk(list(expressions), (ir.Var, found.append))
    return bool(set(found) & set(variables))


def _reads_along_terms(reduction: tirx.Reduce) -> bool:
    """Whether successive terms lie side by side in each tensor that they are read from."""
    variables, sides = [axis.var for axis in reduction.axis], []

    def visit(call: ir.Call) -> Expr:
        if call_name(call) == "te.tensor_load" and _uses(indices := call.args[1:], variables):
            moving = [i for i, dim in zip(indices, call.args[0].shape, strict=True) if static(dim) != 1]
            sides.append(_uses(moving[-1:], variables))
        return call

    tvm_ffi.structural_map(reduction.source[0], (ir.Call, visit))
    return all(sides)
