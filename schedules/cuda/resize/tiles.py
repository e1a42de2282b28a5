"""Resize with wide filters: a block resizes a tile vertically into shared memory, and from there across.

The vertical pass reads whole vectors of consecutive source elements, and comes first as it leaves fewer rows.
"""

from collections.abc import Mapping

from tvm import tirx

from relay_ops.dtypes import FLOATS, item_bytes
from relay_ops.schedules.cuda.epilogue import full_lanes
from relay_ops.schedules.cuda.launch import Thread, launch
from relay_ops.schedules.cuda.resize.sums import Sums, Table
from relay_ops.schedules.cuda.resize.view import View
from relay_ops.schedules.loops.builder import Builder, Pointer
from relay_ops.schedules.template import Config, Knobs
from relay_ops.topi.arithmetic import Expr, ceil_divide, constant, convert, equal, index
from relay_ops.topi.image import resize_taps
from relay_ops.topi.image.resize import weighted, whole_lengths
from relay_ops.topi.image.resize_spec import Method, Summation

KNOBS: Knobs = {"threads": (256, 128), "tile_rows": (4, 2, 8), "shared_bytes": (32 << 10, 16 << 10, 48 << 10)}

# A narrower tile would spend its time on the sources that it shares with its neighbours.
_LEAST_WIDTH = 4
_MAX_ELEMENTS = 1024
_UNALIGNED_LOADS = 4


def applies(view: View) -> bool:
    spec = view.spec
    in_order = not spec.is_exact or view.down is None or spec.convention.summation is Summation.FIRST_AXIS_FIRST
    weighs_floats = spec.convention.method is not Method.NEAREST and spec.working_dtype(view.data.dtype) in FLOATS
    return weighs_floats and in_order and not view.between_planes


