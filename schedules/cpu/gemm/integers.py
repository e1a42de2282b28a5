"""Register tiles of 8-bit data, whose sums are exact.

In *pairs*, both operands are int16s less their zero points. In *quads* they stay bytes: the data unsigned and the
weights signed, each moved by 128 with its zero point where it is not. The zero points then come off the sums, as

    sum((x - x0) * (w - w0)) = sum(x * w) - sum(x * w0) - x0 * sum(w - w0)

A panel ends with the last of these sums. The second takes one more register for each pixel, unless `w0` is 0.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from tvm import tirx

from relay_ops.dtypes import DTYPES
from relay_ops.schedules.cpu.dots import pair_additions, quad_additions
from relay_ops.schedules.cpu.gemm.microkernel import Run, Tile, each_step, folded, repeated
from relay_ops.schedules.cpu.gemm.packing import Weights, pack, panel_size, steps_of
from relay_ops.schedules.cpu.gemm.windows import Image, Windows, each_line
from relay_ops.schedules.cpu.vectors import rolled
from relay_ops.schedules.loops.builder import Builder, Pointer
from relay_ops.topi.arithmetic import Expr, add_up, broadcast, constant, convert, static, vector_dtype


def _wrapped(value: Expr) -> Expr:
    return convert(convert(value, "int32") & 255, "uint8")


def unsigned_copy(builder: Builder, image: Image, size: Expr, lanes: int) -> Image:
    """Of `size` signed bytes, for tiles that read their windows where they lie."""
    copy = builder.scratch("uint8", size)
    with builder.parallel(size, cost=2 * size) as (start, stop):
        for at, count in builder.strips(stop - start, lanes):
            moved = convert(image.pointer.load(start + at, lanes, count), "uint8") ^ constant(128, "uint8", lanes)
            copy.store(start + at, moved, count)
    return replace(image, pointer=copy, zero_point=convert(image.zero_point, "int32") + 128)


@dataclass(frozen=True)
class IntegerTile:
    tile: Tile
    windows: Windows
    weights: Weights

    @property
    def _weight_zero(self) -> Expr:
        return convert(self.weights.zero_point, "int32") - (DTYPES[self.weights.pointer.dtype].min + 128)

    @property
    def sums_pixels(self) -> bool:
        return self.tile.has_quads and static(self._weight_zero) != 0

    def _words(self, vector: Expr) -> Expr:
        return tirx.reinterpret(vector_dtype("int32", self.tile.lanes), vector)

    def _load(self, weights: Pointer, vector: int) -> Expr:
        width = self.tile.lanes * self.tile.pair
        return weights.load(vector * width, width)

    def _totals(self, panel: Pointer) -> Pointer:
        return panel + (panel_size(self.windows, self.tile) - self.tile.step_size)

    def pack_quads(self, builder: Builder, panel: Pointer, skipped: Sequence[Expr], **filters: Expr) -> None:
        """As `pack`, which takes off the zero point. Putting it back leaves it in the spare places too."""
        wrapping = replace(self.weights, zero_point=_wrapped(self.weights.zero_point))
        pack(builder, self.tile, wrapping, self.windows, panel, **filters)
        tile, lines, steps = self.tile, self.windows.lines, builder.let(steps_of(self.windows, self.tile))
        width = tile.lanes * tile.pair
        zero = builder.let(broadcast(_wrapped(self._weight_zero), width))
        # Left by one and right by the last, with their signs, the bytes of a word come out one by one.
        shifts = [constant(8 * place, "int32", tile.lanes) for place in range(tile.pair)]
        # In plain instructions, as constants are packed on a machine that may lack the target's.
        with rolled(builder, 0, tile.vectors) as vector:
            total = builder.cell(constant(0, "int32", tile.lanes))
            for block, row, tap in each_line(builder, lines, skipped):
                first = builder.let(((block * lines[1] + row) * lines[2] + tap) * steps)
                with rolled(builder, first, first + steps) as step:
                    place = panel + (step * tile.step_size + vector * width)
                    place.store(0, signed := builder.let(place.load(0, width) + zero))
                    words = builder.let(self._words(signed))
                    each = [(words << shift) >> shifts[-1] for shift in shifts]
                    total.set(total.get() + add_up(each) - broadcast(self._weight_zero * tile.pair, tile.lanes))
            self._totals(panel).store(vector * width, tirx.reinterpret(vector_dtype(panel.dtype, width), total.get()))

    def _starts(self, builder: Builder, panel: Pointer) -> list[Expr]:
        tile, image = self.tile, self.windows.image
        factor = DTYPES[image.pointer.dtype].min - convert(image.zero_point, "int32")
        if not tile.has_quads or static(factor) == 0:
            return [builder.let(constant(0, "int32", tile.lanes))] * tile.vectors
        totals, factor = self._totals(panel), builder.let(broadcast(factor, tile.lanes))
        return [builder.let(self._words(self._load(totals, vector)) * factor) for vector in range(tile.vectors)]

    def multiply(self, builder: Builder, panel: Pointer, runs: Callable[[], Iterable[Run]]) -> list[Expr]:
        """As the microkernel's `multiply`."""
        tile, starts, offsets = self.tile, self._starts(builder, panel), []
        if self.sums_pixels:
            zeros = broadcast(_wrapped(self._weight_zero), tile.lanes * tile.pair)
            starts.append(builder.let(constant(0, "int32", tile.lanes)))
            offsets.append(builder.let(self._words(zeros)))
        cells = [list(map(builder.cell, starts)) for _ in range(tile.pixels)]
        for additions in (quad_additions if tile.has_quads else pair_additions)(builder, tile.isa):
            for run in runs():
                for add in additions:  # In a loop each, or their operands would not fit the registers.
                    for row, pixels in each_step(builder, tile, run, self.windows.pixel_stride):
                        factors = [builder.bind(self._words(self._load(row, vector))) for vector in range(tile.vectors)]
                        for own, sums in zip(pixels, cells, strict=False):
                            values = builder.bind(self._words(repeated(builder, own, tile)))
                            for cell, factor in zip(sums, factors + offsets, strict=True):
                                cell.set(add(cell.get(), values, factor))
        if offsets:
            return folded(builder, tile, [builder.bind(c.get() - last.get()) for *sums, last in cells for c in sums])
        return folded(builder, tile, [cell.get() for sums in cells for cell in sums])
