"""The horizontal pass of a wide filter over few channels: the rows of a band become the lanes of vectors.

A few pixels are taken at a time, so that their columns stay in the nearest cache.
"""

from collections.abc import Callable, Sequence

from tvm import tirx

from relay_ops.schedules.cpu import shuffles
from relay_ops.schedules.cpu.resize.tables import Table
from relay_ops.schedules.cpu.vectors import rolled
from relay_ops.schedules.loops.builder import Builder, Pointer
from relay_ops.topi.arithmetic import Expr, broadcast, ceil_divide, constant, convert, index, static
from relay_ops.topi.image.resize import weighted
from relay_ops.topi.image.resize_spec import Resize

_RUN_PIXELS = 24
_SUMS_AT_ONCE = 6  # so that each addition need not wait for the last


class Transposer:
    """For `pixels` outputs, from source rows that start at pixel `low`. It takes no memory unless `when` holds."""

    def __init__(
        self,
        builder: Builder,
        spec: Resize,
        table: Table,
        dtype: str,
        *,
        lanes: int,
        pixels: Expr,
        inner: Expr,
        low: Expr,
        when: Expr,
    ) -> None:
        self._builder, self._spec, self._table, self._dtype = builder, spec, table, dtype
        self._lanes, self._pixels, self._inner, self._low = lanes, pixels, inner, low
        self._runs, longest = builder.let(ceil_divide(pixels, _RUN_PIXELS)), builder.cell(index(0))
        with rolled(builder, 0, tirx.Select(when, self._runs, index(0))) as run:
            longest.set(tirx.max(longest.get(), self._run(run)[-1]))
        self._columns = builder.scratch(dtype, (longest.get() + lanes) * lanes)
        self._resized = builder.scratch(dtype, tirx.Select(when, (_RUN_PIXELS * inner + lanes) * lanes, index(0)))

    def _run(self, number: Expr) -> tuple[Expr, ...]:
        """Its first output and their count, then the first element that they read and the count of those."""
        builder, table = self._builder, self._table
        left = builder.let(number * _RUN_PIXELS)
        count = builder.let(tirx.min(self._pixels - left, _RUN_PIXELS))
        ends = left, left + count - 1  # Taps only rise or only fall from one output to the next.
        low = builder.let(tirx.min(*(table.source(x, 0) for x in ends)))
        high = tirx.max(*(table.source(x, table.count - 1) for x in ends))
        return left, count, builder.let(low * self._inner), builder.let((high - low + 1) * self._inner)

    def resize(self, count: Expr, source: Callable[[Expr], Pointer], target: Callable[[Expr], Pointer]) -> None:
        """Rows 0 to `count`. What spills past a run is overwritten by the next."""
        builder, lanes, inner = self._builder, self._lanes, self._inner
        # A band that is short repeats its last row.
        numbers = [builder.let(tirx.min(index(r), count - 1)) for r in range(lanes)]
        sources, targets = list(map(source, numbers)), list(map(target, numbers))
        with rolled(builder, 0, self._runs) as run:
            left, pixels, first, extent = self._run(run)
            with rolled(builder, 0, ceil_divide(extent, lanes)) as square:
                at = builder.let(first - self._low * inner + square * lanes)
                for number, column in enumerate(self._transpose(sources, at)):
                    self._columns.store((square * lanes + number) * lanes, column)
            self._resize_columns(self._columns + (0 - first * lanes), left, pixels)
            with rolled(builder, 0, ceil_divide(pixels * inner, lanes)) as square:
                rows = [self._resized + number * lanes for number in range(lanes)]
                for row, value in zip(targets, self._transpose(rows, square * lanes * lanes), strict=True):
                    row.store(left * inner + square * lanes, value)

    def _resize_columns(self, columns: Pointer, left: Expr, pixels: Expr) -> None:
        builder, table, lanes, inner = self._builder, self._table, self._lanes, self._inner
        channels = static(inner) or 1
        together = max(_SUMS_AT_ONCE // channels, 1)
        with rolled(builder, 0, ceil_divide(pixels, together)) as step, builder.loop(ceil_divide(inner, channels)) as c:
            xs = [builder.let(tirx.min(step * together + x, pixels - 1)) for x in range(together)]
            sums = [[builder.cell(broadcast(constant(0, self._dtype), lanes)) for _ in range(channels)] for _ in xs]
            with rolled(builder, 0, table.count) as k:
                for x, own in zip(xs, sums, strict=True):
                    pixel = columns + (table.source(left + x, k) * inner + c) * lanes
                    weight = broadcast(builder.let(table.weight(left + x, k)), lanes)
                    for channel, cell in enumerate(own):
                        cell.set(cell.get() + weighted(self._spec, pixel.load(channel * lanes, lanes), weight))
            for x, own in zip(xs, sums, strict=True):
                for channel, cell in enumerate(own):
                    self._resized.store((x * inner + c + channel) * lanes, cell.get())

    def _transpose(self, rows: Sequence[Pointer], at: Expr) -> Sequence[Expr]:
        """Of the square at `at`. The loads exchange the halves, which costs the most in registers."""
        half, vectors = self._lanes // 2, []
        for number in range(self._lanes):
            halves = (row.load(at + (number & half), half) for row in rows[number % half :: half])
            vectors.append(convert(shuffles.joined(*halves), self._dtype))
        for bit in range(half.bit_length() - 1):
            vectors = shuffles.exchanged([self._builder.bind(vector) for vector in vectors], 1 << bit)
        return vectors
