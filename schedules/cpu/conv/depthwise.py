"""Depthwise convolution with channels last, on floats or 8-bit integers.

A tile is a few pixels of a row, and walks down a band of rows so that those under it stay in the first cache. It
reads through a table of addresses, in which padding points at a blank pixel, so one piece of code serves the borders
too and nothing is copied.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tvm import tirx

from relay_ops.dtypes import BYTES, SHORT_FLOATS, item_bytes
from relay_ops.schedules.cpu.lines import address_of, held_within, pointer_to, prefetch
from relay_ops.schedules.cpu.shuffles import joined
from relay_ops.schedules.cpu.vectors import pieces, rolled
from relay_ops.schedules.loops.builder import GRAINS, Builder, Cell, Pointer, unravel
from relay_ops.schedules.template import Config, Knobs, Template, Work
from relay_ops.topi.arithmetic import (
    Expr,
    broadcast,
    ceil_divide,
    clamp,
    constant,
    convert,
    index,
    lanes_of,
    product,
    static,
)
from relay_ops.topi.named_axes import NamedAxes
from relay_ops.topi.nn.contraction import factor

_MAX_WIDTH = 32
# A longer row is cut into strips, so that an image of few rows has work for every thread.
_STRIP = 1024
# Fewer channels at a time would cost more in loops than they save in cache.
_LEAST_SLICE = 48
# What a width that is known only at run time is taken for, in choosing a tile.
_TYPICAL_WIDTH = 40
# float32 holds every sum of so many products of bytes.
_MOST_EXACT_TAPS = 2**24 // 255**2


@dataclass(frozen=True)
class _Axis:
    """The source pixels under outputs that lie `period` apart, listed once each as entries."""

    taps: int
    stride: int
    dilation: int
    # Whether to take the outputs whose windows overlap, in place of neighbours.
    overlaps: bool = True

    @property
    def _advance(self) -> int:
        return self.stride // math.gcd(self.stride, self.dilation)

    @property
    def shares(self) -> bool:
        return self.overlaps and self._advance < self.taps

    @property
    def period(self) -> int:
        return self._advance * self.dilation // self.stride if self.shares else 1

    @property
    def step(self) -> int:
        """From the first entry of one output to that of the next."""
        return self._advance if self.shares else self.taps

    def entries(self, outputs: Expr) -> Expr:
        return (outputs - 1) * self.step + self.taps

    def position(self, entry: Expr) -> Expr:
        """In pixels from the first entry."""
        if self.shares:
            return entry * self.dilation
        return entry // self.taps * self.stride + entry % self.taps * self.dilation


def _axis(work: Work, name: str, *, overlaps: bool = True) -> _Axis:
    options, number = work.parameters, "HW".index(name)
    taps = int(NamedAxes(options["kernel_layout"]).lengths(work.inputs[1].shape)[name])
    return _Axis(taps, options["strides"][number], options["dilation"][number], overlaps)


def _cycles(across: _Axis, pixels: int, width: int | None) -> float:
    """An estimate for one row of the filter along one row of the image."""
    sums = pixels * across.taps
    # Two multipliers, the load ports, and the latency of a sum.
    tile = max(sums / 2, (2 * across.entries(pixels) + across.taps) / 2.5, 4 * across.taps) + 2
    if width is None:
        return tile * (_TYPICAL_WIDTH / pixels + across.period / 2)
    return tile * (width // (span := pixels * across.period) * across.period + min(width % span, across.period))


def _knobs(work: Work) -> Knobs | None:
    layout, width = work.parameters["data_layout"], _axis(work, "W").taps
    channels_last = layout == "NHWC" or (layout.startswith("NCHW") and layout.endswith("c"))
    floats = {work.inputs[0].dtype, work.output.dtype} <= set(SHORT_FLOATS)
    if not channels_last or width > _MAX_WIDTH or not (floats or work.inputs[0].dtype in BYTES):
        return None
    # The sums, a row of weights and a pixel or two must fit the registers.
    most = min(max(work.isa.registers - width - 2, 4), 12)
    tiles = {
        (pixels, overlaps): _cycles(_axis(work, "W", overlaps=overlaps), pixels, static(work.output.shape[-2]))
        for pixels in range(1, most + 1)
        for overlaps in (True, False)[: 1 + (_axis(work, "W").period > 1)]
    }
    return {
        "tile": sorted(tiles, key=tiles.__getitem__)[:4],
        "cache": (28, 14, 512),  # the kilobytes that a tile may touch in one row
        "band": (16, 1, 4, 8),
        "prefetch": (True, False),
        "grain": GRAINS,
    }


class _Depthwise:
    def __init__(self, builder: Builder, work: Work, config: Config) -> None:
        self.builder, self.work, self.config = builder, work, config
        self.data, self.weight = work.inputs[:2]
        options = work.parameters
        self.pixels, overlaps = config["tile"]
        self.down, self.across = _axis(work, "H"), _axis(work, "W", overlaps=overlaps)
        # Of the sums. Integers are fastest as floats, whose product and sum take one instruction.
        is_long = self.data.dtype in BYTES and self.down.taps * self.across.taps > _MOST_EXACT_TAPS
        self.dtype = "int32" if is_long else "float32"
        self.before, self.zero_points = list(map(index, options["before"])), options.get("zero_points", (0, 0))
        # A block of channels counts as an image of its own.
        self.groups = options["groups"]
        self.blocks = 1 if options["data_layout"] == "NHWC" else self.groups // int(work.output.shape[-1])
        self.channels, self.lanes = self.groups // self.blocks, work.isa.lanes("float32")
        self.height, self.width = work.output.shape[-3:-1]
        self.columns = self.across.entries(self.pixels)
        self.pitch = -(-self.columns // 4) * 4

    def emit(self) -> None:
        builder, down, across = self.builder, self.down, self.across
        span, band = self.pixels * across.period, self.config["band"] * down.period
        strip = -(-_STRIP // span) * span
        outer = [self.work.output.shape[0] * self.blocks, builder.let(ceil_divide(self.width, strip))]
        cost = self.work.output.size * (8 + down.taps * across.taps // 2)
        weights = self._weights()
        with builder.parallel(product(outer) * self.height, cost=cost, grain=self.config["grain"]) as (start, stop):
            self.taps, self.blank = weights or builder.scratch(self.dtype, self.weight.size), self._blank()
            if not weights:
                self._pack(builder, self.weight.pointer, self.taps)
            self.table = builder.scratch("int64", down.entries(self.config["band"]) * self.pitch)
            with builder.runs(start, stop, self.height) as (run, first, last):
                self.image, number = map(builder.let, unravel(run, outer))
                left = builder.let(number * strip)
                right = builder.let(tirx.min(left + strip, self.width))
                for y, rows in self._spread(first, last, band, down.period):
                    for x, pixels in self._spread(left, right, span, across.period):
                        self._walk(y, rows, x, pixels)

    def _spread(self, start: Expr, stop: Expr, span: int, period: int) -> Iterator[tuple[Expr, Expr]]:
        """For a Python `for`: the first and the number of the outputs that are taken together."""
        builder = self.builder
        with rolled(builder, 0, ceil_divide(stop - start, span)) as number:
            first = builder.let(start + number * span)
            length = builder.let(tirx.min(stop - first, span))
            with rolled(builder, 0, 1 if period == 1 else tirx.min(length, period)) as phase:
                yield builder.let(first + phase), builder.let(ceil_divide(length - phase, period))

    def _weight_offset(self, channel: Expr, ky: Expr, kx: Expr) -> Expr:
        at = {"O": index(channel), "I": index(0), "H": index(ky), "W": index(kx)}
        return self.weight.offset(NamedAxes(self.work.parameters["kernel_layout"]).indices(at))

    @property
    def _has_consecutive_channels(self) -> bool:
        return all(static(self._weight_offset(channel, 0, 0)) == channel for channel in (1, self.groups - 1))

    def _weights(self) -> Pointer | None:
        """As `_pack` writes them, if they need no packing in a call."""
        height, width = self.down.taps, self.across.taps
        corners = ((height - 1, 0), (0, width - 1))
        in_order = all(static(self._weight_offset(0, y, x)) == (y * width + x) * self.groups for y, x in corners)
        if self._has_consecutive_channels and in_order and self.weight.dtype == "float32":
            return self.weight.pointer
        return self.work.prepack(1, self.dtype, self.weight.size, self._pack)

    def _pack(self, builder: Builder, source: Pointer, packed: Pointer) -> None:
        """In the dtype of the sums, by tap and channel."""
        width, groups = self.across.taps, self.groups
        with rolled(builder, 0, self.down.taps) as ky, rolled(builder, 0, width) as kx:
            for at, lanes, _ in pieces(builder, groups, self.lanes if self._has_consecutive_channels else 1):
                value = self._factor(source.load(self._weight_offset(at, ky, kx), lanes), 1)
                packed.store((ky * width + kx) * groups + at, value)

    def _blank(self) -> Expr:
        """The address of a pixel that adds nothing."""
        pixel = self.builder.scratch(self.data.dtype, self.channels)
        fill, size = convert(self.zero_points[0], "int32"), index(self.channels * item_bytes(pixel.dtype))
        self.builder.emit(tirx.call_extern("handle", "memset", pixel.address(), fill, size))
        return self.builder.let(address_of(pixel))

    def _factor(self, value: Expr, operand: int) -> Expr:
        exact = "int32" if self.data.dtype in BYTES else self.dtype
        return convert(factor(value, self.zero_points[operand], exact), self.dtype)

    def _fill_table(self, top: Expr, rows: Expr, left: Expr) -> None:
        builder, (height, width), pitch = self.builder, self.data.shape[-3:-1], self.pitch
        pixel_bytes = self.channels * item_bytes(self.data.dtype)
        positions = [index(self.across.position(entry)) for entry in range(pitch)]
        x = builder.bind(joined(*positions) + broadcast(left, pitch))
        inside = tirx.And(x >= broadcast(index(0), pitch), x < broadcast(width, pitch))
        mask = builder.let(tirx.Select(inside, broadcast(index(-1), pitch), broadcast(index(0), pitch)))
        corner = address_of(self.data.pointer) + ((self.image * height + top) * width + left) * pixel_bytes
        first = joined(*(position * pixel_bytes for position in positions)) + broadcast(corner, pitch)
        first = builder.let(tirx.Select(inside, first, broadcast(self.blank, pitch)))
        with rolled(builder, 0, self.down.entries(rows)) as entry:
            lower = self.down.position(entry) * width * pixel_bytes
            self.table.store(entry * pitch, first + (broadcast(lower, pitch) & mask))

    def _slices(self) -> int:
        """Into how many parts to cut the channels, so that a row of the walk finds the one before it in cache."""
        pixels = self.down.entries(2) * self.columns + self.pixels
        touched = self.channels * (pixels * item_bytes(self.data.dtype) + 4 * self.down.taps * self.across.taps)
        return min(-(-touched // (self.config["cache"] * 1024)), -(-self.channels // _LEAST_SLICE))

    def _walk(self, first_row: Expr, rows: Expr, x: Expr, pixels: Expr) -> None:
        builder, down = self.builder, self.down
        left = builder.let(x * self.across.stride - self.before[1])
        self._fill_table(builder.let(first_row * down.stride - self.before[0]), rows, left)
        taps = self.taps + tirx.truncmod(self.image, index(self.blocks)) * self.channels
        lanes = min(self.lanes, 2 ** (self.channels.bit_length() - 1))
        vectors, slices = -(-self.channels // lanes), self._slices()
        depth = -(-vectors // slices)
        with rolled(builder, 0, -(-vectors // depth)) as block, rolled(builder, 0, rows) as row:
            y = builder.let(first_row + row * down.period)
            top = builder.let(y * down.stride - self.before[0])
            # Rows of padding are left out.
            inside = [
                builder.let(clamp(ceil_divide(end - top, down.dilation), 0, down.taps))
                for end in (0, self.data.shape[-3])
            ]
            pixel = builder.let((self.image * self.height + y) * self.width + x)
            below = row + 1 < rows
            ahead = tirx.Select(below, y + down.period, first_row), tirx.Select(below, x, x + self.pixels)
            with rolled(builder, block * depth, tirx.min((block + 1) * depth, vectors)) as vector:
                # The last vector overlaps the one before it, and so needs no mask.
                at = builder.let(tirx.min(vector * lanes, self.channels - lanes))
                sums = [builder.cell(constant(0, self.dtype, lanes)) for _ in range(self.pixels)]
                with rolled(builder, *inside) as ky:
                    addresses = self.table + (row * down.step + ky) * self.pitch
                    self._add_row(sums, addresses, taps + (ky * (self.across.taps * self.groups) + at), at, lanes)
                if self.config["prefetch"] and self.across.period == slices == 1:
                    self._prefetch(*ahead, at, lanes)
                self._store([total.get() for total in sums], pixel, pixels, at)

    def _store(self, sums: Sequence[Expr], first: Expr, pixels: Expr, at: Expr) -> None:
        """As a loop, so that the fused operators are written once. LLVM unrolls it if they are short."""
        builder, lanes = self.builder, lanes_of(sums[0])
        results = builder.stack(self.dtype, len(sums) * lanes)
        for number, total in enumerate(sums):
            results.store(number * lanes, total)
        with builder.loop(len(sums)) as number, builder.when(number < pixels):
            value = convert(results.load(number * lanes, lanes), self.work.output.dtype)
            self.work.store([first + number * self.across.period, at], value)

    def _add_row(self, sums: Sequence[Cell], addresses: Pointer, taps: Pointer, at: Expr, lanes: int) -> None:
        """A column is loaded once, and added at once to all the pixels that it lies under."""
        builder, across = self.builder, self.across
        weights = [builder.bind(taps.load(kx * self.groups, lanes)) for kx in range(across.taps)]
        for column in range(self.columns):
            source = pointer_to(builder, addresses[column], self.data.dtype)
            loaded = builder.bind(self._factor(source.load(at, lanes), 0))
            for pixel, total in enumerate(sums):
                if 0 <= (kx := column - pixel * across.step) < across.taps:
                    total.set(loaded * weights[kx] + total.get())

    def _prefetch(self, y: Expr, x: Expr, at: Expr, lanes: int) -> None:
        """Asks for what is new to the tile at (y, x), a little with each vector of channels."""
        down, (height, width) = self.down, self.data.shape[-3:-1]
        top, left = self.image * height + y * down.stride - self.before[0], x * self.across.stride - self.before[1]
        new_rows = [top + (down.taps - 1 - row) * down.dilation for row in range(min(down.step, 2))]
        streams = [(self.data, row * width + left, min(self.across.stride, 2)) for row in new_rows]
        streams.append((self.work.epilogue.result, (self.image * self.height + y) * self.width + x, 1))
        for array, first, rate in streams:
            start = held_within(array, array.pointer + first * self.channels, rate * self.pixels * self.channels)
            prefetch(start, at * (rate * self.pixels), rate * self.pixels * lanes)


DEPTHWISE = Template("depthwise", _knobs, lambda builder, work, config: _Depthwise(builder, work, config).emit())
