"""Pooling over two axes with channels after them, and averages over a whole image in any layout."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import reduce

from tvm import tirx

from relay_ops.dtypes import BYTES, item_bytes
from relay_ops.schedules.cpu.reduce import long_sums
from relay_ops.schedules.cpu.vectors import pieces, rolled
from relay_ops.schedules.loops.builder import GRAINS, Builder, Pointer
from relay_ops.schedules.template import Config, Knobs, Template, Work
from relay_ops.topi.arithmetic import Expr, broadcast, convert, equal, fill_value, index, lanes_of, product, static
from relay_ops.topi.nn.contraction import MAX_FLOAT32_TERMS
from relay_ops.topi.nn.pooling import Window, average, window_at
from relay_ops.topi.tensor.elementwise import keeping_nan

_MAX_UNROLLED_TAPS = 25
# Up to here, a float32 sum of bytes is exact, and so is the whole part of its quotient.
_MAX_EXACT_TAPS = 2**15
# What the side of a window that is known only at run time is taken for.
_TYPICAL_WINDOW = 8


def _averages_all(work: Work) -> bool:
    options, data = work.parameters, work.inputs[0]
    axes = tuple(options["axes"])
    whole = all(
        static(equal(index(taps), data.shape[a])) == 1 or index(taps).same_as(data.shape[a])
        for a, taps in zip(axes, options["window"], strict=True)
    )
    plain = all(static(pad) == 0 for pad in (*options["before"], *options["after"])) and set(options["dilation"]) == {1}
    one = all(static(work.output.shape[axis]) == 1 for axis in axes) and axes == tuple(range(axes[0], axes[-1] + 1))
    return options["kind"] == "avg" and whole and plain and one and data.dtype in long_sums.SUMMED


def _knobs(work: Work) -> Knobs | None:
    if _averages_all(work):
        return long_sums.KNOBS
    data, options = work.inputs[0], work.parameters
    rank = len(data.shape)
    if tuple(options["axes"]) != (rank - 3, rank - 2) or static(data.shape[-1]) == 1:
        return None
    height, width = (static(length) or _TYPICAL_WINDOW for length in options["window"])
    known = all(static(length) for length in options["window"])
    exact = options["kind"] == "max" or (known and max(height * width, options["divisor"] or 0) <= _MAX_EXACT_TAPS)
    short = options["kind"] == "max" or height * width <= MAX_FLOAT32_TERMS
    if not ((data.dtype == "float32" and short) or (data.dtype in BYTES and exact)):
        return None
    # Joining the rows first pays where windows overlap by much.
    by_rows = height * width > 1.5 * (height * options["strides"][1] + width)
    return {
        "rows_first": (by_rows, not by_rows),
        "unroll": (True, False),
        "prefetch": (1024, 0),
        "grain": GRAINS,
    }


class _Pool:
    def __init__(self, builder: Builder, work: Work, config: Config) -> None:
        self.builder, self.work, self.config, self.options = builder, work, config, work.parameters
        self.data, self.channels = work.inputs[0], work.inputs[0].shape[-1]
        self.is_max = self.options["kind"] == "max"
        self.dtype = self.data.dtype if self.is_max else "float32"
        self.lanes = work.isa.lanes(self.dtype)
        self.row_length = self.data.stride(len(self.data.shape) - 3)
        self.steps = self.row_length * self.options["dilation"][0], self.channels * self.options["dilation"][1]

    def emit(self) -> None:
        builder, output = self.builder, self.work.output
        taps = math.prod(static(length) or _TYPICAL_WINDOW for length in self.options["window"])
        height = output.shape[-3]
        cost = (self.data.size + output.size * max(taps // 4, 1)) * item_bytes(output.dtype)
        with builder.parallel(product(output.shape[:-2]), cost=cost, grain=self.config["grain"]) as (start, stop):
            line = builder.scratch(self.dtype, self.row_length) if self.config["rows_first"] else None
            with builder.runs(start, stop, height) as (image, first, last), builder.loop(first, last) as y:
                down = self._under(0, y)
                source = self.data.pointer + (image * self.data.shape[-3] + down.start) * self.row_length
                rows, full = down.pixels, static(self.options["window"][0])
                if line:
                    for extents in self._unrolled([rows, index(1)], [full, 1]):
                        for at, lanes, count in self._vectors(self.row_length):
                            line.store(at, self._joined(source + at, extents, lanes, count), count)
                    source, rows, full = line, index(1), 1
                self._row(source, builder.let(image * height + y), rows, full, down.counted)

    def _row(self, source: Pointer, row: Expr, rows: Expr, full: int | None, counted_rows: Expr) -> None:
        builder, width = self.builder, self.work.output.shape[-2]
        with builder.loop(width) as x:
            across = self._under(1, x)
            divisor = builder.let(index(self.options["divisor"] or tirx.max(counted_rows * across.counted, 1)))
            for extents in self._unrolled([rows, across.pixels], [full, static(self.options["window"][1])]):
                for at, lanes, count in self._vectors(self.channels):
                    total = self._joined(source + (across.start * self.channels + at), extents, lanes, count)
                    self.work.store([row * width + x, at], total if self.is_max else self._mean(total, divisor), count)

    def _unrolled(self, extents: Sequence[Expr], full: Sequence[Expr]) -> Iterator[Sequence[Expr]]:
        """For a Python `for`: the extents, as Python's numbers in the branch where a small window is `full`."""
        small = self.config["unroll"] and all(full) and math.prod(full) <= _MAX_UNROLLED_TAPS
        return self.builder.choose((small and equal(product(extents), math.prod(full)), full), (True, extents))

    def _vectors(self, length: Expr) -> Iterator[tuple[Expr, int, Expr]]:
        if static(length) is not None:
            return pieces(self.builder, length, self.lanes)
        return ((at, self.lanes, count) for at, count in self.builder.strips(length, self.lanes))

    def _under(self, number: int, at: Expr) -> Window:
        return window_at(self.options, number, self.data.shape[number - 3], at, self.builder.let)

    def _joined(self, source: Pointer, extents: Sequence[Expr], lanes: int, count: Expr) -> Expr:
        """The greatest or the sum of a window's pixels."""
        builder, (row_step, column_step) = self.builder, self.steps
        join: Callable[[Expr, Expr], Expr] = self._larger if self.is_max else operator.add

        def tap(ky: Expr, kx: Expr) -> Expr:
            return convert(source.load(ky * row_step + kx * column_step, lanes, count, zeroed=True), self.dtype)

        if all(isinstance(extent, int) for extent in extents):
            for ky in range(extents[0] if self.config["prefetch"] and extents[0] > 1 else 0):
                source.prefetch(ky * row_step + self.config["prefetch"] // item_bytes(source.dtype))
            rows = [reduce(join, (tap(ky, kx) for kx in range(extents[1]))) for ky in range(extents[0])]
            return reduce(join, rows)
        cell = builder.cell(broadcast(fill_value(-math.inf if self.is_max else 0, self.dtype), lanes))
        with rolled(builder, 0, extents[0]) as ky, builder.loop(extents[1]) as kx:
            cell.set(join(cell.get(), tap(ky, kx)))
        return cell.get()

    def _mean(self, total: Expr, divisor: Expr) -> Expr:
        """As `average` has it, with no division of integers."""

        def spread(value: Expr) -> Expr:
            return broadcast(convert(value, "float32"), lanes_of(total))

        if self.data.dtype == "float32":
            return total / spread(divisor)
        total, half = self.builder.let(total), tirx.truncdiv(divisor, index(2))
        total += tirx.Select(total < spread(0), spread(0 - half), spread(half))
        return convert(convert(total / spread(divisor), "int32"), self.data.dtype)

    def _larger(self, a: Expr, b: Expr) -> Expr:
        """NaN if either is."""
        return keeping_nan(tirx.max)(self.builder.let(a), b)


def _emit(builder: Builder, work: Work, config: Config) -> None:
    if not _averages_all(work):
        return _Pool(builder, work, config).emit()
    divisor, dtype = work.parameters["divisor"], work.output.dtype
    axes = work.parameters["axes"]
    long_sums.write_sums(builder, work, config, axes, lambda total, terms: average(total, divisor or terms, dtype))


POOL = Template("pool", _knobs, _emit)
