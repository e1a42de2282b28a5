"""Resize with a few taps: each thread walks down a vector of columns.

It works out the taps of its columns once, and keeps in registers the source rows under the filter, already resized
across. So a source row is read once for each band of rows, and one launch does all. Only fixed-point weights, which
depend on all those of their axis, come from tables.
"""

import itertools
import math
import operator
from collections.abc import Mapping, Sequence
from functools import reduce

from tvm import tirx

from relay_ops.dtypes import item_bytes
from relay_ops.schedules.cuda.epilogue import ENOUGH_THREADS, RowVectors, dividing_lanes, full_lanes, preferring
from relay_ops.schedules.cuda.launch import Thread, launch
from relay_ops.schedules.cuda.resize.sums import Sums, Table, fill_tables, narrow_count, narrow_taps
from relay_ops.schedules.cuda.resize.view import View
from relay_ops.schedules.loops.builder import Builder, Pointer
from relay_ops.schedules.template import Config, Knobs
from relay_ops.topi.arithmetic import Expr, cast, ceil_divide, clamp, constant, convert, equal, index, static
from relay_ops.topi.image.resize import between_passes, sum_of_terms
from relay_ops.topi.image.resize_spec import Axis, Method, Summation

_MAX_PLANES = 4
_LEAST_BAND = 4
# For the taps and the rows that a thread keeps.
_REGISTERS = 96


def applies(view: View) -> bool:
    spec = view.spec
    if view.is_wide or spec.convention.method is Method.NEAREST:
        return not view.is_wide
    if spec.is_exact:
        in_order = spec.convention.summation is not Summation.FIRST_AXIS_FIRST or view.down is None
        return not view.between_planes and in_order and (spec.is_separable or spec.convention.method is Method.LINEAR)
    return math.prod(narrow_count(spec, axis) for axis in view.between_planes) <= _MAX_PLANES


