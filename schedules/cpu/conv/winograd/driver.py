"""3x3 convolution of stride 1 by Winograd's method, which needs 2.25 or 4 times fewer products.

The output is cut into squares of 2 or 4 pixels a side, which with dilation lie that far apart. A block of squares
is transformed, multiplied by the transformed weights at each of its points, and transformed back, all in cache.
A square that `winograd_guard` does not vouch for is summed directly.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from tvm import tirx

from relay_ops.schedules.cpu.conv.winograd import guard, transforms
from relay_ops.schedules.cpu.conv.winograd.squares import Points, Rows, Squares
from relay_ops.schedules.cpu.gemm.driver import STREAMING_RATE, WEIGHT, Gemm, best_tiles
from relay_ops.schedules.cpu.gemm.epilogue import Sums
from relay_ops.schedules.cpu.gemm.lookahead import Lookahead, Turn, multiply_in_turn
from relay_ops.schedules.cpu.gemm.microkernel import Run, Tile, typical
from relay_ops.schedules.cpu.gemm.packing import Weights
from relay_ops.schedules.cpu.gemm.windows import Windows
from relay_ops.schedules.cpu.lines import clear, held_within
from relay_ops.schedules.cpu.vectors import rolled
from relay_ops.schedules.loops.builder import Builder, Pointer, unravel
from relay_ops.schedules.template import Config
from relay_ops.topi.arithmetic import Expr, ceil_divide, clamp, equal, index, static

_LEAST_CHANNELS = 8
# Transformed weights of more bytes than this do not stay in cache, so a block of squares meets them a panel at a time.
_MOST_KEPT = 2560 * 1024
# Such a block has about this many squares.
_LARGE_BLOCK = 120
# For each vector of transformed weights that a call must make: its arithmetic, and its share of a fresh page.
_TRANSFORM_CYCLES = 15
# Transforming a vector of data takes as long as fetching this many bytes of weights.
_TRANSFORM_BYTES = 32
# Dilation beyond this is taken to come with a larger image.
_WIDEST_BAND = 8
# A kernel for any size changes to this side if that gives no more squares than its knob says, which has these values.
# It then reads half of the weights. Under about 16 squares, the tiles wait for memory to deliver them.
_SMALL_SIDE, FEW_SQUARES = 2, (36, 0, 64, 144)
# The values of a knob. A block of squares meets `all_filters` at each point, or else one panel of them at a time while
# each thread has its `own_squares` or its `own_filters`.
ORDERS = ("by_size", "all_filters", "own_squares", "own_filters")
_LINE = 16  # floats
# So many transformed weights do not stay in the second cache beside the data.
_STREAMED = 2**17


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
    # A larger side, if this one takes its weights from among those of that.
    lender: int = 0

    @property
    def points(self) -> int:
        return (self.side + 2) ** 2 + guard.POINTS

    def stored_point(self, point: Expr) -> Expr:
        """Where the weights of a point lie among those that were transformed."""
        if not self.lender:
            return point
        size, stored = self.side + 2, self.lender + 2
        row, column = (tirx.Select(at <= self.side, at, at + (stored - size)) for at in unravel(point, [size, size]))
        return tirx.Select(point < size**2, row * stored + column, point + (stored**2 - size**2))

    @cached_property
    def channels(self) -> int:
        image = self.direct.windows.image
        return int(image.blocks * image.channels)

    @cached_property
    def filters(self) -> int:
        return int(self.direct.filters)

    @cached_property
    def squares(self) -> Squares:
        return Squares(self.direct, self.weights, self.side, self.lender or self.side)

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
        repeats = 1 if self.keeps_weights(tile) else math.ceil(squares / _LARGE_BLOCK)
        per_vector = repeats * tile.isa.vector_bytes / STREAMING_RATE
        per_vector += 0 if self.direct.has_constant_weights else _TRANSFORM_CYCLES
        weights = self.points * blocks * self.channels / tile.depth * tile.vectors * per_vector
        return squares * each + math.ceil(squares / tile.pixels) * products + weights

    def tiles(self, run: int) -> list[Tile]:
        at_a_point = replace(self.direct, windows=Windows(self.direct.windows.image))
        return best_tiles(at_a_point.possible_tiles(index(run)), self.cycles)

    def may_shrink(self, tile: Tile) -> bool:
        """Whether a call may turn out to have so few squares that it would wait for the weights."""
        is_free = None in map(static, self.squares.grid)
        return is_free and self.side > _SMALL_SIDE and self.direct.has_constant_weights and not self.keeps_weights(tile)

    def emit(self, builder: Builder, config: Config) -> None:
        tile = Tile(self.direct.work.isa, "float32", *config["tile"])
        stored = _Emitter(self, builder, tile, config)
        weights = stored.weights()
        small = replace(self, side=_SMALL_SIDE, lender=self.side)
        most = config.get("few_squares", 0) if self.may_shrink(tile) and not stored.keeps else 0
        for plan in builder.choose((most and math.prod(small.squares.grid) <= most, small), (True, self)):
            _Emitter(plan, builder, tile, config).emit(*weights)


class _Emitter:
    """A block of squares meets a group of filters: all of them if their weights are kept, else a tile's width.

    With one group, the sums of each point replace the data of the point before it, which is still in the first cache.
    """

    def __init__(self, plan: Winograd, builder: Builder, tile: Tile, config: Config) -> None:
        self.plan, self.builder, self.tile, self.order = plan, builder, tile, config["order"]
        keeps = plan.keeps_weights(tile) if self.order == "by_size" else self.order == "all_filters"
        self.keeps = keeps and not plan.lender
        self.part, self.unroll, self.prefetches = config.get("part", 0), config["unroll"], config["prefetch"]
        panels = math.ceil(plan.filters / tile.filters)
        self.groups, self.panels = (1, panels) if self.keeps else (panels, 1)
        self.filters = plan.filters if self.keeps else min(plan.filters, tile.filters)
        self.panel_size = plan.channels * tile.filters
        self.weight_stride = _spread(self.panels * self.panel_size)
        self.group_size = replace(plan, side=plan.lender or plan.side).points * self.weight_stride
        self.pitch = math.ceil(max(plan.channels, self.filters) / tile.lanes) * tile.lanes
        self.square_stride = _spread((plan.points + self.keeps) * self.pitch)
        # Weights that come from further away must serve more squares each time.
        least = math.sqrt(self.group_size) / 24 if self.keeps else _LARGE_BLOCK
        self.most_tiles = math.ceil(max(config["cache"] * 1024 // (4 * self.square_stride), least) / tile.pixels)

    def emit(self, weights: Pointer, untransformed: Pointer) -> None:
        plan = replace(self.plan, weights=replace(self.plan.weights, pointer=untransformed))
        builder, tile = self.builder, self.tile
        squares = builder.let(math.prod(plan.squares.grid))
        tiles = builder.let(ceil_divide(squares, tile.pixels))
        cost = squares * (plan.points * plan.channels * (plan.filters // 4 + 4))
        sharing = builder.let(self._sharing(squares, tiles))
        blocks = builder.let(clamp(ceil_divide(tiles, self.most_tiles * sharing) * sharing, 1, tirx.max(tiles, 1)))
        size = builder.let(ceil_divide(tiles, blocks) * tile.pixels)
        with builder.parallel(tirx.min(blocks, tiles) * self.groups, cost=cost) as (start, stop):
            data, sums = self._points(size)
            window = builder.scratch("float32", (plan.side + 2) ** 2 * plan.channels)
            lookahead = None
            if self.group_size >= _STREAMED:
                most_tiles = ceil_divide(size, tile.pixels)
                lookahead = Lookahead(builder, tile, plan.channels // tile.depth, most_tiles, self.part)
            with builder.runs(start, stop, self.groups) as (number, *groups):
                low, high = (builder.let(tirx.truncdiv(n * tiles, blocks) * tile.pixels) for n in (number, number + 1))
                count = builder.let(tirx.min(squares, high) - low)
                with plan.squares.each(builder, low, low + count) as (square, corner):
                    plan.squares.read(builder, corner, data.of(square))
                self._clear_rest(data, count)
                ahead = plan.squares.rows_ahead(builder, low, count) if self.keeps and self.prefetches else []
                with builder.loop(*groups) as group:
                    first = index(0) if self.keeps else builder.let(plan.direct.first_of(tile, group))
                    self._multiply(data, weights + group * self.group_size, sums, count, ahead, lookahead)
                    with plan.squares.each(builder, low, low + count) as (square, corner):
                        plan.squares.write(builder, corner, sums.of(square), first, self.filters, window)

    def _sharing(self, squares: Expr, tiles: Expr) -> Expr:
        """Into how many parts the threads cut the squares.

        Those of one part share out the groups. Each then reads fewer weights, but all transform the same data.
        """
        threads, groups = self.builder.threads, self.groups
        if self.keeps or self.order != "by_size":
            return threads if self.keeps or self.order == "own_squares" else index(1)
        # The fewest that give each thread as many groups.
        even = threads
        for common in (n for n in range(2, groups + 1) if groups % n == 0):
            even = tirx.Select(equal(threads % common, 0), threads // common, even)
        even = self.builder.let(tirx.max(tirx.min(even, tiles), 1))
        cut, whole = (ceil_divide(tiles, parts) * ceil_divide(parts * groups, threads) for parts in (even, index(1)))
        is_mostly_data = squares * _TRANSFORM_BYTES > self.plan.filters * self.tile.isa.vector_bytes
        return tirx.Select(is_mostly_data, threads, tirx.Select(6 * cut <= 5 * whole, even, index(1)))

    def _points(self, size: Expr) -> tuple[Points, Points]:
        """For the transformed data and for the sums."""
        builder, points = self.builder, self.plan.points
        if self.keeps:
            memory = Points(builder.scratch("float32", size * self.square_stride), self.square_stride, self.pitch)
            return replace(memory, pointer=memory.pointer + self.pitch), memory
        # Each group reads all the data, which may have left the cache. Point by point, that is one stream.
        pitch, stride = builder.let(size * self.pitch | _LINE), _spread(points * self.filters)
        data = Points(builder.scratch("float32", points * pitch), self.pitch, pitch)
        return data, Points(builder.scratch("float32", size * stride), stride, self.filters)

    def _clear_rest(self, data: Points, count: Expr) -> None:
        """Stray denormals in the rest of the last tile would be slow."""
        builder, pixels = self.builder, self.tile.pixels
        with builder.loop(count, ceil_divide(count, pixels) * pixels) as square:
            with rolled(builder, 0, self.plan.points) as point:
                clear(data.of(square).pointer + point * data.pitch, self.pitch)

    def weights(self) -> tuple[Pointer, Pointer]:
        """Transformed, and as they came, for the squares that are summed directly."""
        work, size = self.plan.direct.work, self.groups * self.group_size
        given = work.inputs[WEIGHT]

        def packing(builder: Builder, source: Pointer, target: Pointer) -> None:
            self._transform_weights(builder, source, target)
            builder.emit(tirx.call_extern("handle", "memcpy", target.address(size), source.address(), 4 * given.size))

        if prepacked := work.prepack(WEIGHT, "float32", size + given.size, packing):
            return prepacked, prepacked + size
        scratch = self.builder.scratch("float32", size)
        self._transform_weights(self.builder, given.pointer, scratch)
        return scratch, given.pointer

    def _transform_weights(self, builder: Builder, source: Pointer, target: Pointer) -> None:
        """Write `target[group][point][panel][step][filter][channel]`."""
        plan, tile, size = self.plan, self.tile, self.panel_size
        image = replace(plan.direct.windows.image, blocks=index(1), channels=index(plan.channels))
        weights = replace(plan.weights, pointer=source)
        by_tap = replace(plan.direct, weights=weights, windows=Windows(image, (3, 3), joins=False))
        with builder.parallel(self.groups * self.panels, cost=index(4 * self.groups * self.group_size)) as blocks:
            taps = builder.scratch("float32", 9 * size)
            with builder.loop(*blocks) as block:
                by_tap.pack_block(builder, tile, taps, index(0), block)
                panel = target + block * (size if self.keeps else self.group_size)
                with builder.loop(size // tile.lanes) as vector:
                    self._transform_vector(builder, taps + vector * tile.lanes, panel + vector * tile.lanes)

    def _transform_vector(self, builder: Builder, taps: Pointer, points: Pointer) -> None:
        side = self.plan.side

        def load(row: Expr, column: int) -> Expr:
            return taps.load((row * 3 + column) * self.panel_size, self.tile.lanes)

        for column, values in transforms.both_ways(builder, partial(transforms.weights, side), 3, load):
            for row, value in enumerate(values):
                points.store((row * (side + 2) + column) * self.weight_stride, value)
        factors = guard.of_weights(builder, side, [load(*divmod(tap, 3)) for tap in range(9)])
        for point, factor in enumerate(factors, (side + 2) ** 2):
            points.store(point * self.weight_stride, factor)

    def _multiply(
        self,
        data: Points,
        weights: Pointer,
        sums: Points,
        count: Expr,
        ahead: Sequence[Rows],
        lookahead: Lookahead | None,
    ) -> None:
        builder, tile = self.builder, self.tile
        tiles, steps = builder.let(ceil_divide(count, tile.pixels)), self.plan.channels // tile.depth
        heights = tile.lower_heights if lookahead else []
        with rolled(builder, 0, self.plan.points) as point, rolled(builder, 0, self.panels) as panel:
            first = builder.let(self.plan.direct.first_of(tile, panel)) if self.keeps else index(0)
            stored, following = (self.plan.stored_point(at) for at in (point, point + 1))
            factors = weights + (stored * self.weight_stride + panel * self.panel_size)
            distance = builder.let((following - stored - 1) * self.weight_stride + self.panel_size)
            for part in lookahead.parts(tiles) if lookahead else [None]:
                with builder.loop(tiles) as number:
                    square = builder.let(number * tile.pixels)
                    pixels = data.of(square).pointer + point * data.pitch
                    streams = [self._share(rows, point, panel, number, tiles, steps) for rows in ahead]
                    streams += [] if self.keeps else [(pixels + tile.pixels * data.stride, tile.pixels * tile.depth)]
                    lower = [(count - square <= height, height) for height in heights]
                    run = Run(
                        pixels, factors, index(steps), streams, heights=lower, unroll=math.gcd(steps, self.unroll)
                    )
                    turn = Turn(part, number) if part else None
                    run = turn.take(run, index(0), distance) if turn else run
                    for vectors in multiply_in_turn(builder, tile, [run], data.stride, turn):
                        self._put(Sums(builder, tile, vectors), sums.of(square), point * sums.pitch + first)

    def _put(self, found: Sums, sums: Points, offset: Expr) -> None:
        tile, target = self.tile, sums.pointer + offset
        for pixel in range(tile.pixels):
            for at, lanes in found.pieces(min(self.filters, tile.filters), tile.lanes, overlap=True):
                target.store(pixel * sums.stride + at, found.piece(pixel, at, lanes))

    def _share(
        self, rows: Rows, point: Expr, panel: Expr, number: Expr, tiles: Expr, steps: int
    ) -> tuple[Pointer, int]:
        """What one tile prefetches, and how much at each step. The points share out the rows."""
        parts = self.plan.points // rows.number
        advance = math.ceil(self.tile.pixels * self.plan.side * rows.channels / (parts * self.panels * steps))
        row, part = unravel(point, [rows.number, parts])
        start = ((part * self.panels + panel) * tiles + number) * (steps * advance)
        return held_within(rows.tensor, rows.first + (row * rows.stride + start), steps * advance), advance
