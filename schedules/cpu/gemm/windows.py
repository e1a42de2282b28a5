"""The input of a product: the window under a few neighbouring outputs.

A window inside the image is read where it lies. One that crosses a border is first copied, with its padding,
to a patch that has the same distance between pixels, so that one piece of code multiplies both.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tvm import tirx

from relay_ops.dtypes import DTYPES, item_bytes
from relay_ops.schedules.cpu.vectors import pieces, rolled
from relay_ops.schedules.loops.builder import Builder, Pointer, pointer_type
from relay_ops.topi.arithmetic import Expr, broadcast, ceil_divide, clamp, constant, convert, index, product, static


@dataclass(frozen=True)
class Image:
    """Data as [batch, blocks, height, width, channels]. Channels-last has one block, and planar one channel.

    The blocks of a volume are its slices.
    """

    pointer: Pointer
    blocks: Expr
    height: Expr
    width: Expr
    channels: Expr
    zero_point: Expr = 0


class Origin(NamedTuple):
    """Where a window starts, which may be in the padding."""

    batch: Expr
    top: Expr
    left: Expr
    front: Expr = 0


@dataclass(frozen=True)
class Window:
    """Line (block, row, tap) starts at the sum of their products with `strides`."""

    pointer: Pointer
    strides: tuple[Expr, ...]

    def line(self, *indices: Expr) -> Pointer:
        return self.pointer + sum(i * stride for i, stride in zip(indices, self.strides, strict=True))


@dataclass(frozen=True)
class Windows:
    """The windows of `kernel` taps, for outputs that lie `stride` pixels apart in a row."""

    image: Image
    kernel: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)
    stride: int = 1
    groups: int = 1
    # Whether neighbouring taps of a row may be read as one run.
    joins: bool = True
    # For a volume: the taps across its slices, and their dilation.
    slices: tuple[int, int] | None = None
    # Whether the window of any output may cross a border.
    padded: bool = True

    @cached_property
    def _group_channels(self) -> Expr:
        return self.image.channels * (1 if self.slices else self.image.blocks) // self.groups

    @cached_property
    def chunk(self) -> Expr:
        """The channels of one pixel and group that lie together."""
        channels = self.image.channels
        return channels if self.groups == 1 else index(math.gcd(int(channels), int(self._group_channels)))

    @cached_property
    def joined(self) -> int:
        """The taps of a row whose channels are one run."""
        whole = self.groups == 1 or int(self.chunk) == int(self.image.channels)
        return self.kernel[1] if self.joins and whole and self.dilation[1] == 1 else 1

    @cached_property
    def all_lines(self) -> tuple[Expr, Expr, Expr]:
        """The blocks, rows and taps of a window, for all groups."""
        blocks = index(self.slices[0]) if self.slices else self.image.blocks
        return blocks, index(self.kernel[0]), index(self.kernel[1] // self.joined)

    @cached_property
    def lines(self) -> tuple[Expr, Expr, Expr]:
        """Those of one group. Each line holds one run for each output."""
        blocks, rows, taps = self.all_lines
        return blocks if self.groups == 1 or self.slices else self._group_channels // self.chunk, rows, taps

    @cached_property
    def run(self) -> Expr:
        return self.chunk * self.joined

    @cached_property
    def pixel_stride(self) -> Expr:
        return self.image.channels * self.stride

    def in_place(self, builder: Builder, origin: Origin) -> Window:
        image, (batch, top, left, front), (row_step, tap_step) = self.image, origin, self.dilation
        row, block_step = builder.let(image.width * image.channels), self.slices[1] if self.slices else 1
        corner = image.pointer + (((batch * image.blocks + front) * image.height + top) * row + left * image.channels)
        return Window(corner, (builder.let(image.height * row * block_step), row * row_step, image.channels * tap_step))

    def line(self, window: Window, group: Expr, block: Expr, row: Expr, tap: Expr) -> Pointer:
        """Where the first output's run starts, for one of a group's lines."""
        if self.groups == 1 or self.slices:
            return window.line(block, row, tap) + group * self.chunk
        channel, channels = group * self._group_channels + block * self.chunk, self.image.channels
        return window.line(tirx.truncdiv(channel, channels), row, tap) + tirx.truncmod(channel, channels)


class Fetcher:
    """One thread's windows under `pixels` outputs, as `dtype`: less the zero point, or if that is uint8, unsigned."""

    def __init__(self, builder: Builder, windows: Windows, pixels: int, dtype: str, vector_bytes: int) -> None:
        self.builder, self.windows, self.lanes = builder, windows, vector_bytes // item_bytes(dtype)
        self._block_step = windows.slices[1] if windows.slices else 1
        self.span = (pixels - 1) * windows.stride + windows.joined
        self.length = builder.let(windows.image.channels * self.span)
        _, rows, taps = windows.all_lines
        self.strides = tuple(builder.let(self.length * count) for count in (rows * taps, taps, 1))
        self.size = builder.let(product(windows.all_lines) * self.length)
        source = windows.image.pointer.dtype
        self.patch = builder.scratch(source, self.size)
        # A run is read in whole words. The weights cancel what lies past its end, which may be that of the tensor.
        spare = max(4 // item_bytes(dtype), 1) - 1
        overruns = spare and static(tirx.truncmod(windows.run, index(spare + 1))) != 0
        self.converted = builder.scratch(dtype, self.size + spare + 1) if dtype != source or overruns else None
        if self.converted and spare:
            self.converted.store(self.size, constant(0, dtype, spare + 1))

    def fetch(self, origin: Origin) -> Window:
        builder, windows, image = self.builder, self.windows, self.windows.image
        _, top, left, front = origin = Origin(*(builder.let(index(at)) for at in origin))
        (blocks, rows, taps), (row_step, tap_step) = windows.all_lines, windows.dilation
        right, bottom = left + (taps - 1) * tap_step + self.span, top + (rows - 1) * row_step + 1
        inside = tirx.all(left >= 0, top >= 0, right <= image.width, bottom <= image.height)
        if windows.slices:
            inside = tirx.all(inside, front >= 0, front + (blocks - 1) * self._block_step < image.blocks)
        inside, in_place = builder.let(inside), windows.in_place(builder, origin)
        corner = in_place.pointer

        def either(direct: Expr, copied: Expr) -> Expr:
            return builder.let(tirx.Select(inside, direct, copied))

        address = either(*(tirx.reinterpret("int64", pointer.address()) for pointer in (corner, self.patch)))
        # The patch is written through this pointer too, as pointers of different origin must not overlap.
        pointer = builder.pointer(tirx.reinterpret(pointer_type(corner.dtype), address), corner.dtype)
        with builder.when(tirx.Not(inside)):
            self._copy(in_place, Window(pointer, self.strides), origin)
        window = Window(pointer, tuple(map(either, in_place.strides, self.strides)))
        return self._convert(window, self.converted) if self.converted else window

    def _copy(self, source: Window, patch: Window, origin: Origin) -> None:
        builder, windows, image = self.builder, self.windows, self.windows.image
        (blocks, rows, taps), (row_step, tap_step) = windows.all_lines, windows.dilation
        size, fill = item_bytes(patch.pointer.dtype), convert(image.zero_point, "int32")
        builder.emit(tirx.call_extern("handle", "memset", patch.pointer.address(), fill, self.size * size))
        with (
            rolled(builder, *self._within(origin.front, self._block_step, blocks, image.blocks)) as block,
            rolled(builder, *self._within(origin.top, row_step, rows, image.height)) as row,
            rolled(builder, 0, taps) as tap,
        ):
            first, last = self._within(origin.left + tap * tap_step, 1, self.span, image.width)
            with builder.when(first < last):
                ends = (window.line(block, row, tap).address(first * image.channels) for window in (patch, source))
                builder.emit(tirx.call_extern("handle", "memcpy", *ends, (last - first) * image.channels * size))

    def _within(self, start: Expr, step: int, count: Expr, size: Expr) -> tuple[Expr, Expr]:
        """The range of `i` below `count` for which `start + i * step` is in an axis of `size`."""
        first, last = (clamp(ceil_divide(end - start, step), 0, count) for end in (0, size))
        return self.builder.let(first), self.builder.let(last)

    def _convert(self, window: Window, converted: Pointer) -> Window:
        builder, result = self.builder, Window(converted, self.strides)
        least = DTYPES[window.pointer.dtype].min % 256 if converted.dtype == "uint8" else None
        zero_point = convert(self.windows.image.zero_point if least is None else least, converted.dtype)
        for indices in each_line(builder, self.windows.all_lines):
            source, line = window.line(*indices), result.line(*indices)
            known = static(self.length) is not None
            for at, lanes, _ in pieces(builder, self.length, self.lanes if known else 1):
                source.prefetch(at + self.length * math.ceil(1024 / (static(self.length) or 1024)))
                line.store(at, convert(source.load(at, lanes), line.dtype) - broadcast(zero_point, lanes))
        return result


def each_line(builder: Builder, lines: Sequence[Expr], skipped: Sequence[Expr] = (0, 0)) -> Iterator[Sequence[Expr]]:
    """For a Python `for`, as three loops that leave out the first `skipped` rows and taps."""
    with (
        rolled(builder, 0, lines[0]) as block,
        rolled(builder, skipped[0], lines[1]) as row,
        rolled(builder, skipped[1], lines[2]) as tap,
    ):
        yield block, row, tap
