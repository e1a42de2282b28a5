"""Planar float32 convolution, vectorised along the width.

For each tile of an output row, the input under it is packed once, with its padding, and stays in cache
while every filter passes over it. A few filters by a few vectors of the row add up in registers.
"""

from dataclasses import dataclass

from tvm import tirx

from relay_ops.schedules.loops.builder import Builder, Pointer, unravel
from relay_ops.schedules.template import Config, Knobs, Work
from relay_ops.topi.arithmetic import Expr, broadcast, ceil_divide, clamp, constant, index, product


def planar_knobs(work: Work) -> Knobs | None:
    options = work.parameters
    planar = (options["data_layout"], options["kernel_layout"]) == ("NCHW", "OIHW")
    if not planar or {work.inputs[0].dtype, work.output.dtype} != {"float32"}:
        return None
    # The accumulators, one vector of input for each column of them and one weight must fit the registers.
    vectors = (4, 1, 2, 3) if work.isa.registers > 16 else (2, 1, 3)
    filters = (6, 1, 2, 3, 4, 5) if work.isa.registers > 16 else (4, 1, 2, 3)
    return {"vectors": vectors, "filters": filters}


@dataclass
class PlanarConvolution:
    builder: Builder
    work: Work
    config: Config

    def emit(self) -> None:
        builder, work, options = self.builder, self.work, self.work.parameters
        filters, self.channels, self.kernel_height, self.kernel_width = map(int, work.inputs[1].shape)
        batch, _, height, width = work.output.shape
        groups = options["groups"]
        self.filters, self.lanes = filters // groups, work.isa.lanes("float32")
        self.tile = self.config["vectors"] * self.lanes
        # With stride 1 the taps of a row are shifts of one packed line. Otherwise each tap has its own.
        stride, dilation = options["strides"][1], options["dilation"][1]
        self.shifted = stride == 1 and dilation <= self.tile
        reach = (self.kernel_width - 1) * dilation if self.shifted else 0
        self.line = -(-(self.tile + reach) // self.lanes) * self.lanes
        self.lines_per_row = 1 if self.shifted else self.kernel_width
        taps = self.channels * self.kernel_height * self.kernel_width
        outer = [batch, index(groups), height]
        tiles = builder.let(ceil_divide(width, self.tile))
        with builder.parallel(product(outer) * tiles, cost=work.output.size * (4 + taps // 4)) as (start, stop):
            panel = builder.scratch("float32", self.channels * self.kernel_height * self.lines_per_row * self.line)
            with builder.runs(start, stop, tiles) as (row, first, last):
                image, group, y = map(builder.let, unravel(row, outer))
                with builder.loop(first, last) as number:
                    left = builder.let(number * self.tile)
                    self._pack(panel, image, group, y, left)
                    count = self.config["filters"]
                    whole, rest = divmod(self.filters, count)
                    if whole:
                        with builder.loop(whole) as block:
                            self._multiply(panel, image, group * self.filters + block * count, count, y, left)
                    if rest:
                        self._multiply(panel, image, group * self.filters + whole * count, rest, y, left)

    def _pack(self, panel: Pointer, image: Expr, group: Expr, y: Expr, left: Expr) -> None:
        builder, data, options = self.builder, self.work.inputs[0], self.work.parameters
        (stride_y, stride_x), (dilation_y, dilation_x) = options["strides"], options["dilation"]
        top_padding, left_padding = map(index, options["before"])
        with builder.loop(self.kernel_height) as ky, builder.loop(self.lines_per_row) as kx:
            source_y = builder.let(y * stride_y - top_padding + ky * dilation_y)
            source_x = builder.let(left * stride_x - left_padding + kx * dilation_x)
            # Elements `first` to `last` of the line lie within the image.
            first = builder.let(tirx.min(ceil_divide(tirx.max(0 - source_x, 0), stride_x), self.line))
            last = clamp(ceil_divide(tirx.max(data.shape[3] - source_x, 0), stride_x), first, self.line)
            last = builder.let(tirx.Select(tirx.all(source_y >= 0, source_y < data.shape[2]), last, first))
            for interior in builder.choose((last - first >= self.line, True), (True, False)):
                with builder.loop(self.channels) as channel:
                    line = panel + ((channel * self.kernel_height + ky) * self.lines_per_row + kx) * self.line
                    source = data.pointer + data.offset([image, group * self.channels + channel, source_y, source_x])
                    if not interior:
                        with builder.loop(self.line // self.lanes) as vector:
                            line.store(vector * self.lanes, constant(0, "float32", self.lanes))
                    with builder.loop(*((0, self.line) if interior else (first, last))) as x:
                        line[x] = source[x * stride_x]

    def _multiply(self, panel: Pointer, image: Expr, first: Expr, count: int, y: Expr, left: Expr) -> None:
        """Filters `first` to `first + count` over one tile."""
        builder, weight, output, lanes = self.builder, self.work.inputs[1], self.work.output, self.lanes
        columns, zero = range(self.config["vectors"]), constant(0, "float32", lanes)
        sums = [[builder.cell(zero) for _ in columns] for _ in range(count)]
        weights = weight.pointer + weight.offset([first])
        shift = self.work.parameters["dilation"][1] if self.shifted else self.line
        with builder.loop(self.channels * self.kernel_height) as row, builder.loop(self.kernel_width) as kx:
            line = panel + (row * (self.lines_per_row * self.line) + kx * shift)
            pixels = [builder.let(line.load(column * lanes, lanes)) for column in columns]
            for number, cells in enumerate(sums):
                tap = weights[number * weight.stride(0) + row * self.kernel_width + kx]
                factor = builder.let(broadcast(tap, lanes))
                for cell, pixel in zip(cells, pixels, strict=True):
                    cell.set(cell.get() + pixel * factor)
        right = builder.let(tirx.min(left + self.tile, output.shape[3]))
        for whole in builder.choose((right - left >= self.tile, True), (True, False)):
            for number, cells in enumerate(sums):
                destination = output.pointer + output.offset([image, first + number, y, left])
                for column, cell in enumerate(cells):
                    destination.store(column * lanes, cell.get(), None if whole else right - left - column * lanes)
        with builder.loop(count) as number:
            self.work.finish([image, first + number, y], left, right)
