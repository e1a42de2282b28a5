"""One square of Winograd's method: from the image to its points, and from their sums to the output."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

from tvm import tirx

from relay_ops.schedules.cpu.conv.operands import Convolution, within_groups
from relay_ops.schedules.cpu.conv.winograd import guard, transforms
from relay_ops.schedules.cpu.conv.winograd.transforms import both_ways
from relay_ops.schedules.cpu.gemm.driver import Gemm
from relay_ops.schedules.cpu.gemm.packing import Weights
from relay_ops.schedules.cpu.vectors import pieces, rolled
from relay_ops.schedules.loops.builder import Array, Builder, Pointer, any_lane, unravel
from relay_ops.topi.arithmetic import Expr, broadcast, ceil_divide, constant, convert, index, static


class Corner(NamedTuple):
    """A square's first output."""

    batch: Expr
    y: Expr
    x: Expr


class Rows(NamedTuple):
    """`number` rows of pixels of `channels`, which lie `stride` apart from `first` in a tensor."""

    tensor: Array
    first: Pointer
    stride: Expr
    number: int
    channels: int


@dataclass(frozen=True)
class Points:
    """Memory as [square][point][channel], with `stride` between squares and `pitch` between points."""

    pointer: Pointer
    stride: int
    pitch: Expr

    def of(self, square: Expr) -> Points:
        return replace(self, pointer=self.pointer + square * self.stride)

    def load(self, size: int, at: Expr, lanes: int, count: Expr, column: Expr, row: int) -> Expr:
        """Channels from `at` of one of `size` by `size` points. The guard's follow them, as one more row."""
        return self.pointer.load((row * size + column) * self.pitch + at, lanes, count, zeroed=True)


