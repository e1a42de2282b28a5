"""3x3 convolution of stride 1 by Winograd's method, which needs 2.25 or 4 times fewer products.

The output is cut into squares of 2 or 4 pixels a side, which with dilation lie that far apart. A block of squares
is transformed, multiplied by the transformed weights at each of its points, and transformed back, all in cache.
A square that `winograd_guard` does not vouch for is summed directly.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from tvm import tirx

from relay_ops.schedules.cpu.conv.winograd import guard, transforms
from relay_ops.schedules.cpu.conv.winograd.squares import Points, Rows, Squares
from relay_ops.schedules.cpu.gemm.driver import Gemm, best_tiles
from relay_ops.schedules.cpu.gemm.epilogue import Sums
from relay_ops.schedules.cpu.gemm.microkernel import Run, Tile, multiply, tiles_for, typical
from relay_ops.schedules.cpu.gemm.packing import Weights, pack, packing_cycles
from relay_ops.schedules.cpu.gemm.windows import Windows
from relay_ops.schedules.cpu.vectors import rolled
from relay_ops.schedules.loops.builder import Builder, Pointer, ceil_divide, unravel
from relay_ops.schedules.template import Config
from relay_ops.topi.arithmetic import Expr, constant, index, static

_LEAST_CHANNELS = 8
# Transformed weights of more bytes than this are not kept, but made again for each block of squares.
_MOST_KEPT = 2560 * 1024
# They are then made for about this many channels at a time, and serve about this many squares.
_CHUNK, _LARGE_BLOCK = 64, 120
# Dilation beyond this is taken to come with a larger image.
_WIDEST_BAND = 8
_LINE = 16  # floats


def sides(direct: Gemm) -> Sequence[int]:
    """Those of the squares that this convolution may take."""
    windows, options = direct.windows, direct.work.parameters
    if (*windows.kernel, *options["strides"], windows.groups, direct.dtype) != (3, 3, 1, 1, 1, "float32"):
        return ()
    if options["irregular"]:
        return ()
    wide = int(windows.image.blocks * windows.image.channels) >= _LEAST_CHANNELS and int(direct.filters) > 1
    if not wide or int(windows.chunk) < 4:  # Planar data has no vectors of channels.
        return ()
    return tuple(transforms.POINTS)


def _spread(elements: int) -> int:
    """An odd number of cache lines, so that arrays this far apart do not compete for the sets of a cache."""
    return (math.ceil(elements / _LINE) | 1) * _LINE


@dataclass(frozen=True)
class Winograd:
    direct: Gemm
    # Of the same weights, with each tap a line of its own and all channels one run.
    weights: Weights
    side: int

    @property
    def points(self) -> int:
        return (self.side + 2) ** 2 + guard.POINTS

    @cached_property
    def channels(self) -> int:
        image = self.direct.windows.image
        return int(image.blocks * image.channels)

    @cached_property
    def filters(self) -> int:
        return int(self.direct.filters)

    @cached_property
    def squares(self) -> Squares:
        return Squares(self.direct, self.weights, self.side)

    @cached_property
    def _typical_squares(self) -> float:
        images, *along = map(static, self.squares.grid)
        # At a size that is not known, half of the last band of squares is wasted.
        free = [typical(None) / self.side + min(step, _WIDEST_BAND) / 2 for step in self.direct.windows.dilation]
        return (images or 1) * math.prod(known or other for known, other in zip(along, free, strict=True))

    def keeps_weights(self, tile: Tile) -> bool:
        size = 4 * self.points * self.channels * math.ceil(self.filters / tile.filters) * tile.filters
        return size <= (_MOST_KEPT if self._typical_squares > _LARGE_BLOCK else _MOST_KEPT // 16)

    def cycles(self, tile: Tile) -> float:
        """An estimate, as `Gemm.cycles` gives."""
        blocks, squares = math.ceil(self.filters / tile.filters), self._typical_squares
        chunk = typical(self.direct.windows.chunk)
        vectors = self.channels // chunk * math.ceil(chunk / tile.lanes)
        each = 40 + self.points * (4.2 * vectors + 4 * math.ceil(self.filters / tile.lanes))
        stores = 10 + tile.pixels * math.ceil(min(self.filters, tile.filters) / tile.lanes)
        products = blocks * self.points * (tile.cycles(1, self.channels, 64, near=True) + stores)
        step = 9 * packing_cycles(self.weights, tile) + 5 * self.points * tile.vectors
        repeats = 1 if self.keeps_weights(tile) else math.ceil(squares / _LARGE_BLOCK)
        weights = repeats * blocks * self.channels / tile.depth * step
        return squares * each + math.ceil(squares / tile.pixels) * products + weights

    def tiles(self, run: int) -> list[Tile]:
        offered = tiles_for(self.direct.work.machine, "float32", index(run), index(self.filters))
        return best_tiles(offered, self.cycles)

    def emit(self, builder: Builder, config: Config) -> None:
        _Emitter(self, builder, Tile(self.direct.work.machine, "float32", *config["tile"]), config["cache"]).emit()


class _Emitter:
    """A block of squares meets a group of filters: all of them if their weights are kept, else a tile's width.

    With one group, the sums of each point replace the data of the point before it, which is still in the first cache.
    """

    def __init__(self, plan: Winograd, builder: Builder, tile: Tile, cache: int) -> None:
        self.plan, self.builder, self.tile, self.keeps = plan, builder, tile, plan.keeps_weights(tile)
        panels = math.ceil(plan.filters / tile.filters)
        self.groups, self.panels = (1, panels) if self.keeps else (panels, 1)
        self.filters = plan.filters if self.keeps else min(plan.filters, tile.filters)
        divisors = (size for size in range(_CHUNK, 15, -1) if plan.channels % size == size % tile.depth == 0)
        self.chunk = plan.channels if self.keeps else next(divisors, plan.channels)
        self.weight_stride = _spread(self.panels * self.chunk * tile.filters)
        self.pitch = math.ceil(max(plan.channels, self.filters) / tile.lanes) * tile.lanes
        self.square_stride = _spread((plan.points + self.keeps) * self.pitch)
        # Weights that come from further away must serve more squares each time.
        least = math.sqrt(plan.points * self.weight_stride) / 24 if self.keeps else _LARGE_BLOCK
        self.most_tiles = math.ceil(max(cache * 1024 // (4 * self.square_stride), least) / tile.pixels)

    def emit(self) -> None:
        builder, plan, tile = self.builder, self.plan, self.tile
        squares = builder.let(math.prod(plan.squares.grid))
        tiles = builder.let(ceil_divide(squares, tile.pixels))
        cost = squares * (plan.points * plan.channels * (plan.filters // 4 + 4))
        # Blocks are of one size, and as many for each thread unless the threads can share out the groups.
        sharing = builder.threads if self.keeps else 1
        blocks = ceil_divide(tiles, self.most_tiles * sharing) * sharing
        size = builder.let(ceil_divide(tiles, blocks) * tile.pixels)
        with builder.parallel(ceil_divide(squares, size) * self.groups, cost=cost) as (start, stop):
            data, sums = self._points(size)
            weights = builder.scratch("float32", plan.points * self.weight_stride)
            taps = builder.scratch("float32", 9 * self.chunk * tile.filters)
            window = builder.scratch("float32", (plan.side + 2) ** 2 * plan.channels)
            with builder.runs(start, stop, self.groups) as (number, *groups):
                low = builder.let(number * size)
                count = builder.let(tirx.min(squares - low, size))
                with plan.squares.each(builder, low, low + count) as (square, corner):
                    plan.squares.read(builder, corner, data.of(square))
                self._clear_rest(data, count)
                ahead = plan.squares.rows_ahead(builder, low, size) if self.keeps else []
                with builder.loop(*groups) as group:
                    first = index(0) if self.keeps else builder.let(plan.direct.first_of(tile, group))
                    with builder.loop(plan.channels // self.chunk) as chunk:
                        with builder.when(number <= start if self.keeps else True):
                            self._transform_weights(first, chunk * self.chunk, taps, weights)
                        self._multiply(data, chunk, weights, sums, count, ahead)
                    with plan.squares.each(builder, low, low + count) as (square, corner):
                        plan.squares.write(builder, corner, sums.of(square), first, self.filters, window)

    def _points(self, size: Expr) -> tuple[Points, Points]:
        """For the transformed data and for the sums."""
        memory = Points(self.builder.scratch("float32", size * self.square_stride), self.square_stride, self.pitch)
        if self.keeps:
            return replace(memory, pointer=memory.pointer + self.pitch), memory
        stride = _spread(self.plan.points * self.filters)
        return memory, Points(self.builder.scratch("float32", size * stride), stride, self.filters)

    def _clear_rest(self, data: Points, count: Expr) -> None:
        """Stray denormals in the rest of the last tile would be slow."""
        builder, pixels = self.builder, self.tile.pixels
        with builder.loop(count, ceil_divide(count, pixels) * pixels) as square:
            size = index(4 * self.plan.points * data.pitch)
            address = data.of(square).pointer.address()
            builder.emit(tirx.call_extern("handle", "memset", address, constant(0, "int32"), size))

    def _first_in_group(self, panel: Expr) -> Expr:
        return self.builder.let(self.plan.direct.first_of(self.tile, panel)) if self.keeps else index(0)

    def _transform_weights(self, first: Expr, channel: Expr, taps: Pointer, target: Pointer) -> None:
        """Write `target[point][panel][step][filter][channel]`."""
        builder, plan, tile, size = self.builder, self.plan, self.tile, self.chunk * self.tile.filters
        image = replace(plan.direct.windows.image, blocks=index(1), channels=index(self.chunk))
        weights = replace(plan.weights, row=lambda number, line, place: plan.weights.row(number, line, channel + place))
        with rolled(builder, 0, self.panels) as panel:
            start = builder.let(first + self._first_in_group(panel))
            where = {"number": index(0), "first": start, "count": plan.direct.in_block(tile, start)}
            pack(builder, tile, weights, Windows(image, (3, 3), joins=False), taps, **where)
            with builder.loop(size // tile.lanes) as vector:
                source, points = taps + vector * tile.lanes, target + (panel * size + vector * tile.lanes)

                def load(row: Expr, column: int) -> Expr:
                    return source.load((row * 3 + column) * size, tile.lanes)

                for column, values in transforms.both_ways(builder, partial(transforms.weights, plan.side), 3, load):
                    for row, value in enumerate(values):
                        points.store((row * (plan.side + 2) + column) * self.weight_stride, value)
                factors = guard.of_weights(builder, plan.side, [load(*divmod(tap, 3)) for tap in range(9)])
                for point, factor in enumerate(factors, (plan.side + 2) ** 2):
                    points.store(point * self.weight_stride, factor)

    def _multiply(
        self, data: Points, chunk: Expr, weights: Pointer, sums: Points, count: Expr, ahead: Sequence[Rows]
    ) -> None:
        builder, tile = self.builder, self.tile
        tiles = builder.let(ceil_divide(count, tile.pixels))
        with (
            rolled(builder, 0, self.plan.points) as point,
            rolled(builder, 0, self.panels) as panel,
            builder.loop(tiles) as number,
        ):
            square, first = builder.let(number * tile.pixels), self._first_in_group(panel)
            pixels = data.of(square).pointer + (point * data.pitch + chunk * self.chunk)
            factors = weights + (point * self.weight_stride + panel * (self.chunk * tile.filters))
            steps = self.chunk // tile.depth
            streams = [self._share(rows, point, panel, number, tiles, steps) for rows in ahead]
            run = Run(pixels, factors, index(steps), streams)
            found = Sums(builder, tile, multiply(builder, tile, [run], data.stride))
            target = sums.of(square).pointer + (point * sums.pitch + first)
            for adds in builder.choose((chunk > 0, True), (True, False)):
                for pixel in range(tile.pixels):
                    for at, lanes in found.pieces(min(self.filters, tile.filters), tile.lanes, overlap=not adds):
                        value, place = found.piece(pixel, at, lanes), pixel * sums.stride + at
                        target.store(place, value + target.load(place, lanes) if adds else value)

    def _share(
        self, rows: Rows, point: Expr, panel: Expr, number: Expr, tiles: Expr, steps: int
    ) -> tuple[Pointer, int]:
        """What one tile prefetches, and how much at each step. The points share out the rows."""
        parts = self.plan.points // rows.number
        advance = math.ceil(self.tile.pixels * self.plan.side * rows.channels / (parts * self.panels * steps))
        row, part = unravel(point, [rows.number, parts])
        start = ((part * self.panels + panel) * tiles + number) * (steps * advance)
        return rows.first + (row * rows.stride + start), advance
