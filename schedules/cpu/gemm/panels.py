"""Products of a few rows with a matrix that is packed once, in panels of a fixed width.

They serve where rows come a few at a time, as in a recurrent layer.
"""

import math
from collections.abc import Callable, Iterator

from tvm import tirx

from relay_ops.schedules.cpu.dots import quad_additions
from relay_ops.schedules.cpu.gemm.microkernel import Run, Tile, multiply
from relay_ops.schedules.cpu.isa import Isa
from relay_ops.schedules.cpu.lines import clear
from relay_ops.schedules.cpu.vectors import rolled
from relay_ops.schedules.loops.builder import Builder, Pointer
from relay_ops.topi.arithmetic import Expr, broadcast, convert, index, static

# One row then has as many sums under way as hide the latency of each.
VECTORS = 4
_MOST_ROWS = 4
_QUAD = 4


class Panels:
    """Of float32, each as `[depth][column]`."""

    dtype = "float32"

    def __init__(self, isa: Isa, depth: int) -> None:
        self.isa, self.depth, self.lanes = isa, depth, isa.lanes(self.dtype)
        self.width = VECTORS * self.lanes

    @property
    def size(self) -> int:
        return self.depth * self.width

    def count(self, columns: int) -> int:
        return math.ceil(columns / self.width)

    def pack(self, builder: Builder, target: Pointer, columns: int, read: Callable[[Expr, Expr], Expr]) -> None:
        """`read` takes a place along the depth, and a column."""
        clear(target, self.count(columns) * self.size)
        with builder.loop(self.depth) as place, rolled(builder, 0, columns) as column:
            panel, within = tirx.truncdiv(column, index(self.width)), tirx.truncmod(column, index(self.width))
            self._put(target + (panel * self.size + within), place, builder.let(read(place, column)))

    def _put(self, column: Pointer, place: Expr, value: Expr) -> None:
        column[place * self.width] = value

    def tiles(self, builder: Builder, rows: Expr) -> Iterator[tuple[Expr, int]]:
        """For a Python `for`: the first row and the number of rows of the tiles that cover them."""
        most, done = min(_MOST_ROWS, (self.isa.registers - 2) // VECTORS - 1, static(rows) or _MOST_ROWS), index(0)
        for height in (2**power for power in reversed(range(most.bit_length()))):
            count = builder.let(tirx.truncdiv(rows - done, index(height)))
            if static(count) != 0:
                with builder.loop(count) as number:
                    yield builder.let(done + number * height), height
            done = builder.let(done + count * height)

    def multiply(self, panel: Pointer, data: Pointer, pitch: int, rows: int, zero_point: Expr = None) -> list[Expr]:
        """The vectors of sums of each row in turn. Only bytes have a `zero_point`."""
        tile = Tile(self.isa, self.dtype, rows, VECTORS, 1)
        return multiply(data.builder, tile, [Run(data, panel, index(self.depth))], pitch)


class BytePanels(Panels):
    """Of int8, for rows of uint8 that can be read in whole words.

    Each is `[depth / 4][column]` words of four weights, and then the sum of each column.
    """

    dtype = "int32"

    @property
    def _steps(self) -> int:
        return math.ceil(self.depth / _QUAD)

    @property
    def size(self) -> int:
        return (self._steps + 1) * self.width

    def _put(self, column: Pointer, place: Expr, value: Expr) -> None:
        word, total = tirx.truncdiv(place, index(_QUAD)) * self.width, self._steps * self.width
        shifted = (index(value) & 255) << (tirx.truncmod(place, index(_QUAD)) * 8)
        column[word] = column[word] | convert(shifted, "int32")
        column[total] = column[total] + convert(value, "int32")

    def multiply(self, panel: Pointer, data: Pointer, pitch: int, rows: int, zero_point: Expr = None) -> list[Expr]:
        builder, lanes = data.builder, self.lanes
        offset = builder.let(broadcast(-convert(zero_point, "int32"), lanes))
        starts = [builder.let(panel.load(self._steps * self.width + n * lanes, lanes) * offset) for n in range(VECTORS)]
        cells = [[builder.cell(start) for start in starts] for _ in range(rows)]
        for additions in quad_additions(builder, self.isa):
            with rolled(builder, 0, self._steps) as step:
                quads = (tirx.reinterpret("int32", data.load(row * pitch + step * _QUAD, _QUAD)) for row in range(rows))
                values = [builder.bind(broadcast(quad, lanes)) for quad in quads]
                for vector in range(VECTORS):
                    weights = builder.bind(panel.load(step * self.width + vector * lanes, lanes))
                    for sums, value in zip(cells, values, strict=True):
                        for add in additions:
                            sums[vector].set(add(sums[vector].get(), value, weights))
        return [cell.get() for sums in cells for cell in sums]