@dataclass(frozen=True)
class Squares:
    direct: Gemm
    weights: Weights
    side: int
    # The side for which the weights were transformed.
    lender: int

    @property
    def operands(self) -> Convolution:
        return Convolution(self.direct.work)

    @property
    def _lanes(self) -> int:
        return self.direct.work.isa.lanes("float32")

    def _pieces(self, builder: Builder, length: int, lanes: int) -> Iterator[tuple[Expr, int, Expr]]:
        """Where masks are cheap, the last is partial: one that overlapped would straddle lines of the cache."""
        if length % lanes and lanes > 8 and length > 8:
            # LLVM turns a load under a mask that it knows into slower instructions.
            return pieces(builder, builder.hidden(length), lanes)
        return pieces(builder, index(length), lanes, masks=self._lanes > 8)

    @cached_property
    def grid(self) -> list[Expr]:
        """The images, rows and columns of squares. Along an axis, as many as its dilation interleave."""
        grid = [self.direct.rows[0]]
        for size, dilation in zip(self.operands.output_size, self.direct.windows.dilation, strict=True):
            whole = tirx.truncdiv(size, index(self.side * dilation))
            grid.append(whole * dilation + tirx.min(size - whole * (self.side * dilation), dilation))
        return grid

    def _position(self, square: Expr, dilation: int) -> Expr:
        return tirx.truncdiv(square, index(dilation)) * (self.side * dilation) + tirx.truncmod(square, index(dilation))

    @contextmanager
    def each(self, builder: Builder, start: Expr, stop: Expr) -> Iterator[tuple[Expr, Corner]]:
        """A loop over the squares from `start` to `stop`, which it counts from 0."""
        images, rows, columns = map(builder.let, self.grid)

        with builder.runs(start, builder.let(stop), columns) as (row, first, last):
            batch, y = map(builder.let, unravel(row, [images, rows]))
            y = builder.let(self._position(y, self.direct.windows.dilation[0]))
            with builder.loop(first, last) as column:
                x = builder.let(self._position(column, self.direct.windows.dilation[1]))
                yield builder.let(row * columns + column - start), Corner(batch, y, x)

    def _window(self, corner: Corner) -> Corner:
        top, left = map(index, self.direct.work.parameters["before"])
        return Corner(corner.batch, corner.y - top, corner.x - left)

    def _input_offset(self, batch: Expr, y: Expr, x: Expr, block: Expr = 0) -> Expr:
        image = self.direct.windows.image
        return (((batch * image.blocks + block) * image.height + y) * image.width + x) * image.channels

    def rows_ahead(self, builder: Builder, low: Expr, size: Expr) -> list[Rows]:
        """To prefetch: the output of the `size` squares from `low`, and the input of as many after them."""
        if not self.operands.channels_last:
            return []
        work, image, (down, across) = self.direct.work, self.direct.windows.image, self.direct.windows.dilation

        def rows(array: Array, shape: Sequence[Expr], square: Expr, up: Expr, count: int) -> Rows:
            (height, width, channels), (batch, row, column) = shape, unravel(square, self.grid)
            y = batch * height + self._position(row, down) - up
            first = array.pointer + (y * width + column * self.side) * channels
            return Rows(array, first, builder.let(width * channels * down), count, int(channels))

        # Interleaved squares use a row out of order, and so need it earlier.
        later, top = low + size + 2 * (across - 1), index(work.parameters["before"][0])
        output = [*self.operands.output_size, self.direct.filters]
        return [
            rows(work.inputs[0], [image.height, image.width, image.channels], later, top, self.side + 2),
            rows(work.epilogue.result, output, low + (across - 1), index(0), self.side),
        ]

    def read(self, builder: Builder, corner: Corner, target: Points) -> None:
        windows, size = self.direct.windows, self.side + 2
        image, (step_y, step_x) = windows.image, windows.dilation
        batch, top, left = map(builder.let, self._window(corner))
        bottom, right = top + (size - 1) * step_y, left + (size - 1) * step_x
        inside = tirx.all(top >= 0, left >= 0, bottom < image.height, right < image.width)
        for whole in builder.choose((inside, True), (True, False)):
            with rolled(builder, 0, image.blocks) as block:
                for at, lanes, count in self._pieces(builder, int(image.channels), self._lanes):
                    source = image.pointer + (self._input_offset(batch, top, left, block) + at)
                    points = target.pointer + (block * image.channels + at)
                    load = partial(self._pixel, builder, source, () if whole else (top, left), lanes, count)
                    factors = guard.DataFactors(builder, self.side, lanes)
                    columns = both_ways(
                        builder,
                        partial(transforms.data, self.lender),
                        size,
                        load,
                        unrolled=whole,
                        watch=factors.add_row,
                    )
                    kept = None if lanes == self._lanes and static(image.blocks) == 1 else count  # Points are padded.
                    for column, values in columns:
                        for row, value in enumerate(values):
                            points.store((row * size + column) * target.pitch, value, kept)
                    for point, factor in enumerate(factors.values(partial(self._has_output, corner, whole)), size**2):
                        points.store(point * target.pitch, factor, kept)

    def _has_output(self, corner: Corner, whole: bool, row: int, column: int) -> Expr:
        (height, width), (step_y, step_x) = self.operands.output_size, self.direct.windows.dilation
        exists = tirx.all(corner.y + row * step_y < height, corner.x + column * step_x < width)
        return tirx.const(True, "bool") if whole else exists

    def _pixel(
        self, builder: Builder, source: Pointer, at: Sequence[Expr], lanes: int, count: Expr, row: Expr, column: int
    ) -> Expr:
        """Of the window at `source`. `at` is its top and left, if it may cross a border."""
        (step_y, step_x), value = self.direct.windows.dilation, builder.cell(constant(0, "float32", lanes))
        y, x = row * step_y, column * step_x
        with builder.when(not at or self._in_image(at[0] + y, at[1] + x)):
            value.set(source.load(self._input_offset(index(0), y, x), lanes, count, zeroed=True))
        return value.get()

    def _in_image(self, y: Expr, x: Expr) -> Expr:
        image = self.direct.windows.image
        return tirx.all(tirx.all(y >= 0, y < image.height), tirx.all(x >= 0, x < image.width))

    def write(self, builder: Builder, corner: Corner, sums: Points, first: Expr, filters: int, window: Pointer) -> None:
        """Store the square's outputs for `filters` from `first`. `window` is scratch for all its input."""
        operands, size, (step_y, step_x) = self.operands, self.side + 2, self.direct.windows.dilation
        height, width = operands.output_size
        rows = builder.let(tirx.min(ceil_divide(height - corner.y, step_y), self.side))
        together = within_groups(operands.output_block, int(self.direct.filters))
        widest = math.gcd(together, filters if together else 0, self._lanes)
        for at, lanes, count in self._pieces(builder, filters, widest):
            channel, load = builder.let(first + at), partial(sums.load, size, at, lanes, count)
            direct = builder.stack("float32", self.side**2 * lanes)
            is_direct = builder.cell(constant(0, "int32"))
            with builder.when(guard.fails(builder, *(builder.bind(load(n, size)) for n in range(guard.POINTS)))):
                with builder.when(self._copy_window(builder, corner, window)):  # The transforms of zeros are exact.
                    self._sum_directly(builder, window, channel, lanes, count, direct)
                    is_direct.set(constant(1, "int32"))
            for row, values in both_ways(builder, partial(transforms.result, self.lender), size, load, lines=rows):
                y, cells = builder.let(corner.y + row * step_y), list(map(builder.cell, values))
                with builder.when(guard.seldom(is_direct.get() > 0)):
                    for column, cell in enumerate(cells):
                        cell.set(direct.load((row * self.side + column) * lanes, lanes))
                for column, cell in enumerate(cells):
                    x = corner.x + column * step_x
                    with builder.when(column == 0 or x < width):
                        self.direct.work.store(operands.indices(corner.batch, y, x, channel), cell.get(), count)

    def _copy_window(self, builder: Builder, corner: Corner, window: Pointer) -> Expr:
        """Write `window[row][column][channel]`, with zeros for the padding. Says whether it holds anything else."""
        image, size, found = self.direct.windows.image, self.side + 2, builder.cell(constant(0, "int32"))
        batch, top, left = map(builder.let, self._window(corner))
        with rolled(builder, 0, size**2) as pixel, rolled(builder, 0, image.blocks) as block:
            row, column = map(builder.let, unravel(pixel, [size, size]))
            for at, lanes, count in pieces(builder, image.channels, self._lanes):
                source = image.pointer + (self._input_offset(batch, top, left, block) + at)
                value = self._pixel(builder, source, (top, left), lanes, count, row, column)
                window.store((pixel * image.blocks + block) * image.channels + at, value, count)
                is_set = any_lane(tirx.Not(tirx.EQ(value, constant(0, "float32", lanes))))
                found.set(found.get() | convert(is_set, "int32"))
        return found.get() > 0

    def _sum_directly(
        self, builder: Builder, window: Pointer, first: Expr, lanes: int, count: Expr, target: Pointer
    ) -> None:
        """Write `target[row][column][filter]`. Two rows at a time have enough sums to hide the latency of each."""
        image, weights, size, zero = self.direct.windows.image, self.weights, self.side + 2, index(0)
        channels, outputs = image.blocks * image.channels, list(itertools.product(range(2), range(self.side)))
        with rolled(builder, 0, self.side // 2) as pair:
            cells = [builder.cell(constant(0, "float32", lanes)) for _ in outputs]
            with rolled(builder, 0, 9) as tap:
                row, column = map(builder.let, unravel(tap, [3, 3]))
                pixels = window + ((2 * pair + row) * size + column) * channels
                with rolled(builder, 0, channels) as channel:
                    taps = weights.pointer + weights.row(zero, (zero, row, column), channel)
                    factor = builder.bind(self._filters(taps, first, lanes, count))
                    for cell, (y, x) in zip(cells, outputs, strict=True):
                        cell.set(broadcast(pixels[(y * size + x) * channels + channel], lanes) * factor + cell.get())
            for number, cell in enumerate(cells):
                target.store((pair * len(cells) + number) * lanes, cell.get())

    def _filters(self, taps: Pointer, first: Expr, lanes: int, count: Expr) -> Expr:
        if self.weights.filters_together == 0:
            return taps.load(self.weights.column(index(0), first), lanes, count, zeroed=True)
        numbers = (tirx.min(first + lane, self.direct.filters - 1) for lane in range(lanes))
        return tirx.Shuffle([taps[self.weights.column(index(0), number)] for number in numbers], list(range(lanes)))
