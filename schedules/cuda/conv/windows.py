"""Depthwise convolution and pooling: a window slides over each channel alone.

A thread takes a vector of channels at one column, for a few rows that share their loads. Neighbouring threads take
neighbouring channels and then columns, so planar data coalesces too.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tvm import tirx

from relay_ops.dtypes import DTYPES, FLOATS, item_bytes
from relay_ops.schedules.cuda.epilogue import (
    ENOUGH_THREADS,
    dividing_lanes,
    finish,
    full_lanes,
    index_widths,
    preferring,
)
from relay_ops.schedules.cuda.launch import Thread, each_item
from relay_ops.schedules.loops.builder import Builder, Pointer
from relay_ops.schedules.template import Config, Knobs, Template, Work
from relay_ops.topi.arithmetic import Expr, ceil_divide, constant, convert, fill_value, index, product, static
from relay_ops.topi.named_axes import NamedAxes
from relay_ops.topi.nn.contraction import factor
from relay_ops.topi.nn.pooling import average
from relay_ops.topi.tensor.elementwise import keeping_nan

# Plain loops take larger windows, and share each among threads.
_MAX_SIDE = 16
_MAX_UNROLLED_TAPS = 9


@dataclass(frozen=True)
class _Place:
    """A thread's outputs: `lanes` channels from `channel`, of the rows from `top` at column `x` of image `outer`."""

    gpu: Thread
    outer: list[Expr]
    top: Expr
    x: Expr
    channel: Expr
    lanes: int