class Tiles:
    def __init__(self, builder: Builder, view: View, config: Config) -> None:
        self.builder, self.view, self.threads, self.rows = builder, view, config["threads"], config["tile_rows"]
        self.sums, self.lanes = Sums(view.spec, view.data.dtype), full_lanes(view.data.dtype)
        self.capacity = config["shared_bytes"] // (self.rows * item_bytes(self.sums.dtype))
        self.pixel = builder.let(view.pixel)
        self.pitch = builder.let(view.source_width * self.pixel)
        widest = builder.let(self._widest())
        self.fit = widest >= convert(tirx.min(view.width, _LEAST_WIDTH), "float64")
        self._most = tirx.min(widest, convert(ceil_divide(_MAX_ELEMENTS, self.pixel), "float64"))

    def _widest(self) -> Expr:
        """How many outputs are sure to have their sources within a row of the tile. It may be NaN or negative."""
        view, axis, rule = self.view, self.view.across, self.view.across.position

        def size(value: Expr) -> Expr:
            return tirx.abs(convert(value, "float64"))

        source_width, width = whole_lengths(view.spec, view.data.shape, axis.index)
        if view.spec.convention.method is Method.AREA:
            step = size(source_width) / size(width)
        else:
            step = size(1) / size(1 if rule.divisor is None else rule.divisor)
            for factor in rule.factors:
                step = step * size(factor)
        step = tirx.max(size(2**-20 if axis.copied is False else 1), step)
        rounding = (step * size(width + 1) + size(0 if rule.shift is None else rule.shift)) * size(2**-20)
        taps = resize_taps.tap_count(view.spec.convention, axis, view.source_width)
        pixels = size(self.capacity - 2 * self.lanes) / size(self.pixel)
        return (pixels - size(taps) - size(2) - rounding) / step

    def emit(self, tables: Mapping[int, Table]) -> None:
        builder, view = self.builder, self.view
        tiles = builder.let(ceil_divide(view.width, tirx.max(index(self._most), 1)))
        width = builder.let(ceil_divide(view.width, tiles))
        grid = [view.planes, ceil_divide(view.height, self.rows), tiles]
        with launch(builder, grid, [self.rows, self.threads // self.rows], narrow=True) as gpu:
            across, pixel = tables[view.across.index], gpu.index(self.pixel)
            left, top = gpu.let(gpu.block[2] * gpu.index(width)), gpu.let(gpu.block[1] * self.rows)
            count = gpu.let(tirx.min(gpu.index(width), gpu.index(view.width) - left))
            # Sources run one way along the axis, but with a region of interest that may be backwards.
            ends = left, left + count - 1
            firsts = [across.tap(gpu, x, 0)[0] for x in ends]
            lasts = [across.tap(gpu, x, across.count - 1)[0] for x in ends]
            start = gpu.let((tirx.min(*firsts) * pixel) & -self.lanes)
            tile = gpu.shared(self.sums.dtype, self.rows * self.capacity)
            down = tables[view.down.index] if view.down else None
            self._vertical(gpu, down, tile, top, start, gpu.let((tirx.max(*lasts) + 1) * pixel - start))
            gpu.barrier()
            with gpu.together(count * pixel) as item:
                self._horizontal(gpu, across, tile, top, start, gpu.let(left * pixel + item))

    def _vertical(self, gpu: Thread, table: Table | None, tile: Pointer, top: Expr, start: Expr, span: Expr) -> None:
        builder, view, sums, pitch = self.builder, self.view, self.sums, gpu.index(self.pitch)
        (row, member), members = gpu.thread, self.threads // self.rows
        y = gpu.let(tirx.min(top + row, gpu.index(view.height) - 1))
        corner = gpu.let(gpu.block[0] * gpu.index(view.source_height) * pitch + start)
        for aligned in builder.choose((equal(pitch & (self.lanes - 1), 0), True), (True, False)):
            # Rows that are not aligned are read by elements, each thread's a stride apart.
            loads, lanes = (1, self.lanes) if aligned else (_UNALIGNED_LOADS, 1)
            items = gpu.let(tirx.truncdiv(span + (loads * lanes - 1), loads * lanes))
            with gpu.loop(tirx.truncdiv(items - member + (members - 1), members), rolled=True) as turn:
                item = gpu.let(turn * members + member)
                places = [gpu.let(item * lanes + n * items) for n in range(loads)]
                reads = [at if aligned else gpu.let(tirx.min(at, span - 1)) for at in places]
                totals = gpu.registers(sums.dtype, loads * lanes, 0)
                with gpu.loop(table.count if table else 1) as k:
                    source, weight = table.tap(gpu, y, k) if table else (y, constant(1, sums.dtype))
                    weight = gpu.let(sums.weight(0, weight))
                    for n, at in enumerate(reads):
                        pixels = sums.pixels(gpu, view.data.pointer, corner + source * pitch, at, lanes)
                        with gpu.unrolled(lanes) as j:
                            term = weighted(view.spec, pixels[j], weight)
                            totals[n * lanes + j] = totals[n * lanes + j] + term
                for n, at in enumerate(places):
                    with builder.when(aligned or at < span):
                        gpu.move(tile + (row * self.capacity + at), totals + n * lanes, lanes)

    def _horizontal(self, gpu: Thread, table: Table, tile: Pointer, top: Expr, start: Expr, column: Expr) -> None:
        view, sums, pixel = self.view, self.sums, gpu.index(self.pixel)
        x, channel = gpu.divide(column, self.pixel)
        totals = gpu.registers(sums.dtype, self.rows, 0)
        with gpu.loop(table.count) as k:
            source, weight = table.tap(gpu, x, k)
            at, weight = gpu.let(source * pixel + (channel - start)), gpu.let(sums.weight(1, weight))
            with gpu.unrolled(self.rows) as row:
                totals[row] = totals[row] + weighted(view.spec, tile[row * self.capacity + at], weight)
        plane, height = gpu.unravel(gpu.block[0], view.plane_axes), gpu.index(view.height)
        with gpu.unrolled(self.rows) as row, self.builder.when(top + row < height):
            y = gpu.let(top + row)
            value = view.finish(gpu, plane, y, column, sums.result(totals[row]))
            row_start = (gpu.block[0] * height + y) * gpu.index(view.width) * pixel
            view.work.epilogue.result.pointer[row_start + column] = value