def knobs(view: View) -> Knobs:
    spec, dtype = view.spec, view.work.epilogue.result.dtype
    taps, words = narrow_count(spec, view.across), item_bytes(spec.working_dtype(view.data.dtype)) // 4
    kept = narrow_count(spec, view.down) * (1 if spec.is_separable else taps) * words
    offered = [lanes for lanes in (16, 8, 4, 2, 1) if lanes * item_bytes(dtype) >= 4 and lanes <= full_lanes(dtype)]

    def registers(lanes: int) -> int:
        return lanes * kept + lanes // math.gcd(static(view.pixel) or 1, lanes) * taps * (1 + words)

    lanes = next((lanes for lanes in offered if registers(lanes) <= _REGISTERS), offered[-1])
    return {
        "threads": (128, 64, 256),
        "rows": preferring(32 if taps > 2 or lanes > 4 else 16, 8, 16, 32, 64),
        "lanes": preferring(lanes, *(other for other in offered if registers(other) <= 3 * _REGISTERS // 2)),
    }


def emit(builder: Builder, view: View, config: Config) -> None:
    lanes, threads = config["lanes"], config["threads"]
    tables = fill_tables(builder, view.spec, view.data.shape, "int32") if view.spec.in_byte_passes else {}
    for group in dividing_lanes(builder, builder.let(view.pixel), lanes, narrow=True):
        vectors = RowVectors(builder, view.planes, view.width * view.pixel, lanes, even=group == lanes)
        # A small image gets short bands, to fill the GPU.
        band = clamp(tirx.truncdiv(vectors.count * view.height, index(ENOUGH_THREADS)), _LEAST_BAND, config["rows"])
        bands = builder.let(ceil_divide(view.height, band))
        band = builder.let(ceil_divide(view.height, bands))
        with launch(builder, [vectors.blocks(threads), bands], [threads], narrow=True) as gpu:
            _Walk(gpu, view, tables, vectors, lanes, group).walk(gpu.index(band), config["rows"])


class _Walk:
    """Each `group` of the thread's `lanes` lies within one pixel, and so shares its taps and its loads."""

    def __init__(
        self, gpu: Thread, view: View, tables: Mapping[int, Table], vectors: RowVectors, lanes: int, group: int
    ) -> None:
        self.tables = tables
        self.gpu, self.view, self.vectors, self.lanes, self.group = gpu, view, vectors, lanes, group
        self.spec = spec = view.spec
        self.sums, self.is_nearest = Sums(spec, view.data.dtype), spec.convention.method is Method.NEAREST
        self.across, self.down = narrow_count(spec, view.across), narrow_count(spec, view.down)
        # A convention with one sum keeps the pixels themselves, and multiplies them first by the vertical weights.
        self.kept, self.turn = (1, 0) if spec.is_separable else (self.across, 1)
        self.length = gpu.index(gpu.on_host(view.width * view.pixel))
        self.plane, self.column = vectors.deal(gpu, gpu.block[0])
        self.plane_indices = gpu.unravel(self.plane, view.plane_axes)

    def walk(self, band: Expr, most: int) -> None:
        gpu, view, lanes, down = self.gpu, self.view, self.lanes, self.down
        top = gpu.let(gpu.block[1] * band)
        count = gpu.let(tirx.min(band, gpu.index(view.height) - top))
        starts, weights, advances = self._row_taps(top, count, most)
        columns, planes = self._column_taps(), self._plane_taps()
        size = self.kept * lanes
        rows = gpu.registers(self.spec.out_dtype if self.is_nearest else self.sums.dtype, down * size, 0)
        with gpu.loop(count, rolled=True) as i:
            advance = gpu.let(advances[i])
            with gpu.loop(advance, rolled=True) as step:
                start = gpu.let(starts[i * down + (down - advance) + step])
                if down > 1:
                    with gpu.unrolled((down - 1) * size) as j:
                        rows[j] = rows[j + size]
                self._load(rows + (down - 1) * size, start, columns, planes)
            own, y = gpu.registers(weights.dtype, down), gpu.let(top + i)
            if not self.is_nearest:
                gpu.move(own, weights + i * down, down)
            result = view.work.epilogue.result
            values = gpu.registers(result.dtype, lanes)
            with gpu.unrolled(lanes // self.group) as part, gpu.unrolled(self.group) as j:
                lane = part * self.group + j
                value = self._value(rows + lane, own, columns[1] + part * self.across)
                values[lane] = view.finish(gpu, self.plane_indices, y, self._column(part) + j, value)
            row_start = gpu.let((self.plane * gpu.index(view.height) + y) * self.length)
            self.vectors.store(gpu, result.pointer, row_start, values)

    def _column(self, part: Expr) -> Expr:
        """Lanes past the end of the row repeat its last."""
        return tirx.min(self.column + part * self.group, self.length - self.group)

    def _taps(self, axis: Axis | None, length: Expr, i: Expr) -> tuple[list[Expr], list[Expr]]:
        if axis is None or axis.index not in self.tables:
            return narrow_taps(self.gpu, self.spec, axis, length, i, self.sums.dtype)
        taps = [self.tables[axis.index].tap(self.gpu, i, index(k)) for k in range(narrow_count(self.spec, axis))]
        return [source for source, _ in taps], [weight for _, weight in taps]

    def _row_taps(self, top: Expr, count: Expr, most: int) -> tuple[Pointer, Pointer, Pointer]:
        """For each row of the band: where its sources start, their weights, and how many the row above lacks."""
        gpu, view, down, i = self.gpu, self.view, self.down, self.gpu.number
        starts, weights = gpu.shared("int32", most * down), gpu.shared(self.sums.dtype, most * down)
        advances, pitch = gpu.shared("int32", most), gpu.index(gpu.on_host(view.source_width * view.pixel))
        with gpu.builder.when(i < count):
            taps = self._taps(view.down, view.source_height, top + i)
            for k, (source, weight) in enumerate(zip(*taps, strict=True)):
                starts[i * down + k], weights[i * down + k] = source * pitch, self.sums.weight(1 - self.turn, weight)
        gpu.barrier()
        with gpu.builder.when(i < count):
            own, above, advance = starts + i * down, starts + tirx.max(i - 1, 0) * down, constant(down, "int32")
            for new in reversed(range(down)):
                follows = tirx.all(i > 0, *(equal(own[k], above[k + new]) for k in range(down - new)))
                advance = tirx.Select(follows, constant(new, "int32"), advance)
            advances[i] = advance
        gpu.barrier()
        return starts, weights, advances

    def _column_taps(self) -> tuple[Pointer, Pointer]:
        gpu, view, parts = self.gpu, self.view, self.lanes // self.group
        offsets, weights = (gpu.registers(dtype, parts * self.across) for dtype in ("int32", self.sums.dtype))
        pixel = gpu.on_host(view.pixel)
        with gpu.unrolled(parts) as part:
            x, channel = gpu.divide(self._column(part), pixel)
            taps = self._taps(view.across, view.source_width, x)
            for k, (source, weight) in enumerate(zip(*taps, strict=True)):
                offsets[part * self.across + k] = source * gpu.index(pixel) + channel
                weights[part * self.across + k] = self.sums.weight(self.turn, weight)
        return offsets, weights

    def _plane_taps(self) -> list[tuple[Expr, Expr]]:
        """Where each source plane starts, and its weight."""
        gpu, view, data = self.gpu, self.view, self.view.data
        resized = {axis.index: axis for axis in view.between_planes}
        taps, planes = [], []
        for n, i in enumerate(self.plane_indices):
            sources, weights = narrow_taps(gpu, self.spec, resized.get(n), data.shape[n], i, self.sums.dtype)
            taps.append(list(zip(sources, weights, strict=True)))
        for picks in itertools.product(*taps):
            start = gpu.offset(data, [source for source, _ in picks])
            weight = reduce(operator.mul, (own for _, own in picks), constant(1, self.sums.dtype))
            planes.append((start, gpu.let(weight)))
        return planes

    def _load(self, row: Pointer, start: Expr, columns: Sequence[Pointer], planes: Sequence[tuple[Expr, Expr]]) -> None:
        gpu, data, group, across, sums = self.gpu, self.view.data, self.group, self.across, self.sums
        offsets, weights = columns
        sources = [gpu.let(first + start) for first, _ in planes]
        with gpu.unrolled(self.lanes // group) as part:
            steps = [offsets[part * across + k] for k in range(across)]
            if self.is_nearest:
                gpu.gather(picked := gpu.registers(data.dtype, group), data.pointer, sources[0], steps[0], group)
                with gpu.unrolled(group) as j:
                    row[part * group + j] = cast(picked[j], self.spec.out_dtype)
                return
            loaded = [[sums.pixels(gpu, data.pointer, source, step, group) for step in steps] for source in sources]
            with gpu.unrolled(group) as j:
                lane = part * group + j
                if self.spec.is_separable:
                    own = [weights[part * across + k] for k in range(across)]
                    totals = [sums.total([vector[j] for vector in vectors], own) for vectors in loaded]
                    row[lane] = (
                        sums.total(totals, [w for _, w in planes])
                        if self.view.between_planes
                        else between_passes(self.spec, totals[0])
                    )
                else:
                    for k in range(across):
                        row[k * self.lanes + lane] = loaded[0][k][j]

    def _value(self, rows: Pointer, vertical: Pointer, horizontal: Pointer) -> Expr:
        if self.is_nearest:
            return convert(rows[0], self.spec.out_dtype)
        weights = [[vertical[k] for k in range(self.down)], [horizontal[k] for k in range(self.across)]]
        if self.spec.is_separable:
            total = self.sums.total([rows[k * self.lanes] for k in range(self.down)], weights[0])
        else:
            total = sum_of_terms(self.spec, lambda taps: rows[(taps[0] * self.kept + taps[1]) * self.lanes], weights)
        return self.sums.result(self.gpu.let(total))