@dataclass(frozen=True)
class _Window:
    """It slides over `axis` and the next. Taps outside the image are left out."""

    work: Work
    axis: int
    size: Sequence[int]
    start: Expr
    # For a column of the window, what joins a total and a pixel, given their row of the window and their lane.
    joiner: Callable[[_Place, Expr], Callable[[Expr, Expr, int, Expr], Expr]]
    # From the total at a row of the output.
    result: Callable[[_Place, Expr, Expr], Expr]

    def knobs(self) -> Knobs:
        output = self.work.output
        most = min(full_lanes(output.dtype, self.work.inputs[0].dtype), 8)
        overlaps = self.size[0] > self.work.parameters["strides"][0] and self.work.parameters["dilation"][0] == 1
        is_small = static(output.size < 4 * most * ENOUGH_THREADS)
        return {
            "threads": (128, 64, 256),
            "rows": preferring(4 if overlaps and not is_small else 2 if overlaps else 1, 1, 2, 4, 8),
            "lanes": preferring(most, most // 2),
        }

    def emit(self, builder: Builder, config: Config) -> None:
        work, axis, rows, threads = self.work, self.axis, config["rows"], config["threads"]
        shape, channels = work.output.shape, builder.let(work.output.stride(axis + 1))
        strides, dilation = work.parameters["strides"], work.parameters["dilation"]
        reach = [shape[axis + n] * strides[n] + self.size[n] * dilation[n] for n in range(2)]
        for narrow in index_widths(builder, work, *reach):
            for lanes in dividing_lanes(builder, channels, config["lanes"], narrow=narrow):
                box = [*shape[:axis], ceil_divide(shape[axis], rows), shape[axis + 1], ceil_divide(channels, lanes)]
                box = list(map(builder.let, box))
                with each_item(builder, product(box), threads, narrow=narrow, roomy=lanes == 1) as (gpu, item):
                    *outer, band, x, vector = gpu.unravel(item, box)
                    place = _Place(gpu, outer, gpu.let(band * rows), x, gpu.let(vector * lanes), lanes)
                    self._store(place, rows, self._totals(place, rows))

    def _totals(self, place: _Place, rows: int) -> Pointer:
        gpu, lanes, data, options = place.gpu, place.lanes, self.work.inputs[0], self.work.parameters
        strides, dilation = options["strides"], options["dilation"]
        top = gpu.let(place.top * strides[0] - gpu.index(options["before"][0]))
        left = gpu.let(place.x * strides[1] - gpu.index(options["before"][1]))
        height, width = (gpu.index(dim) for dim in data.shape[self.axis : self.axis + 2])
        readers = defaultdict(list)
        for row in range(rows):
            for tap in range(self.size[0]):
                readers[row * strides[0] + tap * dilation[0]].append((row, tap))
        totals = gpu.registers(str(self.start.ty.dtype), rows * lanes, self.start)
        small = math.prod(self.size) <= _MAX_UNROLLED_TAPS
        columns = gpu.unrolled(self.size[1]) if small else gpu.loop(self.size[1], rolled=True)
        with gpu.builder.when(tirx.min(height, width) > 0), columns as column:
            x, join = gpu.let(left + column * dilation[1]), self.joiner(place, column)
            # Taps outside read the edge, so that no branch stands between the loads.
            nearest = gpu.let(tirx.max(tirx.min(x, width - 1), 0))
            for distance, taps in sorted(readers.items()):
                y, loaded = gpu.let(top + distance), gpu.registers(data.dtype, lanes)
                pixel = gpu.offset(data, [*place.outer, tirx.max(tirx.min(y, height - 1), 0), nearest])
                gpu.move(loaded, data.pointer + (pixel + place.channel), lanes)
                inside = gpu.let(tirx.all(x >= 0, x < width, y >= 0, y < height))
                with gpu.unrolled(lanes) as lane:
                    for row, tap in taps:
                        total = totals[row * lanes + lane]
                        totals[row * lanes + lane] = tirx.Select(inside, join(total, loaded[lane], tap, lane), total)
        return totals

    def _store(self, place: _Place, rows: int, totals: Pointer) -> None:
        gpu, work, output, result = place.gpu, self.work, self.work.output, self.work.epilogue.result
        with gpu.unrolled(rows) as row, gpu.builder.when(place.top + row < gpu.index(output.shape[self.axis])):
            pixel = [*place.outer, gpu.let(place.top + row), place.x]
            values = gpu.registers(result.dtype, place.lanes)
            with gpu.unrolled(place.lanes) as lane:
                at = [*pixel, *gpu.unravel(place.channel + lane, output.shape[self.axis + 2 :])]
                values[lane] = finish(work, at, self.result(place, pixel[-2], totals[row * place.lanes + lane]))
            gpu.move(result.pointer + (gpu.offset(output, pixel) + place.channel), values, place.lanes)


def _depthwise(work: Work) -> _Window | None:
    options, weight = work.parameters, work.inputs[1]
    image, layout = NamedAxes(options["data_layout"]), options["kernel_layout"]
    kernel, axis = NamedAxes(layout).lengths(weight.shape), image.names.index("H")
    size, dtype = [int(kernel[name]) for name in "HW"], DTYPES[work.output.dtype].accumulator
    if "HW" not in options["data_layout"] or max(size) > _MAX_SIDE or "float64" in (dtype, weight.dtype):
        return None
    zero_points = options.get("zero_points", (0, 0))
    in_vectors = options["data_layout"] == "NHWC" and layout in ("HWIO", "HWOI", "IHWO")

    def joiner(place: _Place, column: Expr) -> Callable[[Expr, Expr, int, Expr], Expr]:
        gpu, lanes = place.gpu, place.lanes
        weights, group = gpu.registers(weight.dtype, size[0] * lanes), lanes if in_vectors else 1
        with gpu.unrolled(size[0]) as row, gpu.unrolled(lanes // group) as lane:
            at = [*place.outer, 0, 0, *gpu.unravel(place.channel + lane, work.output.shape[axis + 2 :])]
            position = {"O": gpu.index(image.position(at)["C"]), "I": gpu.index(0), "H": row, "W": column}
            source = weight.pointer + gpu.offset(weight, NamedAxes(layout).indices(position, gpu.divide))
            gpu.move(weights + (row * lanes + lane), source, group)

        def join(total: Expr, pixel: Expr, row: int, lane: Expr) -> Expr:
            tap = factor(weights[row * lanes + lane], zero_points[1], dtype)
            return total + factor(pixel, zero_points[0], dtype) * tap

        return join

    return _Window(work, axis, size, constant(0, dtype), joiner, lambda place, y, total: total)


def _pool(work: Work) -> _Window | None:
    options, data = work.parameters, work.inputs[0]
    axes, size = options["axes"], [static(side) or _MAX_SIDE + 1 for side in options["window"]]
    if len(axes) != 2 or axes[1] != axes[0] + 1 or max(size) > _MAX_SIDE or item_bytes(data.dtype) > 4:
        return None
    if options["kind"] == "max":
        larger, least = keeping_nan(tirx.max), fill_value(-math.inf, data.dtype)
        return _Window(work, axes[0], size, least, lambda *_: lambda a, b, *_: larger(a, b), lambda _, y, total: total)
    whole = "int64" if item_bytes(data.dtype) == 4 else "int32"
    dtype = "float32" if data.dtype in FLOATS else whole

    def counted(gpu: Thread, n: int, i: Expr) -> Expr:
        origin, gap = gpu.let(i * options["strides"][n] - gpu.index(options["before"][n])), options["dilation"][n]

        def taps_before(limit: Expr) -> Expr:
            return tirx.min(gpu.divide(tirx.max(gpu.index(limit) - origin, 0) + (gap - 1), gap)[0], size[n])

        length = data.shape[axes[n]]
        if options["count_include_pad"]:
            return taps_before(length + index(options["after"][n]))
        return taps_before(length) - taps_before(0)

    def mean(place: _Place, y: Expr, total: Expr) -> Expr:
        count = options["divisor"] or tirx.max(counted(place.gpu, 0, y) * counted(place.gpu, 1, place.x), 1)
        return average(total, count, data.dtype)

    return _Window(work, axes[0], size, constant(0, dtype), lambda *_: lambda a, b, *_: a + convert(b, dtype), mean)


def _template(name: str, describe: Callable[[Work], _Window | None]) -> Template:
    def knobs(work: Work) -> Knobs | None:
        return window.knobs() if (window := describe(work)) else None

    def emit(builder: Builder, work: Work, config: Config) -> None:
        window = describe(work)
        assert window
        window.emit(builder, config)

    return Template(name, knobs, emit)


DEPTHWISE = _template("depthwise", _depthwise)
POOL = _template("pool", _pool)
