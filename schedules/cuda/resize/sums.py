"""The taps of a resize on a GPU, in registers or in tables, and the arithmetic of its sums."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from tvm import tirx

from relay_ops.schedules.cuda.launch import WARP, Thread, launch
from relay_ops.schedules.loops.builder import Builder, Pointer
from relay_ops.topi.arithmetic import Expr, add_up, ceil_divide, constant, convert, equal, index, static
from relay_ops.topi.image import resize_taps
from relay_ops.topi.image.resize import before_truncation, to_output, weighted
from relay_ops.topi.image.resize_spec import Axis, Method, Resize, Summation

_TABLE_WARPS = 4
_FIXING_WARPS = WARP  # so that a warp can gather what they all found
# Their product is 2^149, and neither takes a weight that matters out of the range of normal floats.
_SCALES = (2.0**90, 2.0**59)


class Sums:
    """Sums over two axes, one after the other.

    A GPU converts integers slowly, but multiplies subnormal floats at full speed. So a uint8 is read as the float
    with its bits, which is 2^149 times too small, and the weights of the two axes make that up. Powers of two change
    no rounding.
    """

    def __init__(self, spec: Resize, source_dtype: str) -> None:
        self.spec, self.dtype = spec, spec.working_dtype(source_dtype)
        joins_weights = spec.convention.summation is Summation.WEIGHTS_TIMES_PIXEL
        self._scaled = (source_dtype, self.dtype) == ("uint8", "float32") and not joins_weights

    def pixels(self, gpu: Thread, source: Pointer, row: Expr, step: Expr, count: int) -> Pointer:
        """Registers that hold an aligned vector of the source, ready to be weighted."""
        in_words = self._scaled and count >= 4
        loaded, values = gpu.registers(source.dtype, count), gpu.registers(self.dtype, count)
        gpu.gather(loaded, source, row, step, count)
        if in_words:
            gpu.move(words := gpu.registers("uint32", count // 4), loaded, count)
        with gpu.unrolled(count) as i:
            value = tirx.call_pure_extern("uint32", "byte_of", words[i >> 2], i & 3) if in_words else loaded[i]
            values[i] = tirx.reinterpret("float32", convert(value, "uint32")) if self._scaled else value
        return values

    def weight(self, turn: int, value: Expr) -> Expr:
        """For the axis that multiplies the pixel first (0) or second (1)."""
        return value * constant(_SCALES[turn], self.dtype) if self._scaled else value

    def total(self, values: Sequence[Expr], weights: Sequence[Expr]) -> Expr:
        return add_up(weighted(self.spec, *term) for term in zip(values, weights, strict=True))

    def result(self, total: Expr) -> Expr:
        if (self.dtype, self.spec.out_dtype) != ("float32", "uint8"):
            return to_output(self.spec, total)
        return tirx.call_pure_extern("uint8", "saturate_to_byte", before_truncation(self.spec, total))


def narrow_count(spec: Resize, axis: Axis | None) -> int:
    """The taps of an axis whose filter is not wide. One that is not resized has one."""
    return int(resize_taps.tap_count(spec.convention, axis, index(1))) if axis else 1


def narrow_taps(
    gpu: Thread, spec: Resize, axis: Axis | None, length: Expr, i: Expr, dtype: str
) -> tuple[list[Expr], list[Expr]]:
    """The sources and the weights of output `i`."""
    if axis is None:
        return [i], [constant(1, dtype)]
    taps = resize_taps.taps(spec, axis, length, gpu.let(index(i)), dtype, gpu.let)
    numbers = [index(k) for k in range(narrow_count(spec, axis))]
    weights = [gpu.let(taps.weight(k)) for k in numbers]
    if resize_taps.needs_normalising(spec.convention, axis):
        total = gpu.let(add_up(weights))
        weights = [gpu.let(resize_taps.normalised(weight, total)) for weight in weights]
    return [gpu.let(gpu.index(taps.source(k))) for k in numbers], weights


@dataclass(frozen=True)
class Table:
    """Entry `k * size + i` is tap `k` of output `i`, so that neighbouring threads read neighbouring entries."""

    size: Expr
    count: Expr
    sources: Pointer
    weights: Pointer

    def entry(self, gpu: Thread, i: Expr, k: Expr) -> Expr:
        return gpu.let(gpu.index(k) * gpu.index(self.size) + gpu.index(i))

    def tap(self, gpu: Thread, i: Expr, k: Expr) -> tuple[Expr, Expr]:
        entry = self.entry(gpu, i, k)
        return gpu.let(gpu.index(self.sources[entry])), gpu.let(self.weights[entry])


def table_entries(spec: Resize, shape: Sequence[Expr]) -> list[Expr]:
    return [index(a.size) * resize_taps.tap_count(spec.convention, a, shape[a.index]) for a in spec.axes]


def fill_tables(builder: Builder, spec: Resize, shape: Sequence[Expr], dtype: str) -> dict[int, Table]:
    """The table of each axis, by its index."""
    axes = [(axis, shape[axis.index]) for axis in spec.axes]
    if not spec.in_byte_passes:
        return _tables_in(dtype, builder, spec, axes)
    real = whole = _tables_in("float64", builder, spec, axes)
    if any(axis.part for axis in spec.axes):
        whole = _tables_in("float64", builder, spec, [axis.whole(length) for axis, length in axes])
    return _in_fixed_point(builder, real, whole)


def _in_fixed_point(builder: Builder, real: Mapping[int, Table], whole: Mapping[int, Table]) -> dict[int, Table]:
    """A block takes each axis, as the binary places of its weights depend on the largest in the `whole` image."""
    fixed = {axis: replace(t, weights=builder.scratch("int32", t.size * t.count)) for axis, t in real.items()}
    with launch(builder, [len(real)], [_FIXING_WARPS, WARP], narrow=False) as gpu:
        (warp, lane), of_warps = gpu.thread, gpu.shared("int32", _FIXING_WARPS)
        for axis in builder.choose(*((equal(gpu.block[0], number), axis) for number, axis in enumerate(real))):
            weights, entries = real[axis].weights, real[axis].size * real[axis].count
            largest = builder.cell(constant(0, "float64"))
            with gpu.together(whole[axis].size * whole[axis].count) as entry:
                largest.set(tirx.max(largest.get(), whole[axis].weights[entry]))
            fewest = gpu.across_warp(resize_taps.weight_bits(largest.get()), tirx.min)
            with builder.when(equal(lane, 0)):
                of_warps[warp] = fewest
            gpu.barrier()
            bits = gpu.across_warp(of_warps[lane], tirx.min)
            with gpu.together(entries) as entry:
                fixed[axis].weights[entry] = resize_taps.full_weight(weights[entry], bits)
    return fixed


def _tables_in(dtype: str, builder: Builder, spec: Resize, axes: Sequence[tuple[Axis, Expr]]) -> dict[int, Table]:
    """One launch fills them all, with a warp for each output. Each axis comes with the length of its source."""
    tables = {}
    for axis, length in axes:
        size = builder.let(index(axis.size))
        count = builder.let(resize_taps.tap_count(spec.convention, axis, index(length)))
        tables[axis.index] = Table(size, count, *(builder.scratch(kind, size * count) for kind in ("int32", dtype)))
    longest = reduce(tirx.max, (table.size for table in tables.values()))
    with launch(builder, [ceil_divide(longest, _TABLE_WARPS), len(tables)], [_TABLE_WARPS, WARP], narrow=False) as gpu:
        terms = gpu.shared(dtype, gpu.count) + gpu.thread[0] * WARP
        for axis, length in builder.choose(*((equal(gpu.block[1], n), own) for n, own in enumerate(axes))):
            _fill(gpu, spec, axis, index(length), tables[axis.index], terms)
    return tables


def _fill(gpu: Thread, spec: Resize, axis: Axis, length: Expr, table: Table, terms: Pointer) -> None:
    builder, dtype, lane = gpu.builder, table.weights.dtype, gpu.thread[1]
    i = gpu.let(gpu.block[0] * _TABLE_WARPS + gpu.index(gpu.thread[0]))
    taps = resize_taps.taps(spec, axis, length, i, dtype, gpu.let)
    normalises = spec.convention.method is not Method.NEAREST and resize_taps.needs_normalising(spec.convention, axis)
    total, turns = builder.cell(constant(0, dtype)), ceil_divide(table.count, WARP)
    with gpu.loop(turns, rolled=True) as turn:
        k = gpu.let(turn * WARP + gpu.index(lane))
        weight = gpu.let(taps.weight(k))
        with builder.when(tirx.all(i < table.size, k < table.count)):
            entry = table.entry(gpu, i, k)
            table.sources[entry], table.weights[entry] = taps.source(k), weight
        if normalises:  # Integer results depend on the order of this sum.
            terms[lane] = weight
            gpu.barrier()
            with gpu.loop(table.count if static(turns) == 1 else tirx.min(table.count - turn * WARP, WARP)) as term:
                total.set(total.get() + terms[term])
            gpu.barrier()
    if normalises:
        with gpu.loop(turns, rolled=True) as turn:
            k = gpu.let(turn * WARP + gpu.index(lane))
            with builder.when(tirx.all(i < table.size, k < table.count)):
                entry = table.entry(gpu, i, k)
                table.weights[entry] = resize_taps.normalised(table.weights[entry], total.get())
